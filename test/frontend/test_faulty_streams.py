"""One stream of a camera hangs, lags or changes its gain, and no other sensor is there to tell."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from flights import CAMERA, apart, configured, frame, index_of, run, wam
from room_recordings import BASELINE_M, stamp, truth

from wam_ros import Slam
from wam_ros.backend.backend import Backend
from wam_ros.core.events import Keyframe, Notice
from wam_ros.core.frame import Frame
from wam_ros.core.pictures import keyframe_depth
from wam_ros.geometry.rigid import invert

SINCE, FRAMES = 8, 24


def hung(mode, field, until=FRAMES):
    old = {field: getattr(frame(SINCE, mode), field)}
    return [replace(frame(at, mode), **old if SINCE < at < until else {}) for at in range(FRAMES)]


def with_noise(frames):
    noise = np.random.default_rng(0)
    images = ((own.image + noise.normal(0, 2, own.image.shape)).clip(0, 255) for own in frames)
    return [replace(own, image=image.astype(np.uint8)) for own, image in zip(frames, images, strict=True)]


def frozen_streams(flown):
    return {notice.stream for notice in flown.of(Notice) if "frozen" in notice.message}


def worst_m(flown, path=None):
    (_, first), *poses = path or flown.odometry
    return max(apart(invert(truth(0)) @ truth(index_of(at)), invert(first) @ pose)[0] for at, pose in poses)


@pytest.mark.parametrize(
    ("mode", "field", "stream"), [("stereo", "right", "right"), ("rgbd", "depth_m", "depth")]
)
def test_a_frozen_partner_is_named_and_the_image_alone_gives_the_path(mode, field, stream):
    flown = run(hung(mode, field), mode)
    assert frozen_streams(flown) == {stream}
    assert len(flown.odometry) == FRAMES and worst_m(flown) < 0.05  # of a way of 2 m


@pytest.mark.parametrize("mode", ["stereo", "rgbd"])
def test_a_frozen_image_is_named_and_gives_no_pose(mode):
    flown = run(hung(mode, "image", until=SINCE + 4), mode)
    assert frozen_streams(flown) == {"image"}
    assert [index_of(at) for at, _ in flown.odometry] == [*range(SINCE + 1), *range(SINCE + 4, FRAMES)]
    assert worst_m(flown) < 0.05


@pytest.mark.parametrize(("mode", "field"), [("stereo", "right"), ("rgbd", "depth_m"), ("rgbd", "image")])
def test_a_picture_that_is_paired_twice_gives_no_warning(mode, field):
    flown = run(hung(mode, field, until=SINCE + 2), mode)
    assert not frozen_streams(flown) and worst_m(flown) < 0.05


def test_depth_that_repeats_along_a_flat_wall_is_not_frozen():
    wall, depth_m = np.hstack([frame(at).image for at in (0, 20)]), np.full(CAMERA.size[::-1], 2, np.float32)
    views = (wall[:, 10 * at : 10 * at + CAMERA.width].copy() for at in range(16))
    flown = run([Frame(stamp(at), view, CAMERA, depth_m=depth_m) for at, view in enumerate(views)])
    assert not frozen_streams(flown)
    assert flown.odometry[-1][1][0, 3] == pytest.approx(150 * 2 / CAMERA.fx, rel=0.01)


def test_a_camera_without_noise_that_stands_still_is_not_frozen():
    flown = run([frame(min(at, 3), "stereo", at) for at in range(10)], "stereo")
    assert not frozen_streams(flown) and len(flown.odometry) == 10


@pytest.mark.parametrize("mode", ["rgbd", "mono"])
def test_a_camera_that_has_shown_noise_and_stops_dead_is_frozen(mode):
    frames = with_noise([frame(max(at - 1, 0), mode, at) for at in range(SINCE)])
    flown = run(frames + [replace(frames[-1], stamp_ns=stamp(at)) for at in range(SINCE, SINCE + 5)], mode)
    assert (
        frozen_streams(flown) == {"image"} and index_of(flown.odometry[-1][0]) == SINCE + 1
    )  # two may be duplicates


@pytest.mark.parametrize(("gain", "until"), [(1.12, FRAMES), (0.5, FRAMES), (1.3, SINCE + 6)])
def test_a_step_in_the_depths_gain_is_named_and_corrected(gain, until):
    gains = (np.float32(gain if SINCE < at < until else 1) for at in range(FRAMES))
    flown = run([replace(frame(at), depth_m=own * frame(at).depth_m) for at, own in enumerate(gains)])
    said = [notice.message for notice in flown.of(Notice)]
    assert float(re.search(r"lengths are ([\d.]+) times", said[0])[1]) == pytest.approx(gain, rel=0.02)
    assert len(said) == until - SINCE - 1 and len(flown.odometry) == FRAMES and worst_m(flown) < 0.05


def test_a_right_camera_that_begins_to_lag_spoils_neither_the_map_nor_the_path():
    late = (frame(at - (at > 2 * SINCE), "stereo").right for at in range(2 * FRAMES))
    flown = run([replace(frame(at, "stereo"), right=right) for at, right in enumerate(late)], "stereo")
    assert any("right camera's images are 1 frame older" in notice.message for notice in flown.of(Notice))
    assert flown.status.segments == 1 and worst_m(flown) < 0.1  # of a way of 4 m


def test_slam_gives_poses_for_a_pair_whose_lag_it_makes_up_for():
    pytest.importorskip("gtsam")
    with Slam("stereo", {"input.right_lag": 1}, base_from_camera=truth(0), matcher=wam()) as slam:
        late = (replace(frame(at, "stereo"), right=frame(max(at - 1, 0), "stereo").right) for at in range(6))
        *_, pose = map(slam.track, late)
    assert apart(pose, truth(4))[0] < 0.02


def test_depth_that_turns_empty_is_named_while_the_image_goes_on():
    frames = [frame(at) for at in range(FRAMES)]
    frames[SINCE:-5] = [replace(own, depth_m=0 * own.depth_m) for own in frames[SINCE:-5]]
    flown = run(frames)
    assert "empty_depth" in {notice.key for notice in flown.of(Notice)} and len(flown.odometry) == FRAMES


def with_turned_right(own, pixels):
    shift = np.float32([[1, 0, pixels], [0, 1, 0]])
    return replace(own, right=cv2.warpAffine(own.right, shift, CAMERA.size, borderMode=cv2.BORDER_REPLICATE))


def test_a_knock_that_turns_one_camera_of_a_pair_is_named_and_corrected():
    flown = run(
        [with_turned_right(frame(at, "stereo"), 1.5 * (at > SINCE)) for at in range(FRAMES)], "stereo"
    )
    (said,) = {notice.message for notice in flown.of(Notice)}
    jump = float(re.search(r"jumped by (\S+) per metre", said)[1])
    assert jump == pytest.approx(-1.5 / (CAMERA.fx * BASELINE_M), rel=0.2) and worst_m(flown) < 0.05


def test_a_pair_that_was_calibrated_a_pixel_off_keeps_its_scale_in_a_room():
    flown = run([with_turned_right(frame(at, "stereo"), 1.0) for at in range(FRAMES)], "stereo")
    with Backend(configured("stereo")) as backend:
        (path,) = flown.feed(backend)
    assert worst_m(flown) < 0.05 and worst_m(flown, path) < 0.05


def test_a_driver_that_loops_over_its_buffers_is_frozen():
    frames = with_noise([frame(max(at - 1, 0), at=at) for at in range(SINCE)])
    frames += [replace(own, stamp_ns=stamp(at)) for at, own in enumerate(frames[-3:] * 3, SINCE)]
    flown = run(frames)
    assert frozen_streams(flown) == {"image"} and index_of(flown.odometry[-1][0]) == SINCE - 1


def test_a_short_recording_that_is_played_again_is_not_frozen():
    frames = with_noise([frame(max(at - 1, 0), at=at) for at in range(5)])
    flown = run(frames * 3)
    assert not frozen_streams(flown) and len(flown.odometry) == 15


def test_a_camera_without_noise_that_goes_back_the_way_it_came_is_not_frozen():
    flown = run([frame(SINCE - abs(SINCE - at), at=at) for at in range(2 * SINCE)])
    assert not frozen_streams(flown) and len(flown.odometry) == 2 * SINCE


def test_a_knocks_correction_ends_when_the_pair_is_calibrated_again():
    frames = [with_turned_right(frame(at, "stereo"), 1.5 * (at > SINCE)) for at in range(FRAMES + SINCE)]
    anew = replace(CAMERA, cx=CAMERA.cx + 1.5)
    flown = run(
        [*frames[:FRAMES], *(replace(own, right_calibration=anew) for own in frames[FRAMES:])], "stereo"
    )
    last = flown.of(Keyframe)[-1]
    ratios = keyframe_depth(last) / frame(index_of(last.stamp_ns)).depth_m
    assert index_of(last.stamp_ns) >= FRAMES and np.median(ratios[ratios > 0]) == pytest.approx(1, abs=0.02)


def test_a_parked_simulator_whose_picture_flickers_is_not_frozen():
    flickered = frame(0).image.copy()
    flickered[:2, :2] ^= 1
    frames = [replace(frame(0, at=at), **{"image": flickered} if at % 2 else {}) for at in range(9)]
    assert len(run(frames).odometry) == len(frames)
