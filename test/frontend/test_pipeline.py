import threading
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from flights import apart, ate, configured, edge_error, frame, frames_from, index_of, lap, run, wam
from room_recordings import SIZE, pose, truth

from wam_ros.backend.backend import Backend
from wam_ros.core.events import (
    Correspondences,
    Keyframe,
    Kind,
    LoopVerdict,
    Lost,
    Odometry,
    RelativePose,
    Revision,
    Scale,
)
from wam_ros.core.ids import drawn_first_id
from wam_ros.estimator.footing import UNKNOWN_UNIT
from wam_ros.frontend import loop_closing
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.rigid import invert
from wam_ros.loops.detector import verify_loop
from wam_ros.scenes import World


@pytest.mark.parametrize(
    ("mode", "align", "limit_m"), [("rgbd", "se3", 0.01), ("stereo", "se3", 0.03), ("mono", "sim3", 0.06)]
)
def test_a_lap_is_one_map_with_its_loop_closed(mode, align, limit_m):
    flown = lap(mode)
    (path,) = flown.maps()
    assert len(path) == 66 and ate(path, align) < limit_m
    assert any(index_of(loop.stamp_ns) - index_of(loop.stamp0_ns) > 45 for loop in flown.loops)
    assert max(edge_error(edge)[1] for edge in flown.of(RelativePose)) < 1.5
    assert flown.of(RelativePose)[-1].scale == (Scale.RELATIVE if mode == "mono" else Scale.METRIC)


def test_a_track_has_one_pixel_in_a_keyframe_and_runs_through_several():
    pixels = {}
    for event in lap("rgbd").of(Correspondences):
        tracked = event.track_id >= 0
        for keyframe, points in ((event.keyframe0, event.points0), (event.keyframe1, event.points1)):
            for track, point in zip(event.track_id[tracked], points[tracked], strict=True):
                assert np.array_equal(pixels.setdefault((track, keyframe), point), point)
    assert np.unique([track for track, _ in pixels], return_counts=True)[1].max() >= 4


def test_known_places_make_no_new_keyframes():
    flown = run(map(frame, range(4 * 60)))
    first_lap = sum(index_of(keyframe.stamp_ns) < 60 for keyframe in flown.of(Keyframe))
    (path,) = flown.maps()
    assert flown.status.keyframes <= 1.2 * first_lap
    assert len(path) == 240 and ate(path) < 0.01


def test_a_way_back_and_on_leaves_one_chain_of_sequential_poses():
    shown = [*range(10, 22), *range(20, 2, -1)]
    flown = run([frame(index, at=at) for at, index in enumerate(shown)])
    ids = [keyframe.id for keyframe in flown.of(Keyframe)]
    chain = [edge for edge in flown.of(RelativePose) if edge.kind == Kind.SEQUENTIAL]
    assert [(edge.keyframe0, edge.keyframe1) for edge in chain] == list(pairwise(ids)) and flown.loops
    assert max(edge_error(edge, lambda at: truth(shown[at]))[0] for edge in flown.of(RelativePose)) < 0.02


def test_one_cameras_first_frames_are_estimated_again():
    poses = [truth(10) @ pose((0, 0.2 * step, 0), (0.008 * step, 0, 0)) for step in range(40)]
    flown = run(frames_from(poses), "mono")
    revisions, last = flown.of(Revision), flown.of(Odometry)[-1]
    unit = 0.008 * 39 / np.linalg.norm(last.odom_from_camera[:3, 3])
    assert len(revisions) >= 3
    for revision in revisions:
        assert revision.keyframe == 1
        true = 0.008 * index_of(revision.stamp_ns), 0, 0
        assert np.linalg.norm(unit * revision.keyframe_from_camera[:3, 3] - true) < 0.004


def test_a_rejected_loop_is_no_longer_built_on():
    def keyframes_in_second_lap(believed):
        with Frontend(configured(), wam()) as frontend:
            stamps = []
            for event in (event for index in range(76) for event in frontend.process(frame(index))):
                if isinstance(event, RelativePose) and event.kind == Kind.LOOP:
                    frontend.hear(LoopVerdict(event.keyframe0, event.keyframe1, believed))
                stamps += [event.stamp_ns] if isinstance(event, Keyframe) else []
        return sum(index_of(stamp_ns) >= 60 for stamp_ns in stamps)

    assert keyframes_in_second_lap(True) <= 1 and keyframes_in_second_lap(False) >= 3


@pytest.mark.parametrize("believed", [True, False])
def test_a_standing_camera_looks_again_if_its_join_with_the_map_is_refused(believed):
    with Frontend(configured(), wam()) as frontend:
        events = [event for index in range(8) for event in frontend.process(frame(index))]
        frontend.reset()
        (join, *_) = (own for own in frontend.process(frame(6, at=8)) if isinstance(own, RelativePose))
        assert join.keyframe0 in [own.id for own in events if isinstance(own, Keyframe)]
        frontend.hear(LoopVerdict(join.keyframe0, join.keyframe1, believed))
        later = [event for at in range(9, 18) for event in frontend.process(frame(6, at=at))]
    assert any(isinstance(event, Keyframe) for event in later) != believed


