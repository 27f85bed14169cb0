"""A map on disk keeps up with the back end, loses nothing, and keeps its frame."""

import resource
import shutil

import numpy as np
import pytest
from flights import apart, configured
from room_recordings import pose, stamp, truth

from wam_ros.backend import saving
from wam_ros.backend.backend import Backend
from wam_ros.core.errors import WamError
from wam_ros.core.events import Keyframe, Kind, RelativePose, Scale
from wam_ros.formats.map_file import MapFile
from wam_ros.formats.records import encode_event
from wam_ros.geometry.rigid import invert


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(saving, "SAVE_EVERY_S", 0.0)


def edge(first, second, kind=Kind.LOOP):
    relative = invert(truth(first)) @ truth(second)
    return RelativePose(
        stamp(second), "camera", stamp(first), first, second, kind, Scale.METRIC, relative, 1e-4 * np.eye(6)
    )


def walk(keys, image=b""):
    """A segment whose odometry starts in a frame of its own."""
    events, odom_from_world = [], pose((0, 0, 7 * keys[0]), (keys[0], 0, 0))
    for key in keys:
        events.append(
            Keyframe(stamp(key), "camera", key, keys[0], True, odom_from_world @ truth(key), None, image)
        )
        events += [edge(key - 1, key, Kind.SEQUENTIAL)] if key != keys[0] else []
    return events


def session(events, settings):
    with Backend(configured(settings=settings)) as backend:
        for event in events:
            backend.add(event)
            backend.update()
        backend.finish()
        backend.save(settings["map.save"])
        return {key: backend.pose(key) for keys in backend.maps() for key in keys}, backend.maps()


def stored(path):
    return sorted(map(encode_event, MapFile(path).events()))


def test_the_map_on_disk_keeps_up_with_messages_in_any_order(tmp_path):
    events, path = [*walk(range(1, 20)), edge(2, 18)], str(tmp_path / "a.wam")
    with Backend(configured()) as backend:
        for index in np.random.default_rng(0).permutation(len(events)):
            backend.add(events[index])
            backend.keep_saved(path)
            if len(backend):
                poses = MapFile(path).poses
                assert len(poses) == len(backend)
                np.testing.assert_equal(poses, {key: backend.similarity(key) for key in poses})
        assert stored(path) == sorted(map(encode_event, events))
        (tmp_path / "a.wam").unlink()
        backend.keep_saved(path)
        assert stored(path) == sorted(map(encode_event, events))
    assert [file.name for file in tmp_path.iterdir()] == ["a.wam"]


def test_a_continued_map_is_replaced_only_when_something_is_new(tmp_path):
    path = tmp_path / "a.wam"
    session(walk(range(1, 400)), {"map.save": str(path)})
    before = path.read_bytes()
    with Backend(configured(settings={"map.load": str(path), "map.save": str(path)})) as backend:
        for _ in range(5):
            backend.keep_saved(str(path))
        assert path.read_bytes() == before and not (tmp_path / "a.wam.bak").exists()
        backend.add(walk([500])[0])
        backend.keep_saved(str(path))
        assert len(MapFile(path).poses) == 400 and (tmp_path / "a.wam.bak").read_bytes() == before


def test_a_small_scratch_file_costs_a_map_no_images(tmp_path):
    events, small = walk(range(1, 9), bytes(1 << 19)), {"memory.max_disk_mb": 1}
    session(events, {**small, "map.save": str(tmp_path / "a.wam")})
    with Backend(configured(settings={**small, "map.load": str(tmp_path / "a.wam")})) as backend:
        backend.save(tmp_path / "b.wam")
    assert stored(tmp_path / "b.wam") == sorted(map(encode_event, events))


