"""An IMU or wheels carry the pose while the camera is dark or blurred."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from drives import black, drive, keys, run, shots, simulation, stuck_wheels, weave, with_slab, wobble, worst_m
from flights import wam

from wam_ros import Slam
from wam_ros.core.events import Keyframe, Lost, Notice, Odometry, RelativePose
from wam_ros.core.motion import ImuSample, WheelSample
from wam_ros.estimator.footing import UNKNOWN_UNIT
from wam_ros.formats.map_file import MapFile
from wam_ros.geometry.rigid import invert, make_pose
from wam_ros.io.sample_order import interleaved
from wam_ros.mapping import handover
from wam_ros.scenes.motion_sensors import wheel_samples
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, IMU, START_NS
from wam_ros.tracking.prediction import Predictor


def from_fifth_second(**changes):
    def change(own):
        is_spoilt = isinstance(own, ImuSample) and own.stamp_ns > START_NS + 5e9
        return replace(own, **{name: changes[name](getattr(own, name)) for name in changes if is_spoilt})

    return change


NEGATED_GYROSCOPE = from_fifth_second(angular_velocity=np.negative)
BIASED_ACCELEROMETER = from_fifth_second(acceleration=lambda own: own + np.array([0.6, 0.4, 0.3]))


@pytest.mark.parametrize(
    ("path", "sensors", "dark"), [(wobble, {"imu": IMU}, 10), (drive, {"wheels": True}, 35)]
)
def test_darkness_is_crossed_in_one_segment(path, sensors, dark):
    frames = [black(frame) if 50 - dark <= index < 50 else frame for index, frame in enumerate(shots(path))]
    flown = run(path, frames, **sensors)
    assert flown.status.segments == 1 and not flown.of(Lost) and worst_m(path, flown.odometry) < 0.06
    assert keys(flown) == {"blank"}


def test_darkness_before_the_imu_has_started_is_told_in_time():
    frames = [frame if index < 3 else black(frame) for index, frame in enumerate(shots(drive))]
    events = run(drive, frames, imu=IMU).events
    assert {type(event) for event in events[-2:]} == {Notice, Lost}  # and not a flood of them at the end


def test_a_reset_of_the_wheels_in_the_dark_is_no_motion():
    origin = next(sample for sample in simulation(drive).wheels(3) if sample.stamp_ns >= START_NS + 1.75e9)

    def reset(sample):
        moved = invert(origin.odom_from_base) @ sample.odom_from_base
        return replace(sample, odom_from_base=moved) if sample.stamp_ns >= origin.stamp_ns else sample

    frames = [
        black(frame) if 15 <= index < 21 else frame for index, frame in enumerate(shots(drive, seconds=3))
    ]
    assert worst_m(drive, run(drive, frames, wheels=True, change=reset).odometry) < 0.03


@pytest.mark.parametrize("first", [30, 50, 60])
def test_blur_that_changes_one_cameras_unit_is_in_its_sigma_and_spares_the_map_before_it(first):
    frames = shots(drive, seconds=11)
    for at in range(first, first + 20):
        frames[at] = replace(frames[at], image=cv2.GaussianBlur(frames[at].image, (0, 0), 5))
    flown = run(drive, frames, "mono", wheels=True, seconds=12)
    (path,), last = flown.maps(), flown.of(Odometry)[-1]
    assert worst_m(drive, flown.odometry) < 3 * np.sqrt(last.covariance[3:, 3:].trace())
    assert worst_m(drive, path[:first]) < 0.06


def test_odometry_takes_no_step_when_the_camera_sees_again():
    """The wheels read 20% too much in the dark, which leaves them 0.2 m off."""

    def slipping(sample):
        gained = 0.1 * np.clip((sample.stamp_ns - START_NS) / 1e9 - 1.5, 0, 2)
        return replace(sample, odom_from_base=make_pose(np.eye(3), (gained, 0, 0)) @ sample.odom_from_base)

    frames = [black(frame) if 15 <= index < 35 else frame for index, frame in enumerate(shots(drive))]
    poses = run(drive, frames, wheels=True, change=slipping).odometry
    assert max(worst_m(drive, pair) for pair in pairwise(poses)) < 0.05 and worst_m(drive, poses[::59]) < 0.05


def test_the_unit_that_one_camera_takes_after_darkness_does_not_rescale_the_map_before_it():
    frames = [black(own) if 20 <= at < 65 else own for at, own in enumerate(shots(drive, seconds=10))]
    (path,) = run(drive, frames, "mono", wheels=True, seconds=11).maps()
    assert worst_m(drive, path) < 0.06


def test_a_gap_that_no_depth_spans_takes_its_length_from_the_other_sensors():
    frames = shots(weave, seconds=10)
    flown = run(weave, frames[:70] + frames[80:], "mono", imu=IMU, wheels=True, seconds=11)
    assert not keys(flown) and worst_m(weave, flown.odometry) < 0.06


def test_poses_that_wait_for_a_surer_scale_keep_their_own_unit_when_darkness_comes():
    frames = [black(own) if 30 <= at < 60 else own for at, own in enumerate(shots(weave, seconds=9))]
    flown = run(weave, frames, "mono", imu=IMU, seconds=10)
    assert worst_m(weave, flown.odometry[:30]) < 0.06


@pytest.mark.parametrize("sigma_px", [5, 7])
def test_the_other_sensors_carry_one_camera_through_heavy_blur_as_well_as_through_darkness(sigma_px):
    def flight(change):
        frames = [change(own) if 50 <= at < 70 else own for at, own in enumerate(shots(weave, seconds=9))]
        return run(weave, frames, "mono", imu=IMU, wheels=True, seconds=10)

    flown = flight(lambda frame: replace(frame, image=cv2.GaussianBlur(frame.image, (0, 0), sigma_px)))
    assert "blurred" in keys(flown) and not flown.of(Lost)
    assert worst_m(weave, flown.odometry) < 1.1 * worst_m(weave, flight(black).odometry)


def test_a_correction_that_has_yet_to_enter_odometry_is_in_its_sigma():
    def slipping(sample):
        gained = 0.2 * np.clip((sample.stamp_ns - START_NS) / 1e9 - 1.5, 0, 2)
        return replace(sample, odom_from_base=make_pose(np.eye(3), (gained, 0, 0)) @ sample.odom_from_base)

    frames = [black(frame) if 15 <= index < 35 else frame for index, frame in enumerate(shots(drive))]
    flown = run(drive, frames, wheels=True, change=slipping)
    for pose, event in list(zip(flown.odometry, flown.of(Odometry), strict=True))[36:]:
        assert worst_m(drive, [flown.odometry[0], pose]) < 3 * np.sqrt(event.covariance[3:, 3:].trace())


@pytest.mark.parametrize("mode", ["mono", "rgbd"])
@pytest.mark.parametrize("is_dark", [True, False])
def test_wheels_that_stick_while_the_camera_is_blind_do_not_overrule_it_afterwards(mode, is_dark):
    stuck = stuck_wheels(weave, 6.2)
    frames = shots(weave, seconds=10)
    frames[40:70] = map(black, frames[40:70] if is_dark else ())
    flown = run(weave, frames, mode, wheels=True, change=stuck, seconds=11)
    assert "fault:wheels" in keys(flown) and worst_m(weave, flown.odometry[-25:]) < 0.06


@pytest.mark.parametrize("since", [50, 60])
def test_a_blink_leaves_the_other_sensors_their_say_against_a_board(since):
    frames = shots(weave, seconds=since // 10 + 6)
    frames[since:] = [with_slab(own, 12 * at - 150, 140) for at, own in enumerate(frames[since:])]
    frames[since] = black(frames[since])
    flown = run(weave, frames, "mono", imu=IMU, wheels=True, seconds=13)
    assert flown.status.segments == 1 and worst_m(weave, flown.odometry) < 0.12


def test_a_scale_that_was_still_rough_when_darkness_came_holds_for_the_map_before_it():
    frames = [black(own) if 30 <= at < 60 else own for at, own in enumerate(shots(weave, seconds=10))]
    (path,) = run(weave, frames, "mono", imu=IMU, seconds=11).maps()
    assert worst_m(weave, path) < 0.12


@pytest.mark.parametrize(("path", "dark", "imu"), [(drive, range(60, 80), None), (weave, range(70, 88), IMU)])
def test_a_sliver_of_the_last_view_after_darkness_does_not_discredit_the_wheels(path, dark, imu):
    frames = [black(own) if at in dark else own for at, own in enumerate(shots(path, seconds=12))]
    flown = run(path, frames, "mono", imu=imu, wheels=True, seconds=13)
    assert keys(flown) == {"blank"} and worst_m(path, flown.odometry) < 0.12


def test_a_match_across_darkness_does_not_discredit_the_gyroscope():
    frames = [black(own) if 30 <= at < 50 else own for at, own in enumerate(shots(drive, seconds=7))]
    assert "doubt:gyroscope" not in keys(run(drive, frames, "mono", imu=IMU, seconds=8))


@pytest.mark.parametrize("mode", ["mono", "rgbd"])
def test_a_match_across_darkness_mends_the_map_if_the_wheels_stuck_meanwhile(mode):
    stuck = stuck_wheels(weave, 4)
    frames = [black(own) if 40 <= at < 50 else own for at, own in enumerate(shots(weave, seconds=9))]
    (path,) = run(weave, frames, mode, wheels=True, change=stuck, seconds=10).maps()
    assert worst_m(weave, path[:40] + path[50:]) < 0.12


@pytest.mark.parametrize(
    ("sensors", "change"),
    [
        ({"wheels": True}, stuck_wheels(weave, 5)),
        ({"imu": IMU}, BIASED_ACCELEROMETER),
        ({"imu": IMU}, NEGATED_GYROSCOPE),
    ],
)
@pytest.mark.parametrize("delay", [0, 3])
def test_a_sensor_that_fails_in_the_dark_leaves_no_wrong_step_in_the_map(sensors, change, delay):
    frames = [black(own) if 40 <= at < 70 else own for at, own in enumerate(shots(weave, seconds=11))]
    flown = run(weave, frames, change=change, seconds=12, worker_delay=delay, **sensors)
    paths, published = flown.maps(), {own.id for own in flown.of(Keyframe)}
    assert "failed_blind" in keys(flown) and sum(map(len, paths)) > 60
    assert max(worst_m(weave, path) for path in paths) < 0.06
    assert all({own.keyframe0, own.keyframe1} <= published for own in flown.of(RelativePose))


def test_slam_leaves_the_frames_of_such_a_step_out_of_its_trajectories():
    pytest.importorskip("gtsam")
    frames = [black(own) if 40 <= at < 70 else own for at, own in enumerate(shots(weave, seconds=11))]
    with Slam("rgbd", {"wheels.enabled": True}, base_from_camera=BASE_FROM_CAMERA, matcher=wam()) as slam:
        for item in interleaved(frames, map(stuck_wheels(weave, 5), simulation(weave).wheels(12))):
            slam.sense(item) if isinstance(item, WheelSample) else slam.track(item)
        before, after = slam.trajectories()
    assert len(before) == 40 and after.stamps_ns[-1] == frames[-1].stamp_ns


def test_wheels_that_stick_just_after_darkness_keep_the_way_that_they_gave():
    frames = [black(own) if 40 <= at < 70 else own for at, own in enumerate(shots(weave, seconds=10))]
    (path,) = run(weave, frames, wheels=True, change=stuck_wheels(weave, 7.2), seconds=11).maps()
    assert len(path) == 100 and worst_m(weave, path) < 0.06


def test_a_map_that_is_saved_just_after_darkness_has_the_keyframe_from_there(tmp_path):
    pytest.importorskip("gtsam")
    frames = [black(own) if 40 <= at < 70 else own for at, own in enumerate(shots(weave, seconds=8))][:71]
    settings = {"wheels.enabled": True, "map.save": str(tmp_path / "map.wam")}
    with Slam("rgbd", settings, base_from_camera=BASE_FROM_CAMERA, matcher=wam()) as slam:
        for item in interleaved(frames, simulation(weave).wheels(8)):
            slam.sense(item) if isinstance(item, WheelSample) else slam.track(item)
    saved = [own for own in MapFile(tmp_path / "map.wam").events() if isinstance(own, Keyframe)]
    assert max(own.stamp_ns for own in saved) == frames[-1].stamp_ns


def dark_run(change):
    frames = [black(own) if 40 <= at < 70 else own for at, own in enumerate(shots(weave, seconds=8))]
    return run(weave, frames, imu=IMU, wheels=True, change=change, seconds=9)


def test_odometry_takes_no_step_when_slipping_wheels_are_found_out_in_the_dark():
    base = invert(simulation(weave).base_from_camera)
    spun = wheel_samples(lambda at: weave(at) @ base, 9, start_ns=START_NS, slips=[(5, 7, 0.25)])
    spun = {own.stamp_ns: own for own in spun}
    flown = dark_run(lambda own: spun[own.stamp_ns] if isinstance(own, WheelSample) else own)
    assert "doubt:wheels" in keys(flown)
    assert max(worst_m(weave, pair) for pair in pairwise(flown.odometry)) < 0.05


@pytest.mark.parametrize("change", [NEGATED_GYROSCOPE, BIASED_ACCELEROMETER])
def test_sigma_covers_an_imu_that_leaves_sound_wheels_in_the_dark(change):
    first, *poses = (own for own in dark_run(change).of(Odometry) if own.stamp_ns < START_NS + 7e9)
    for own in poses:
        error = worst_m(weave, [(each.stamp_ns, each.odom_from_camera) for each in (first, own)])
        assert error < 3 * np.sqrt(own.covariance[3:, 3:].trace())


def test_the_imu_carries_on_when_the_last_seen_keyframe_leaves_the_local_map(monkeypatch):
    take = Predictor.take_footing

    def elsewhere(self, footing, local_map):
        is_blind = footing.estimate and footing.estimate.anchor_ns < footing.estimate.stamp_ns
        take(self, footing, replace(local_map, keyframes=[]) if is_blind else local_map)

    monkeypatch.setattr(Predictor, "take_footing", elsewhere)
    frames = [black(own) if 40 <= at < 50 else own for at, own in enumerate(shots(wobble))]
    flown = run(wobble, frames, imu=IMU)
    assert not flown.of(Lost) and worst_m(wobble, flown.odometry) < 0.06


def test_one_camera_keeps_a_broad_match_across_darkness_though_the_imu_must_give_its_length(monkeypatch):
    monkeypatch.setattr(handover, "unit_variance", lambda _: UNKNOWN_UNIT**2)  # as if it shared no depths
    frames = shots(weave, seconds=8)
    frames[35:55] = map(black, frames[35:55])
    flown = run(weave, frames, "mono", imu=IMU, seconds=9)
    across = next(own for own in flown.of(RelativePose) if own.stamp_ns >= frames[55].stamp_ns)
    assert across.stamp0_ns < frames[35].stamp_ns and across.inliers > 0
    assert worst_m(weave, flown.odometry) < 0.12


def test_an_accelerometer_that_turns_over_in_the_dark_gives_no_pose_that_flies_off():
    frames = shots(weave, seconds=9)
    frames[40:70] = map(black, frames[40:70])
    flown = run(weave, frames, imu=IMU, seconds=10, change=from_fifth_second(acceleration=np.negative))
    blind = [own for own in flown.odometry if own[0] < frames[70].stamp_ns]
    assert flown.of(Lost) and worst_m(weave, blind) < 0.3 and "doubt:accelerometer" in keys(flown)