def test_frames_are_tracked_while_a_service_waits_for_the_matcher():
    allowed = threading.Event()

    class Stuck:
        encode, describe = wam().encode, wam().describe

        def match(self, *encodings):
            allowed.wait()
            return wam().match(*encodings)

    first, *rest = frames_from([truth(10) @ pose((0, 0.3 * step, 0)) for step in range(5)])
    with Frontend(configured(), Stuck(), live=True) as frontend:
        frontend.process(first)
        frontend.finish()
        matching = frontend.match_images(first.image, rest[0].image)
        events = [event for each in rest for event in frontend.process(each)]
        assert [type(event) for event in events] == [Odometry] * 4 and not matching.done()
        allowed.set()
        assert len(matching.result(60)[0].confidence) > 100


def test_depth_carries_the_camera_along_bare_surfaces():
    def painted(index):
        seen, rng = frames[index], np.random.default_rng(index)
        noisy = seen.depth_m * rng.normal(1, 0.003, seen.depth_m.shape).astype(np.float32)
        bare = rng.normal(140, 1.5, seen.depth_m.shape).astype(np.uint8)
        return replace(seen, image=bare if 3 <= index < 15 else seen.image, depth_m=noisy)

    # It speeds up, so a prediction alone would not do.
    poses = [truth(5) @ pose((0, 0.1 * at**2, 0), (0.001 * at**2, 0, 0.01 * at)) for at in range(18)]
    frames = frames_from(poses)
    flown = run(map(painted, range(18)))
    assert flown.status.segments == 1 and not flown.of(Lost)
    metres, degrees = apart(invert(poses[0]) @ poses[-1], flown.odometry[-1][1])
    assert metres < 0.05 and degrees < 1


def test_bare_surfaces_carry_the_camera_for_as_long_as_they_last():
    poses = [truth(5) @ pose((0, 0.1 * at, 0), (0, 0, 0.002 * at)) for at in range(80)]
    frames = frames_from(poses)
    frames[3:] = [replace(own, image=np.full_like(own.image, 140)) for own in frames[3:]]
    flown = run(frames)
    assert flown.status.segments == 1 and not flown.of(Lost)
    metres, degrees = apart(invert(poses[0]) @ poses[-1], flown.maps()[0][-1][1])
    assert metres < 0.05 and degrees < 1


@pytest.mark.parametrize("mode", ["rgbd", "mono"])
def test_the_bands_of_a_flickering_lamp_cost_neither_the_pose_nor_many_keyframes(mode):
    def banded(index):
        clean, rows = frame(index, mode), np.arange(SIZE[1])[:, None, None]
        gains = 0.85 + 0.15 * np.sin(rows / 12 + 2.3 * index)
        return replace(clean, image=(clean.image * gains).astype(np.uint8))

    flown = run(map(banded, range(66)), mode)
    assert flown.status.segments == 1 and flown.status.keyframes < 2 * lap(mode).status.keyframes
    assert ate(flown.odometry, "sim3" if mode == "mono" else "se3") < 0.05


def test_a_passer_by_does_not_drag_a_still_camera():
    """A slab a quarter of the image wide crosses it, 0.7 m away."""
    coat = cv2.resize(frame(40).image, (160, 240), interpolation=cv2.INTER_AREA)[:, :80]

    def crossed(at):
        still, left = frame(10, at=at), 8 * at - 104
        image, depth = still.image.copy(), still.depth_m.copy()
        start, end = np.clip([left, left + 80], 0, 320)
        if end > start:
            image[:, start:end], depth[:, start:end] = coat[:, start - left : end - left], 0.7
        return replace(still, image=image, depth_m=depth)

    flown = run([*map(frame, range(5, 10)), *map(crossed, range(10, 56))])
    assert flown.status.segments == 1
    assert max(apart(invert(truth(5)) @ truth(10), pose)[0] for _, pose in flown.odometry[6:]) < 0.02


def test_one_camera_bridges_from_a_keyframe_that_has_depth(tmp_path):
    with Backend(configured()) as backend:
        lap("rgbd").feed(backend)
        backend.save(tmp_path / "room.wam")
    shown = [*range(8, 16), 21, 22, 23]
    settings = {"map.load": str(tmp_path / "room.wam")}
    flown = run([frame(index, at=at) for at, index in enumerate(shown)], "mono", settings)
    assert flown.loops and flown.status.segments == 1 and not flown.status.worker_errors


def test_the_matcher_bridges_a_jump_that_the_tracker_cannot_follow():
    shown = [8, 9, 10, 15, 16]
    flown = run([frame(index, at=at) for at, index in enumerate(shown)])
    assert flown.status.segments == 1 and not flown.of(Lost)
    metres, degrees = apart(invert(truth(8)) @ truth(16), flown.odometry[-1][1])
    assert metres < 0.03 and degrees < 0.6


