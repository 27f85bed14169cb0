"""A camera that freezes, repeats, lags or tears, beside an IMU or wheels."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np
import pytest
from drives import black, drive, keys, noisy, run, shot, shots, simulation, weave, wobble, worst_m
from flights import wam

from wam_ros import Slam
from wam_ros.core.config import Config
from wam_ros.core.events import Keyframe, Lost, Notice, Odometry
from wam_ros.core.pictures import keyframe_depth
from wam_ros.geometry.rigid import make_pose
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, IMU
from wam_ros.sensors.intake import Intake
from wam_ros.tracking.lateness import Lateness


def test_a_frozen_camera_is_named_and_the_wheels_carry_on():
    frames = shots(drive, seconds=3)
    flown = run(
        drive, frames[:12] + [replace(frames[11], stamp_ns=own.stamp_ns) for own in frames[12:]], wheels=True
    )
    assert "frozen" in keys(flown) and len(flown.odometry) == 30 and worst_m(drive, flown.odometry) < 0.05


def test_a_gyroscope_shows_that_one_camera_is_frozen_before_it_has_a_scale():
    frames = shots(drive, seconds=4)
    frames[15:] = [replace(frames[14], stamp_ns=own.stamp_ns) for own in frames[15:]]
    flown = run(drive, frames, "mono", imu=IMU)
    assert "frozen" in keys(flown) and not any("gyroscope" in key for key in keys(flown))
    assert [own.stamp_ns for own in flown.of(Lost)] == [own.stamp_ns for own in frames[15:]]


def test_a_freeze_in_flight_is_no_ride_in_a_lift():
    def climb(time_s):
        return make_pose(np.eye(3), (0, 0, 0.5 * np.sin(time_s - 3))) @ drive(time_s / 2)

    frames = shots(climb, seconds=4)
    frames[30:] = [replace(frames[29], stamp_ns=own.stamp_ns) for own in frames[30:]]
    flown = run(climb, frames, imu=IMU)
    assert keys(flown) == {"frozen"} and not flown.of(Lost) and worst_m(climb, flown.odometry) < 0.06


def test_an_old_image_that_comes_again_is_left_to_the_wheels():
    frames = shots(drive)
    frames[30] = replace(frames[25], stamp_ns=frames[30].stamp_ns)
    flown = run(drive, frames, wheels=True)
    assert len(flown.odometry) == 60 and worst_m(drive, flown.odometry) < 0.03


def test_an_imu_shows_that_a_camera_is_frozen_though_its_image_gets_new_noise():
    frames = shots(drive)
    frames[30:50] = [replace(frames[29], stamp_ns=own.stamp_ns) for own in frames[30:50]]
    flown = run(drive, noisy(frames), imu=IMU, wheels=True)
    assert keys(flown) == {"frozen"} and not flown.of(Lost) and worst_m(drive, flown.odometry) < 0.06


def test_a_robot_that_runs_into_something_stands_though_its_wheels_spin_on():
    def stopped(time_s):
        return drive(min(time_s, 2.9))

    frames = shots(drive)
    frames[30:] = [replace(frames[29], stamp_ns=own.stamp_ns) for own in frames[30:]]
    flown = run(drive, noisy(frames), wheels=True)
    assert "frozen" not in keys(flown) and worst_m(stopped, flown.odometry[::59]) < 0.03


@pytest.mark.parametrize("sensors", [{"wheels": True}, {"imu": IMU}])
def test_a_driver_that_sends_each_image_three_times_does_not_discredit_the_other_sensors(sensors):
    frames = shots(weave, seconds=8)
    frames[30:] = [replace(frames[at - at % 3], stamp_ns=frames[at].stamp_ns) for at in range(30, 80)]
    flown = run(weave, frames, seconds=9, **sensors)
    assert keys(flown) <= {"frozen", "hidden"} and worst_m(weave, flown.odometry) < 0.06


def test_a_keyframe_just_after_a_freeze_is_not_taken_for_a_passer_by():
    frames = noisy(shots(drive))
    frames[30:38] = [replace(frames[30], stamp_ns=own.stamp_ns) for own in frames[30:38]]
    keyframes = run(drive, frames, wheels=True).of(Keyframe)
    assert min(np.mean(keyframe_depth(own) > 0) for own in keyframes) > 0.9


def test_a_flash_is_no_freeze():
    frames = shots(drive)
    frames[30] = replace(frames[30], image=cv2.convertScaleAbs(frames[30].image, alpha=1.8))
    flown = run(drive, frames, imu=IMU, wheels=True)
    assert not keys(flown) and all(own.inliers for own in flown.of(Odometry)[31:])


@pytest.mark.parametrize(
    ("sensors", "hesitates_by"),
    [({"imu": IMU}, "pausing"), ({"imu": IMU, "wheels": True}, "repeating"), ({"wheels": True}, "repeating")],
)
def test_a_camera_whose_queue_fills_and_drains_is_named_and_its_poses_get_their_true_stamps(
    sensors, hesitates_by
):
    """The images are 0.4 s late for three seconds, which at this speed is over 0.1 m."""
    frames = noisy(shots(weave, seconds=9))
    late = [replace(frames[max(at - 4, 39)], stamp_ns=frames[at].stamp_ns) for at in range(40, 70)]
    flown = run(
        weave, frames[:40] + late[4 * (hesitates_by == "pausing") :] + frames[70:], seconds=10, **sensors
    )
    assert keys(flown) - {"frozen", "frozen:image"} == {"late:image"}
    assert "0.40 s" in next(own.message for own in flown.of(Notice) if own.key == "late:image")
    stamps = [own.stamp_ns for own in flown.of(Odometry)]
    assert stamps == sorted(set(stamps)) and stamps[-1] == frames[-1].stamp_ns
    assert worst_m(weave, [(own.stamp_ns, own.odom_from_camera) for own in flown.of(Odometry)]) < 0.03


def test_a_late_cameras_frames_still_get_their_poses_from_slam_and_go_into_its_exports(tmp_path):
    pytest.importorskip("gtsam")
    frames = noisy(shots(weave))
    frames[30:] = [replace(frames[max(at - 3, 29)], stamp_ns=frames[at].stamp_ns) for at in range(30, 60)]
    with Slam("rgbd", {"wheels.enabled": True}, base_from_camera=BASE_FROM_CAMERA, matcher=wam()) as slam:
        for sample in simulation(weave).wheels(7):
            slam.sense(sample)
        poses = [slam.track(frame) for frame in frames]
        slam.export(tmp_path, "colmap", frames=frames[50:])
    assert all(pose is not None for pose in poses[40:]) and len(list(tmp_path.glob("images/*"))) == 10


def test_wheels_that_slip_while_frames_are_dropped_do_not_make_the_camera_late():
    frames = shots(drive)
    frames[30:] = [replace(own, stamp_ns=own.stamp_ns + 200_000_000) for own in frames[31:]]
    assert "late:image" not in keys(run(drive, frames, wheels=True, seconds=8))


def test_wheels_that_spin_in_the_dark_do_not_make_the_camera_late():
    frames = shots(drive)
    frames[30:] = [replace(own, stamp_ns=own.stamp_ns + 500_000_000) for own in frames[30:]]
    frames[30:30] = [black(shot(drive, at)) for at in range(30, 35)]
    assert "late:image" not in keys(run(drive, frames, wheels=True, seconds=8))


@pytest.mark.parametrize(
    ("mode", "sensors", "shift_px", "in_a_row"),
    [("mono", {"wheels": True}, -70, 1), ("rgbd", {"wheels": True}, 40, 1), ("rgbd", {"imu": IMU}, 40, 2)],
)
def test_torn_images_are_left_to_the_other_sensors(mode, sensors, shift_px, in_a_row):
    frames = shots(weave, seconds=9)
    for at in (at for at in range(40, 90) if at % 8 < in_a_row):
        frames[at] = replace(frames[at], image=np.roll(frames[at].image, shift_px, axis=1))
    flown = run(weave, frames, mode, seconds=10, **sensors)
    assert flown.status.segments == 1 and worst_m(weave, flown.odometry) < 0.06
    assert keys(flown) <= {"hidden"}


def test_a_camera_whose_images_turn_late_is_named_when_the_imu_and_the_wheels_agree(monkeypatch):
    """Also where its lag cannot be measured."""
    monkeypatch.setattr(Lateness, "measure", lambda *_: False)
    frames = shots(weave, seconds=9)
    frames[40:] = [replace(frames[at - 4], stamp_ns=frames[at].stamp_ns) for at in range(40, 90)]
    assert "doubt:camera" in keys(run(weave, frames, imu=IMU, wheels=True, seconds=10))


@pytest.mark.parametrize("mode", ["mono", "rgbd"])
def test_wheels_alone_follow_a_queue_that_fills_a_frame_at_a_time(mode):
    frames = noisy(shots(weave, seconds=13))
    frames[60:] = [
        replace(frames[60 + at * 4 // 5], stamp_ns=own.stamp_ns) for at, own in enumerate(frames[60:])
    ]
    flown = run(weave, frames, mode, wheels=True, seconds=14)
    assert keys(flown) == {"late:image"} and worst_m(weave, flown.odometry) < 0.12


def pausing(time_s):
    """It stands from the fourth second to the seventh."""
    return drive(time_s - np.logaddexp(0, 5 * (time_s - 4)) / 5 + np.logaddexp(0, 5 * (time_s - 7)) / 5)


@pytest.mark.parametrize(("path", "repeats"), [(pausing, range(30, 110, 5)), (weave, range(70, 79))])
def test_a_late_camera_whose_repeats_replace_images_becomes_no_later(path, repeats):
    frames, shown = noisy(shots(path, seconds=11)), [min(at, max(at - 3, 15)) for at in range(110)]
    for at in repeats:
        shown[at] = shown[at - 1]
    frames = [replace(frames[at], stamp_ns=own.stamp_ns) for at, own in zip(shown, frames, strict=True)]
    flown = run(path, frames, wheels=True, seconds=12)
    assert keys(flown) <= {"late:image", "frozen"} and worst_m(path, flown.odometry) < 0.06


def test_a_queue_that_goes_on_filling_while_the_robot_stands_is_followed():
    frames = noisy(shots(pausing, seconds=11))
    frames[30:] = [
        replace(frames[30 + at * 4 // 5], stamp_ns=own.stamp_ns) for at, own in enumerate(frames[30:])
    ]
    flown = run(pausing, frames, wheels=True, seconds=12)
    assert keys(flown) == {"late:image"} and worst_m(pausing, flown.odometry) < 0.12


def test_a_torn_image_in_the_first_second_is_left_to_the_imu():
    frames = noisy(shots(weave, seconds=2))
    frames[9] = replace(frames[9], image=np.roll(frames[9].image, 40, 1))
    flown = run(weave, frames, imu=IMU)
    assert not keys(flown) and worst_m(weave, flown.odometry) < 0.02


def broken_off(frames, since, row, buffers=1):
    """From that frame on, the rows from `row` down stay as they were in each of the driver's buffers."""
    frames = list(frames)
    for at in range(since, len(frames)):
        image = np.vstack([frames[at].image[:row], frames[at - buffers].image[row:]])
        frames[at] = replace(frames[at], image=image)
    return frames


