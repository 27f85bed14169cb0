"""The worker's thread and the end of its front end."""

import threading

import pytest
import room_recordings as room

from wam_ros import Calibration, Frame
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.frontend import worker
from wam_ros.frontend.mapper import Mapper
from wam_ros.frontend.pipeline import Frontend
from wam_ros.mapping.store import KeyframeStore


def test_closing_takes_nothing_from_under_a_running_job_and_answers_every_request(monkeypatch):
    begun, may_go_on, released = (threading.Event() for _ in range(3))
    happened = []

    def run(self, job, hurried, original=Mapper.run):
        begun.set()
        may_go_on.wait(60)
        happened.append("job")
        yield from original(self, job, hurried)

    def close(self, original=KeyframeStore.close):
        original(self)
        happened.append("store closed")
        released.set()

    monkeypatch.setattr(Mapper, "run", run)
    monkeypatch.setattr(KeyframeStore, "close", close)
    monkeypatch.setattr(worker, "_STOP_WAIT_S", 0.01)
    config, view = Config().with_values({"mode": "rgbd", "matcher.name": "orb"}), room.view(0)
    with Frontend(config, live=True, on_ready=lambda: happened.append("ready")) as frontend:
        frontend.process(
            Frame(1, view.image, Calibration(*room.SIZE, *room.INTRINSICS), depth_m=view.depth_m)
        )
        assert begun.wait(60)
        waiting = frontend.match_images(view.image, view.image)
    may_go_on.set()

    assert released.wait(60) and happened == ["job", "store closed"]
    for request in (waiting, frontend.match_images(view.image, view.image)):
        with pytest.raises(WamError, match="shutting down"):
            request.result(5)
