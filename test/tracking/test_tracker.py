from dataclasses import replace

import numpy as np
import pytest
from flights import CAMERA, apart, configured
from hazards import ahead, with_board
from local_maps import checked, map_of
from room_recordings import SIZE, pose, stamp, truth

from wam_ros.core.events import Scale
from wam_ros.core.frame import Frame
from wam_ros.geometry.camera import homogeneous
from wam_ros.geometry.rigid import invert, transform
from wam_ros.mapping.local_map import Patches
from wam_ros.sensors.intake import Intake
from wam_ros.tracking.tracker import Tracker


def follow(motions, mode="rgbd", change=lambda frame: frame):
    first, *frames = checked([truth(10) @ motion for motion in [np.eye(4), *motions]], None, mode, change)
    tracker, results = Tracker(configured(mode), map_of(first, mode), first), []
    for frame in frames:
        results.append(tracker.track(frame))
        if results[-1]:
            tracker.accept(frame, results[-1])
    return results


def test_going_out_and_back_leaves_no_drift():
    motions = [
        pose((0.5 * step, step, 0), (0.02 * step, 0, 0.01 * step))
        for step in [*range(1, 8), *range(6, -1, -1)]
    ]
    results = follow(motions)
    assert (
        max(apart(motion, tracked.pose)[0] for motion, tracked in zip(motions, results, strict=True)) < 0.005
    )
    assert apart(np.eye(4), results[-1].pose)[0] < 2e-4
    assert results[0].view_change < results[6].view_change > results[-1].view_change


def test_another_place_is_not_tracked():
    assert follow([pose((0, 120, 0))]) == [None]


def test_a_change_of_exposure_is_followed():
    def darkening(frame):
        return replace(frame, image=frame.image // 2) if frame.stamp_ns % 400_000_000 else frame

    (tracked,) = follow([motion := pose((0, 1, 0), (0.02, 0, 0))], change=darkening)
    assert apart(motion, tracked.pose)[0] < 0.005


def test_a_bare_wall_holds_the_distance_to_it_and_says_that_the_rest_is_unknown():
    def wall(index, distance_m):
        grey, depth = np.full(SIZE[::-1], 130, np.uint8), np.full(SIZE[::-1], distance_m, np.float32)
        return Intake(configured()).check(Frame(stamp(index), grey, CAMERA, depth_m=depth)).frame

    first = wall(0, 2.0)
    tracked = Tracker(configured(), map_of(first), first).track(wall(1, 1.95))
    np.testing.assert_allclose(tracked.pose[:3, 3], (0, 0, 0.05), atol=1e-3)
    assert (np.sqrt(tracked.covariance.diagonal()) < 0.01).tolist() == [True, True, False, False, False, True]


def test_one_camera_claims_no_travel_until_it_has_parallax():
    turned, moved = follow([pose((0, 2, 0)), pose((0, 2, 0), (0.15, 0.05, 0))], "mono")
    assert turned.scale == Scale.ROTATION_ONLY and not turned.pose[:3, 3].any() and not turned.needs_depths
    assert apart(pose((0, 2, 0)), turned.pose)[1] < 0.02
    assert moved.needs_depths


def test_a_keyframe_that_the_matcher_placed_is_tracked_beside_one_whose_landmarks_have_gone():
    """The older one was taken from the same spot, of a board that has left since."""
    near = ahead(np.eye(4), 0.6)
    (clear,), (again,) = checked([truth(10)]), checked([truth(10)])
    (hidden,) = checked([truth(10)], change=lambda frame: with_board(frame, near, 1.0))
    new, old = map_of(clear), map_of(hidden)
    gone = replace(old.patches, landmark=old.patches.landmark + 10**6, keyframe=old.patches.keyframe + 1)
    patches = Patches.joined([new.patches, gone])
    patches = replace(patches, established=np.ones(len(patches), bool), worth=1.0 + patches.keyframe)
    twice = ("similarities", "poses", "skews", "covariances", "lens_errors")
    both = replace(
        new, keyframes=[2, 1], images=new.images + old.images, patches=patches,
        **{name: np.repeat(getattr(new, name), 2, 0) for name in twice},
    )  # fmt: skip
    tracker = Tracker(configured(), both, clear)
    assert tracker.track(again) is None
    tracker.jump_to(clear)
    assert apart(np.eye(4), tracker.track(again).pose)[0] < 0.001


def test_a_picture_that_was_tracked_once_is_worth_the_matchers_time():
    first, second = checked([truth(10)] * 2)
    tracker = Tracker(configured(), map_of(first), first)
    assert tracker.shows_nothing_new(second)
    tracker.accept(second, tracker.track(second))
    assert not tracker.shows_nothing_new(second)


def test_the_typical_depth_of_a_view_is_the_median_of_its_sharp_landmarks():
    motion = pose((1, 4, 6), (0.05, 0.01, 0.1))
    first, second = checked([truth(10), truth(10) @ motion])
    tracked = Tracker(configured(), map_of(first), first).track(second)
    sharp = tracked.inliers[tracked.inliers.sharp]
    points = transform(invert(tracked.pose), homogeneous(sharp.keyframe_ray) / sharp.inverse_depth[:, None])
    assert tracked.inverse_depth == pytest.approx(1 / np.sort(points[:, 2])[len(sharp) // 2])