@pytest.mark.parametrize("buffers", [1, 4])
def test_the_rows_that_a_transfer_leaves_stale_do_not_hold_the_camera_back(buffers):
    flown = run(weave, broken_off(noisy(shots(weave)), 30, 110, buffers))
    assert keys(flown) == {"frozen:rows"} and worst_m(weave, flown.odometry) < 0.12


def test_the_still_ground_below_a_passing_train_is_not_stale():
    still, train = shot(drive, 0), shots(weave, seconds=3)
    frames = [replace(own, image=np.vstack([own.image[:110], still.image[110:]])) for own in train]
    intake = Intake(Config().with_values({"mode": "rgbd"}))
    assert "frozen:rows" not in {own.key for frame in frames for own in intake.check(frame).notices}


def brisk(time_s):
    """The image moves by more than the tracker's tolerance from one frame to the next."""
    return wobble(2 * time_s)


def test_a_lag_of_one_frame_at_30_hz_is_measured():
    frames = [frame for frame, _ in simulation(brisk).shots(30, 4)]
    late = [replace(before, stamp_ns=own.stamp_ns) for before, own in pairwise(frames[89:])]
    flown = run(brisk, frames[:90] + late, imu=IMU)
    assert "late:image" in keys(flown)
    assert flown.odometry[-1][0] == pytest.approx(frames[-2].stamp_ns, abs=10**7)
