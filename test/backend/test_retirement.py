"""A map grows with the building, and not with time."""

import gc
from collections import deque
from dataclasses import replace

import numpy as np
import pytest
from flights import apart, configured, frame, index_of, wam
from hazards import ahead, errors_m, session, with_board
from room_recordings import SIZE, K, pose, stamp, truth

from wam_ros.backend.backend import Backend
from wam_ros.cli.main import main
from wam_ros.core.events import Keyframe, Kind, LoopVerdict, Notice, RelativePose, Scale
from wam_ros.formats.map_file import MapFile
from wam_ros.formats.map_summary import summarise_map
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.rigid import invert

WAY = range(24)


def visit(path, indices, change=lambda true, seen: seen, day=0):
    """Continues the map. Returns its keyframes' stamps, and the frames' errors."""
    with session({"map.save": str(path), "map.load": str(path) if path.exists() else ""}) as slam:
        shots = [(truth(index), change(truth(index), frame(index))) for index in indices]
        errors = errors_m(slam, shots, first=1000 * day)
        slam.trajectories()
        assert not slam.frontend.status().worker_errors
    return [
        index_of(event.stamp_ns) for event in MapFile(path).events() if isinstance(event, Keyframe)
    ], errors


def crate(true, seen):
    return with_board(seen, invert(true) @ ahead(truth(12), 1.6), 1.6)


@pytest.fixture(scope="module")
def monday(tmp_path_factory):
    path = tmp_path_factory.mktemp("monday") / "room.wam"
    visit(path, WAY)
    return path.read_bytes()


@pytest.fixture
def saved(monday, tmp_path):
    (tmp_path / "room.wam").write_bytes(monday)
    return tmp_path / "room.wam"


def test_short_visits_on_many_days_leave_the_map_as_large_as_it_was(saved):
    count, size = len(MapFile(saved).poses), saved.stat().st_size
    for day in range(1, 5):
        kept, errors = visit(saved, range(3 * day, 3 * day + 3), day=day)
        assert errors.max() < 0.03
    # The latest keyframe is never retired, and with its loops it takes the room of up to two.
    assert len(kept) <= count + 1 and saved.stat().st_size < size * (count + 2) / count


def test_what_is_new_is_learnt_and_what_has_gone_is_retired(saved):
    first = len(MapFile(saved).poses)
    with_crate, _ = visit(saved, range(4, 20), crate, day=1)
    learnt = {at for at in with_crate if at >= 1000}
    assert len(learnt) >= 2 and len(with_crate) - len(learnt) == first
    kept, _ = visit(saved, range(4, 20), day=2)  # the first day's keyframes suffice to track it
    assert len(learnt - set(kept)) >= len(learnt) - 1 and len(kept) <= first + 2
    assert len(summarise_map(saved)["parts"]) == 1


def test_new_lighting_is_learnt_once(saved):
    """The lamps come on during one visit. The next begins under them, where the day's keyframes fail."""

    def lit(strengths):
        def change(true, seen):
            rays = np.dstack([*np.indices(SIZE[::-1])[::-1], np.ones(SIZE[::-1])]) @ np.linalg.inv(K).T
            points = (rays * seen.depth_m[..., None]) @ true[:3, :3].T + true[:3, 3]
            shade = np.sin(points @ (13, 17, 11)) * np.sin(points @ (-15, 9, 19)) < 0
            light = 1 - 0.85 * next(strengths, 1.0) * shade
            return replace(seen, image=(seen.image * light[..., None]).astype(np.uint8))

        return change

    first = len(MapFile(saved).poses)
    dusk, _ = visit(saved, range(14), lit(iter(np.linspace(0, 1, 7))), day=1)
    night, errors = visit(saved, range(8, 14), lit(iter(())), day=2)
    assert len(dusk) >= first + 2 and sum(at < 1000 for at in dusk) == first
    assert len(night) <= len(dusk) + 1 and errors[1:].max() < 0.05


