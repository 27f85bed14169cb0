import threading
from types import SimpleNamespace

from wam_ros.core import right_of_way as rules


def started():
    other = threading.Thread(target=rules.give_way, daemon=True)
    other.start()
    return other


def test_another_thread_waits_for_a_frame_but_not_for_one_that_follows_at_once(monkeypatch):
    now = SimpleNamespace(s=0.0)
    monkeypatch.setattr(rules, "time", SimpleNamespace(monotonic=lambda: now.s))
    monkeypatch.setattr(rules, "_LONGEST_PAUSE_S", 600)
    monkeypatch.setattr(rules, "_rested_at", 0.0)
    with rules.right_of_way():
        rules.give_way()
        (other := started()).join(0.1)
        assert other.is_alive()
        now.s = 1.0
    other.join(30)
    assert not other.is_alive()
    now.s = 1.5
    with rules.right_of_way():
        (other := started()).join(30)
        assert not other.is_alive()