def test_a_full_disk_is_told_early_and_costs_only_what_it_refused(tmp_path, monkeypatch):
    events, path = walk(range(1, 7), bytes(1 << 19)), str(tmp_path / "a.wam")
    limits, usage = resource.getrlimit(resource.RLIMIT_FSIZE), shutil.disk_usage(tmp_path)
    with Backend(configured(settings={"map.save": path})) as backend:
        for event in events[:3]:
            backend.add(event)
        backend.keep_saved(path)
        for free_mb in (5000, 100):
            monkeypatch.setattr(shutil, "disk_usage", lambda _, mb=free_mb: usage._replace(free=mb << 20))
            assert ("100 MiB are free" in str(backend.storage_warning())) == (free_mb == 100)
        for event in events[3:-2]:
            backend.add(event)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 19, limits[1]))
        try:
            with pytest.raises(WamError, match="cannot save the map"):
                backend.keep_saved(path)
            with pytest.raises(WamError, match="scratch"):
                backend.add(events[-2])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert list(MapFile(path).poses) == [1, 2]
        with pytest.raises(WamError, match="only 5 of 6 keyframes"):
            backend.save(path)
    assert stored(path) == sorted(map(encode_event, events[:-2]))


@pytest.mark.parametrize("localise_only", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_the_first_days_frame_outlasts_a_join_with_a_larger_part(tmp_path, localise_only, order):
    path = str(tmp_path / "a.wam")
    both = {"map.load": path, "map.save": path}
    monday, _ = session(walk(range(1, 6)), {"map.save": path})
    _, parts = session(walk(range(20, 40)), both)
    assert parts == [[*range(1, 6)], [*range(20, 40)]]
    tuesday = MapFile(path)
    with Backend(configured(settings={"map.load": path})) as backend:
        assert backend.is_in_loaded_map(5) and not backend.is_in_loaded_map(20)
    joins = [edge(39, 50), edge(5, 51)][::order]
    wednesday, parts = session([*walk(range(50, 53)), *joins], {**both, "map.localise_only": localise_only})
    assert len(parts) == 1
    map_from_world = monday[1] @ invert(truth(1))
    for key, placed in wednesday.items():
        assert max(apart(placed, map_from_world @ truth(key))) < 1e-3
    saved = MapFile(path).poses
    np.testing.assert_equal(saved[1], monday[1])
    if localise_only:
        np.testing.assert_equal(saved, tuesday.poses)


@pytest.mark.parametrize("how", ["saved", "kept"])
def test_a_map_that_has_changed_since_it_was_loaded_is_not_replaced(tmp_path, how):
    path, beside = tmp_path / "a.wam", tmp_path / "a.conflict1.wam"
    session(walk(range(1, 4)), {"map.save": str(path)})
    with Backend(configured(settings={"map.load": str(path)})) as stale:
        session(walk(range(10, 14)), {"map.load": str(path), "map.save": str(path)})
        theirs = {file: file.read_bytes() for file in tmp_path.glob("a.wam*")}
        for key in (20, 30):
            stale.add(walk([key])[0])
            if how == "kept":
                stale.keep_saved(str(path))
                assert key in MapFile(beside).poses and beside.name in stale.storage_warning()
            with pytest.raises(WamError, match=f"another program has changed.*{beside}"):
                stale.save(path)
    assert {file: file.read_bytes() for file in tmp_path.glob("a.wam*")} == theirs
    assert sorted(MapFile(beside).poses) == [1, 2, 3, 20, 30]


def test_a_map_that_is_copied_over_the_growing_one_is_not_written_into(tmp_path):
    path, other = tmp_path / "a.wam", tmp_path / "other.wam"
    session(walk(range(10, 40)), {"map.save": str(other)})
    with Backend(configured()) as backend:
        for event in walk(range(1, 4)):
            backend.add(event)
            backend.keep_saved(str(path))
            if isinstance(event, Keyframe) and event.id == 2:
                shutil.copy(other, path)
    assert path.read_bytes() == other.read_bytes()
    assert sorted(MapFile(tmp_path / "a.conflict1.wam").poses) == [1, 2, 3]


def test_a_backup_that_the_user_made_is_kept(tmp_path):
    path = str(tmp_path / "a.wam")
    session(walk(range(1, 3)), {"map.save": path})
    shutil.copy(path, f"{path}.bak")
    for first in (10, 20, 30):
        session(walk([first]), {"map.load": path, "map.save": path})
    kept = {file.name: len(MapFile(file).poses) for file in tmp_path.glob("a.wam*")}
    assert kept == {"a.wam": 5, "a.wam.bak": 4, "a.wam.bak.1.bak": 2}