def test_a_blurred_stretch_does_not_break_the_map():
    def blurred(index):
        sharp = frame(index)
        return replace(sharp, image=cv2.blur(sharp.image, (13, 1))) if 3 <= index <= 5 else sharp

    (path,) = run(map(blurred, range(9))).maps()
    assert len(path) == 9 and ate(path) < 0.03


def test_after_a_loss_a_loop_joins_the_new_segment_to_the_old():
    shown = [*range(8), *range(30, 34), *range(2, 6)]
    flown = run([frame(index, at=at) for at, index in enumerate(shown)])
    assert flown.status.segments == 3
    assert [index_of(event.stamp_ns) for event in flown.of(Lost)] == [8, 12]
    main, apart_from_it = flown.maps()
    assert (len(main), len(apart_from_it)) == (12, 4)
    assert ate(main, where=lambda at: truth(shown[at])) < 0.02


def test_late_results_neither_lose_frames_nor_make_odometry_jump():
    flown = run(map(frame, range(16)), worker_delay=2)
    poses = [event.odom_from_camera for event in flown.of(Odometry)]
    assert len(poses) == 16
    for index in range(15):
        true_step = invert(truth(index)) @ truth(index + 1)
        metres, degrees = apart(true_step, invert(poses[index]) @ poses[index + 1])
        assert metres < 0.03 and degrees < 0.5


@pytest.mark.parametrize("mode", ["rgbd", "mono"])
def test_matches_one_period_off_do_not_outvote_the_tracker(mode):
    class OnePeriodOff:
        encode, describe = wam().encode, wam().describe

        def match(self, *encodings):
            found = wam().match(*encodings)
            wrong = np.arange(len(found)) % 3 > 0
            return replace(found, points1=found.points1 - np.float32([[60, 0]]) * wrong[:, None])

    flown = run(
        (frame(index, mode) for index in range(10, 18)), mode, {"loop.enabled": False}, OnePeriodOff()
    )
    edges = flown.of(RelativePose)
    assert edges and all(edge.inliers and edge_error(edge)[1] < 1 for edge in edges)


@pytest.mark.parametrize("mode", ["rgbd", "mono"])
def test_repeated_texture_gives_no_false_loop(mode):
    """Look-alikes are published too, so that the map knows them. They must bend neither odometry nor map."""
    flown = run(frames_from(map(truth, range(66)), World.room(3, repeated=True)), mode)
    with Backend(configured(mode)) as backend:
        flown.feed(backend)
        accepted = {(edge.keyframe0, edge.keyframe1) for edge in backend.edges() if edge.accepted}
    believed = [loop for loop in flown.loops if (loop.keyframe0, loop.keyframe1) in accepted]
    assert believed and ate(flown.odometry, "sim3") < 0.1
    for loop in believed:
        metres, degrees = edge_error(loop)
        assert degrees < 2 and (mode == "mono" or metres < 0.1)


def test_a_camera_carried_to_a_lookalike_wall_is_not_joined_wrongly():
    """Odometry cannot vouch for these loops, since every stretch is a segment of its own."""
    starts = [truth(index) for index in (0, 30, 15, 45)]
    poses = [start @ pose((0, 2 * step, 0), (0.08 * step, 0, 0)) for start in starts for step in range(3)]
    flown = run(frames_from(poses, World.room(3, repeated=True)))
    assert len(flown.of(Keyframe)) >= 4
    for edge in flown.of(RelativePose):
        metres, degrees = edge_error(edge, poses.__getitem__)
        assert metres < 0.1 and degrees < 2


def test_drawn_ids_give_the_same_path_and_map_as_counted_ones():
    """They are too wide for a float, or to be shifted."""
    frames, first = [frame(index) for index in range(12)], drawn_first_id() | 1 << 62
    counted, drawn = run(frames), run(frames, first_id=first)
    assert [own.id - first for own in drawn.of(Keyframe)] == [own.id - 1 for own in counted.of(Keyframe)]
    assert np.array_equal(drawn.odometry[-1][1], counted.odometry[-1][1])
    assert all((own.track_id[own.inlier] >= first).all() for own in drawn.of(Correspondences))
    assert np.allclose(drawn.maps()[0][-1][1], counted.maps()[0][-1][1], atol=1e-6)


def test_a_loop_that_only_guesses_one_cameras_scale_takes_that_of_the_way(monkeypatch):
    def guessing(*arguments):
        loop = verify_loop(*arguments)
        return loop and replace(loop, scale_ratio=1.4 * loop.scale_ratio, log_scale_variance=UNKNOWN_UNIT**2)

    measured = lap("mono").loops[0]
    monkeypatch.setattr(loop_closing, "verify_loop", guessing)
    guessed = run([frame(index, "mono") for index in range(66)], "mono").loops[0]
    assert (guessed.keyframe0, guessed.keyframe1) == (measured.keyframe0, measured.keyframe1)
    assert guessed.scale_ratio == pytest.approx(measured.scale_ratio, rel=0.1)
    assert guessed.log_scale_variance == UNKNOWN_UNIT**2  # so the back end does not count the way twice