def test_merge_joins_maps_in_the_first_ones_frame_and_prune_drops_the_doubles(saved, tmp_path):
    with session({"map.save": str(tmp_path / "b.wam")}) as slam:  # its frame is another, and its ids the same
        errors_m(slam, [(truth(index), frame(index)) for index in range(12, 34)], first=12)
    counts = [len(MapFile(path).poses) for path in (saved, tmp_path / "b.wam")]
    both = str(tmp_path / "both.wam")
    quick = ["--set", "matcher.size=320", "--set", "matcher.threads=1"]
    assert main(["map", "merge", str(saved), str(tmp_path / "b.wam"), "--out", both, *quick]) == 0
    assert [part["keyframes"] for part in summarise_map(tmp_path / "both.wam")["parts"]] == [sum(counts)]
    assert main(["map", "prune", both, "--out", both]) == 0
    pruned = MapFile(both)
    stamps = {event.id: index_of(event.stamp_ns) for event in pruned.events() if isinstance(event, Keyframe)}
    assert counts[0] < len(stamps) <= sum(counts) - 3 and max(stamps.values()) > WAY[-1] + 2
    assert len(summarise_map(tmp_path / "both.wam")["parts"]) == 1
    assert max(apart(pruned.poses[key], truth(at))[0] for key, at in stamps.items()) < 0.02


def held_objects(root):
    """How many things its containers hold, as a measure of memory that does not depend on the allocator."""
    seen, pending, count = set(), [root], 0
    while pending:
        if id(own := pending.pop()) not in seen and not callable(own):
            seen.add(id(own))
            count += len(own) if isinstance(own, dict | list | set | deque) else 0
            pending += gc.get_referents(own)
    return count


def test_localising_grows_neither_memory_nor_disk(saved, monkeypatch):
    """Each keyframe has a loop into the map. `wam bench --localise` runs both ends for hours."""
    monkeypatch.setattr("wam_ros.backend.backend._RECENTLY_RETIRED", 8)
    poses, settings = MapFile(saved).poses, {"map.load": str(saved), "map.localise_only": True}
    keys, used, step = sorted(poses), [], pose(translation=(0.1, 0, 0))
    with Backend(configured(settings=settings), keeps_history=False) as backend:
        for key in range(100, 181):
            old, before = keys[key % 5], keys[(key - 1) % 5]
            way = invert(poses[before] @ step) @ poses[old] @ step
            backend.add(Keyframe(stamp(150 * key), "camera", key, 100, True, np.eye(4), None, bytes(20_000)))
            for first, kind, relative in [(old, Kind.LOOP, step), (key - 1, Kind.SEQUENTIAL, way)][
                : key - 99
            ]:
                backend.add(
                    RelativePose(0, "camera", 0, first, key, kind, Scale.METRIC, relative, 1e-4 * np.eye(6))
                )
            backend.update()
            backend.verdicts()
            if key in (140, 180):
                used.append((held_objects(backend), backend._archive._journal._scratch.nbytes))
        assert apart(backend.pose(key), poses[old] @ step)[0] < 1e-3
    assert used[1][0] < used[0][0] + 20 and used[1][1] < 1.01 * used[0][1]


def test_the_front_end_forgets_a_retired_keyframe_and_leaves_a_whole_graph():
    with (
        Frontend(configured(settings={"backend.window": 2}), wam()) as frontend,
        Backend(configured()) as late,
    ):
        for index in WAY:
            frontend.process(frame(index))
            if index == 8:
                frontend.hear(LoopVerdict(2, 2, False))
        for event in frontend.graph(0, 1000)[0]:
            late.add(event)
        late.finish()
        (keys,) = late.maps()
        assert 2 not in keys and len(keys) == frontend.status().keyframes - 1
        true = invert(truth(0)) @ truth(index_of(late.keyframe(keys[-1]).stamp_ns))
        assert apart(late.pose(keys[-1]), true)[0] < 0.02


def test_the_front_end_keeps_to_its_memory_and_its_disk():
    settings = {"memory.max_mb": 32, "memory.max_disk_mb": 1, "keyframe.min_overlap": 0.85}
    with Frontend(configured(settings=settings), wam()) as frontend:
        events = [event for index in range(0, 60, 2) for event in frontend.process(frame(index))]
        stored = [event for event in frontend.graph(0, 1000)[0] if isinstance(event, Keyframe)]
        assert frontend._store.nbytes <= 16 << 20 and not all(
            map(frontend._store.in_memory, range(1, len(stored)))
        )
    assert sum(len(event.image) + len(event.depth) for event in stored) < 1 << 20
    assert stored[0].image and not stored[-1].image
    assert any(isinstance(event, Notice) and "max_disk_mb" in event.message for event in events)
