"""The front end with several cameras, in a generated room."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from drives import cover, drive, keys, run, shot, shots, true_pose, weave, worst_m
from flights import apart

from wam_ros.core.events import Keyframe, Lost, Odometry
from wam_ros.geometry.rigid import from_vector
from wam_ros.scenes.simulation import IMU, surround


@pytest.mark.parametrize("delay", [0, 1])
def test_a_rig_loses_nothing_when_its_cameras_are_covered_in_turn(delay):
    frames = [
        cover(frame, index < 3 or 30 <= index < 45, 15 <= index < 30)
        for index, frame in enumerate(shots(drive, 2))
    ]
    flown = run(drive, frames, worker_delay=delay)
    assert flown.status.segments == 1 and len(flown.odometry) == 60 and worst_m(drive, flown.odometry) < 0.015
    assert {event.frame_id for event in flown.of(Odometry)} == {frames[0].frame_id}
    (path,) = flown.maps()
    assert worst_m(drive, path) < 0.015


def test_a_rig_without_depth_keeps_its_scale_when_its_cameras_are_covered_in_turn():
    flown = run(drive, [cover(f, 25 <= k < 40, k >= 48) for k, f in enumerate(shots(drive, 2))], "mono")
    assert flown.status.segments == 1 and len(flown.odometry) == 60
    found, true = (
        np.array([pose[:3, 3] for pose in poses])
        for poses in zip(*((pose, true_pose(drive, at)) for at, pose in flown.odometry), strict=True)
    )
    scales = np.divide(*(np.linalg.norm(np.diff(each[10::7], axis=0), axis=1) for each in (found, true)))
    assert np.ptp(scales) < 0.05 * scales.mean()


def test_a_rig_without_depth_keeps_its_lever_arm_when_it_starts_on_another_camera():
    frames = [cover(frame, index < 10, False) for index, frame in enumerate(shots(drive, 2))]
    flown = run(drive, frames, "mono", wheels=True)
    (path,) = flown.maps()
    assert worst_m(drive, flown.odometry) < 0.1 and worst_m(drive, path) < 0.1  # as for one camera


def test_a_loop_joins_what_one_camera_sees_to_what_another_saw():
    def about_turn(time_s):
        return drive(time_s) if time_s < 2 else drive(time_s - 2) @ surround(2)["rear_optical_frame"]

    frames = shots(drive, 2, 2) + [shot(about_turn, index, 2) for index in range(20, 32)]
    flown = run(about_turn, [cover(frame, index == 20, index >= 20) for index, frame in enumerate(frames)])
    cameras = {keyframe.id: keyframe.frame_id for keyframe in flown.of(Keyframe)}
    assert any(cameras[loop.keyframe0] != cameras[loop.keyframe1] for loop in flown.loops)
    (path,) = flown.maps()
    assert worst_m(about_turn, path) < 0.03


def test_a_rig_returns_to_its_first_camera_when_the_leading_one_falls_silent():
    frames = [cover(frame, 5 <= index < 14, False) for index, frame in enumerate(shots(drive, 2, 2))]
    flown = run(drive, frames[:10] + [replace(frame, others=()) for frame in frames[10:]], wheels=True)
    assert not flown.of(Lost) and flown.of(Odometry)[-1].inliers and worst_m(drive, flown.odometry) < 0.03


def test_a_rig_starts_though_its_first_camera_has_no_depth():
    flown = run(drive, [replace(frame, depth_m=0 * frame.depth_m) for frame in shots(drive, 2, 1)])
    assert len(flown.odometry) == 10 and worst_m(drive, flown.odometry) < 0.01


def test_every_camera_of_a_rig_holds_the_pose_and_a_wrong_mount_is_found():
    """Driving on a floor shows a mount's tilt, and leaves its heading to the way that the robot slides."""
    frames, wrong = shots(drive, 2), from_vector(np.radians([1.5, 0, 1, 0, 0, 0]))
    stated = [
        replace(
            frame,
            others=tuple(
                replace(own, first_from_camera=own.first_from_camera @ wrong) for own in frame.others
            ),
        )
        for frame in frames
    ]
    both, alone = run(drive, stated), run(drive, [replace(frame, others=()) for frame in frames])
    spreads = [
        np.mean([np.trace(own.keyframe_covariance) for own in flown.of(Odometry)]) for flown in (both, alone)
    ]
    assert spreads[0] < 0.5 * spreads[1] and worst_m(drive, both.odometry) < 0.015
    found = both.calibration["first_from_rear_optical_frame"].value
    assert apart(found, surround(2)["rear_optical_frame"])[1] < 0.5


@pytest.mark.parametrize("frozen", [0, 1])
def test_a_frozen_camera_of_a_rig_is_named_and_the_other_carries_on(frozen):
    def hung(frame, last):
        cameras = [replace(frame, others=()), *frame.others]
        cameras[frozen] = replace([last, *last.others][frozen], stamp_ns=frame.stamp_ns, others=())
        return replace(cameras[0], others=(cameras[1],))

    frames = shots(drive, 2, 3)
    flown = run(drive, frames[:12] + [hung(frame, frames[11]) for frame in frames[12:]])
    assert f"frozen:{[frames[0], *frames[0].others][frozen].frame_id}" in keys(flown)
    assert len(flown.odometry) == 30 and worst_m(drive, flown.odometry) < 0.015


def test_a_sharp_camera_takes_over_from_a_blurred_one():
    frames = shots(weave, 2, 9)
    frames[50:80] = [replace(own, image=cv2.GaussianBlur(own.image, (0, 0), 5)) for own in frames[50:80]]
    flown = run(weave, frames, "mono", imu=IMU, wheels=True, seconds=10)
    assert all(own.inliers for own in flown.of(Odometry)[55:80]) and worst_m(weave, flown.odometry) < 0.12
    blurred = {(own.frame_id, own.stamp_ns) for own in frames[50:80]}
    assert not blurred & {(own.frame_id, own.stamp_ns) for own in flown.of(Keyframe)}


def test_a_torn_image_is_left_to_the_other_camera():
    frames = shots(drive, 2, 4)
    frames[15::7] = [replace(own, image=np.roll(own.image, 40, 1)) for own in frames[15::7]]
    flown = run(drive, frames)
    assert len(flown.odometry) == 40 and worst_m(drive, flown.odometry) < 0.015


def test_a_first_camera_that_turns_late_is_named_and_does_not_discredit_the_imu():
    frames = [replace(own, depth_m=None) for own in shots(weave, 2, 8)]
    frames[50:] = [
        replace(own, image=frames[max(at - 4, 49)].image) for at, own in enumerate(frames[50:], 50)
    ]
    flown = run(weave, frames, "mono", imu=IMU, seconds=9)
    assert (
        keys(flown) - {"frozen"} == {f"frozen:{frames[0].frame_id}"} and worst_m(weave, flown.odometry) < 0.12
    )


def test_a_rig_without_depth_follows_its_other_camera_well_enough_to_name_it_frozen():
    frames = shots(weave, 2, 7)
    frames[50:] = [
        replace(own, others=(replace(frames[49].others[0], stamp_ns=own.stamp_ns),)) for own in frames[50:]
    ]
    assert keys(run(weave, frames, "mono", imu=IMU, seconds=8)) == {"frozen:rear_optical_frame"}
