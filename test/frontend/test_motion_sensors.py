"""The front end with an IMU, wheels, rigs and passers-by, in a generated room."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import cv2
import numpy as np
import pytest
from flights import Run, apart, configured, wam

from wam_ros.core.events import Alignment, Extrapolated, Keyframe, Lost, Notice, Odometry, Scale
from wam_ros.core.motion import Mounts
from wam_ros.core.pictures import keyframe_depth
from wam_ros.estimator import motion
from wam_ros.estimator.nodes import NodeChain
from wam_ros.estimator.quadratic import pose_of
from wam_ros.frontend import insertion
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.rigid import from_vector, invert, make_pose, to_vector
from wam_ros.scenes import World
from wam_ros.scenes.paths import drive_pose
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, IMU, START_NS, Simulation, pinhole, surround

RATE_HZ, SECONDS, LENS = 10, 6, pinhole((320, 240))
PITCHED = from_vector(np.array([-0.3, 0, 0.1, 0, 0, 0]))


def drive(time_s):
    return drive_pose(time_s, 0.4, 20) @ BASE_FROM_CAMERA


def wobble(time_s):
    sway = np.sin(time_s * np.array([1.5, 2.1, 1.2, 2.6, 2.0, 3.1]) + np.arange(6))
    return drive(time_s) @ PITCHED @ from_vector(sway * np.repeat([0.07, 0.12], 3))


def weave(time_s):
    heading = from_vector(np.array([0, 0, 0.25 * np.sin(0.9 * time_s), 0, 0, 0]))
    return drive_pose(time_s + 0.6 * np.sin(1.3 * time_s) / 1.3, 0.4, 20) @ heading @ BASE_FROM_CAMERA


def spin(time_s):
    return drive_pose(3) @ from_vector(np.array([0, 0, 1.2 * time_s, 0, 0, 0])) @ BASE_FROM_CAMERA


def parked(_):
    return drive(0) @ PITCHED


@cache
def simulation(path, cameras=1):
    return Simulation(World.room(), path, LENS, others=surround(cameras))


@cache
def shot(path, index, cameras=1):
    return simulation(path, cameras).shot(index / RATE_HZ)[0]


def shots(path, cameras=1, seconds=SECONDS):
    return [shot(path, index, cameras) for index in range(seconds * RATE_HZ)]


def black(frame):
    return replace(frame, image=0 * frame.image, depth_m=np.nan * frame.depth_m)


def with_slab(frame, left, width):
    """A patterned board 0.7 m away, whose left edge is at that column."""
    pattern = cv2.resize(np.random.default_rng(0).integers(0, 255, (40, 200), np.uint8), None, fx=6, fy=6)
    columns = np.arange(max(left, 0), min(left + width, LENS.width))
    image, depth = frame.image.copy(), frame.depth_m.copy()
    image[:, columns], depth[:, columns] = pattern[:, columns - left, None], 0.7
    return replace(frame, image=image, depth_m=depth)


def run(
    path,
    frames,
    mode="rgbd",
    *,
    imu=None,
    wheels=False,
    settings=(),
    change=lambda sample: sample,
    since_s=0.0,
    seconds=SECONDS + 1,
    **options,
):
    samples = [*(simulation(path).imu(seconds) if imu else ())]
    samples += simulation(path).wheels(seconds, slip=wheels == "slip") if wheels else ()
    samples = [sample for sample in samples if sample.stamp_ns >= START_NS + since_s * 1e9]
    samples = sorted(map(change, samples), key=lambda sample: -sample.stamp_ns)
    with Frontend(configured(mode, settings), wam(), **options) as frontend:
        frontend.mount(Mounts(BASE_FROM_CAMERA if wheels else None, imu))
        events = []
        for frame in frames:
            while samples and samples[-1].stamp_ns <= frame.stamp_ns + 20_000_000:
                events += frontend.sense(samples.pop())
            events += frontend.process(frame)
        flown = Run(events + frontend.finish(), frontend.status())
    flown.calibration = frontend.calibration
    assert flown.status.worker_errors == 0
    return flown


def true_pose(path, stamp_ns):
    return path((stamp_ns - START_NS) / 1e9)


def worst_m(path, poses):
    """Of (stamp, pose) pairs, against the truth from the same start, with no scale or alignment."""
    start, first = true_pose(path, poses[0][0]), poses[0][1]
    return max(apart(invert(first) @ pose, invert(start) @ true_pose(path, at))[0] for at, pose in poses)


def tilt_deg(path, event):
    up = true_pose(path, event.stamp_ns)[2, :3]
    return np.degrees(
        np.arccos(up @ (event.up if isinstance(event, Alignment) else -event.odom_from_camera[1, :3]))
    )


def keys(flown):
    return {notice.key for notice in flown.of(Notice)}


def test_one_camera_and_an_imu_give_level_metres_for_every_frame_and_sample():
    flown = run(wobble, shots(wobble), "mono", imu=IMU, settings={"imu.odometry": True}.items())
    poses, fast = flown.of(Odometry), [event.odometry for event in flown.of(Extrapolated)]
    assert [event.stamp_ns for event in poses] == [frame.stamp_ns for frame in shots(wobble)]
    assert {event.scale for event in poses} == {Scale.METRIC} and worst_m(wobble, flown.odometry) < 0.12
    assert tilt_deg(wobble, poses[-1]) < 1 and tilt_deg(wobble, flown.of(Alignment)[-1]) < 1
    assert len(fast) > 600 and (np.diff([event.stamp_ns for event in fast]) > 0).all()
    assert worst_m(wobble, [(event.stamp_ns, event.odom_from_camera) for event in fast[-100:]]) < 0.02
    for event in fast[-30:]:
        step = invert(true_pose(wobble, event.stamp_ns)) @ true_pose(wobble, event.stamp_ns + 10**6)
        np.testing.assert_allclose(event.twist, to_vector(step) * 1e3, atol=0.04)
    (path,) = flown.maps()
    assert worst_m(wobble, path) < 0.06


def test_one_camera_and_an_imu_at_rest_stay_put_and_level():
    flown = run(
        parked, [replace(shot(parked, 0), stamp_ns=START_NS + k * 10**8) for k in range(30)], "mono", imu=IMU
    )
    assert len(flown.odometry) == 30 and worst_m(parked, flown.odometry) < 1e-3
    assert max(tilt_deg(parked, event) for event in flown.of(Odometry)) < 1 and not keys(flown)


def test_wheels_give_one_camera_its_metres_and_their_slip_is_named():
    flown = run(drive, shots(drive), "mono", wheels="slip")
    assert flown.of(Odometry)[-1].scale == Scale.METRIC and "doubt:wheels" in keys(flown)
    assert len(flown.odometry) == 60 and worst_m(drive, flown.odometry) < 0.1


def test_one_camera_on_wheels_does_not_seem_to_stand_before_it_has_parallax():
    flown = run(drive, shots(drive, seconds=2), "mono", wheels=True)
    assert len(flown.odometry) == 20
    for (then, before), (now, after) in pairwise(flown.odometry):
        assert apart(before, after)[0] > apart(true_pose(drive, then), true_pose(drive, now))[0] / 2


def test_a_planar_robot_never_leaves_its_floor():
    flown = run(drive, shots(drive, seconds=2), wheels=True, settings={"wheels.planar": True}.items())
    bases = np.array([BASE_FROM_CAMERA @ pose @ invert(BASE_FROM_CAMERA) for _, pose in flown.odometry])
    np.testing.assert_allclose(bases[:, 2], np.tile([0, 0, 1, 0], (20, 1)), atol=1e-9)
    assert worst_m(drive, flown.odometry) < 0.01


@pytest.mark.parametrize(
    ("path", "sensors", "dark"), [(wobble, {"imu": IMU}, 10), (drive, {"wheels": True}, 35)]
)
def test_darkness_is_crossed_in_one_segment(path, sensors, dark):
    frames = [black(frame) if 50 - dark <= index < 50 else frame for index, frame in enumerate(shots(path))]
    flown = run(path, frames, **sensors)
    assert flown.status.segments == 1 and not flown.of(Lost) and worst_m(path, flown.odometry) < 0.06
    assert keys(flown) == {"blank"}


@pytest.mark.parametrize("delay", [0, 2])
def test_a_slab_that_fills_the_view_does_not_drag_a_robot_with_wheels(delay):
    frames = [with_slab(frame, 40 * (index - 15) - 1100, 1100) for index, frame in enumerate(shots(drive))]
    flown = run(drive, frames, wheels=True, worker_delay=delay)
    assert flown.status.segments == 1 and not flown.of(Lost) and worst_m(drive, flown.odometry) < 0.05


def test_a_slab_does_not_drag_a_camera_at_rest():
    still = [replace(shot(parked, 0), stamp_ns=START_NS + k * 10**8) for k in range(50)]
    flown = run(parked, [with_slab(frame, 12 * (index - 12) - 128, 128) for index, frame in enumerate(still)])
    assert len(flown.odometry) == 50 and worst_m(parked, flown.odometry) < 0.01


def test_what_moves_or_is_masked_stays_out_of_the_map():
    mask = np.ones((24, 32), bool)
    mask[:4] = False
    frames = [
        replace(with_slab(f, 320 - 8 * index, 80), mask=mask)
        for index, f in enumerate(shots(drive, seconds=4))
    ]
    flown = run(drive, frames)
    depths = np.nan_to_num([keyframe_depth(keyframe) for keyframe in flown.of(Keyframe)])
    assert not depths[:, :40].any() and (depths > 1).mean() > 0.4
    assert (np.abs(depths - 0.7) < 0.002).mean() < 0.02 and worst_m(drive, flown.odometry) < 0.02


def test_an_imu_on_a_wrong_mount_is_named_and_changes_nothing():
    wrong = replace(
        IMU, imu_from_camera=IMU.imu_from_camera @ from_vector(np.array([0, 0, np.pi / 2, 0, 0, 0]))
    )
    flown = run(wobble, shots(wobble, seconds=3), imu=wrong)
    assert (
        "fault:gyroscope" in keys(flown)
        and len(flown.odometry) == 30
        and worst_m(wobble, flown.odometry) < 0.015
    )


def cover(frame, first, second):
    (other,) = frame.others
    return replace(black(frame) if first else frame, others=(black(other) if second else other,))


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


def test_an_imu_that_dies_or_goes_wild_leaves_the_pose_to_the_camera():
    for reading in (np.zeros(3), np.array([9.0, 0, 0])):

        def broken(sample, reading=reading):
            return replace(sample, acceleration=reading) if sample.stamp_ns > START_NS + 1.45e9 else sample

        flown = run(drive, shots(drive, seconds=4), imu=IMU, change=broken)
        assert len(flown.odometry) == 40 and worst_m(drive, flown.odometry) < 0.03


def test_half_an_imu_is_named_and_holds_nothing_back():
    flown = run(
        drive, shots(drive, seconds=1), imu=IMU, change=lambda sample: replace(sample, acceleration=None)
    )
    assert "imu_half" in keys(flown) and isinstance(flown.events[0], Odometry)


@pytest.mark.parametrize(("after", "seconds"), [(2, 1.8e9), (12, 1200)])
def test_a_clock_that_leaps_forward_stops_nothing(after, seconds):
    def leap(item):
        late = item.stamp_ns > START_NS + (after + 0.5) * 1e8
        return replace(item, stamp_ns=item.stamp_ns + int(seconds) * 10**9) if late else item

    assert len(run(drive, map(leap, shots(drive, seconds=2)), imu=IMU, change=leap).odometry) == 20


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


@pytest.mark.parametrize("first", [30, 50, 60])
def test_blur_that_changes_one_cameras_unit_is_in_its_sigma_and_spares_the_map_before_it(first):
    frames = shots(drive, seconds=11)
    for at in range(first, first + 20):
        frames[at] = replace(frames[at], image=cv2.GaussianBlur(frames[at].image, (0, 0), 5))
    flown = run(drive, frames, "mono", wheels=True, seconds=12)
    (path,), last = flown.maps(), flown.of(Odometry)[-1]
    assert worst_m(drive, flown.odometry) < 3 * np.sqrt(last.covariance[3:, 3:].trace())
    assert worst_m(drive, path[:first]) < 0.06


def test_odometry_at_the_imus_rate_is_without_the_gyroscopes_gain():
    def gained(sample):
        return replace(sample, angular_velocity=0.85 * sample.angular_velocity)

    flown = run(wobble, shots(wobble), imu=IMU, settings={"imu.odometry": True}.items(), change=gained)
    for event in [own.odometry for own in flown.of(Extrapolated)][-100:]:
        step = invert(true_pose(wobble, event.stamp_ns)) @ true_pose(wobble, event.stamp_ns + 10**6)
        np.testing.assert_allclose(event.twist[:3], to_vector(step)[:3] * 1e3, atol=0.02)


def test_wheels_that_spun_at_first_leave_one_cameras_map_its_true_size():
    def spun(sample):
        so_far = min(sample.stamp_ns - START_NS, 2 * 10**9) / 1e9
        then = invert(drive_pose(0, 0.4, 20)) @ drive_pose(so_far, 0.4, 20)
        return replace(sample, odom_from_base=make_pose(np.eye(3), then[:3, 3]) @ sample.odom_from_base)

    (path,) = run(drive, shots(drive, seconds=8), "mono", wheels=True, seconds=9, change=spun).maps()
    assert worst_m(drive, path) < 0.06


@pytest.mark.parametrize("since_s", [2.0, 2.5, 3.0, 3.5])
def test_wheels_that_stick_in_a_spin_do_not_overrule_the_cameras_new_landmarks(since_s):
    last = next(own for own in simulation(spin).wheels(5) if own.stamp_ns >= START_NS + since_s * 1e9)

    def stuck(sample):
        return sample if sample.stamp_ns < last.stamp_ns else replace(last, stamp_ns=sample.stamp_ns)

    flown = run(spin, shots(spin, seconds=5), wheels=True, change=stuck)
    assert worst_m(spin, flown.odometry) < 0.03 and "hidden" not in keys(flown)


@pytest.mark.parametrize(("first", "delay"), [(25, 0), (28, 0), (30, 2)])
def test_a_board_that_keeps_pace_for_two_keyframes_does_not_drag_one_camera_on_wheels(first, delay):
    frames = [with_slab(own, 12 * (at - first) - 150, 140) for at, own in enumerate(shots(weave, seconds=7))]
    flown = run(weave, frames, "mono", wheels=True, worker_delay=delay, seconds=8)
    assert worst_m(weave, flown.odometry) < 0.12


def test_stuck_wheels_are_named_and_leave_the_path_to_the_camera():
    flown = run(
        drive, shots(drive, seconds=3), wheels=True, change=lambda own: replace(own, odom_from_base=np.eye(4))
    )
    assert (
        "fault:wheels" in keys(flown) and len(flown.odometry) == 30 and worst_m(drive, flown.odometry) < 0.015
    )


def test_odometry_takes_no_step_when_the_camera_sees_again():
    """The wheels read 20% too much in the dark, which leaves them 0.2 m off."""

    def slipping(sample):
        gained = 0.1 * np.clip((sample.stamp_ns - START_NS) / 1e9 - 1.5, 0, 2)
        return replace(sample, odom_from_base=make_pose(np.eye(3), (gained, 0, 0)) @ sample.odom_from_base)

    frames = [black(frame) if 15 <= index < 35 else frame for index, frame in enumerate(shots(drive))]
    poses = run(drive, frames, wheels=True, change=slipping).odometry
    assert max(worst_m(drive, pair) for pair in pairwise(poses)) < 0.05 and worst_m(drive, poses[::59]) < 0.05


def test_a_ride_in_a_lift_begins_a_part_of_the_map_that_no_loop_joins():
    def rising(time_s):
        share = np.clip((time_s - 2) / 4, 0, 1)
        return make_pose(np.eye(3), (0, 0, 3 * share**3 * (10 - 15 * share + 6 * share**2))) @ parked(0)

    flown = run(rising, [replace(shot(parked, 0), stamp_ns=START_NS + k * 10**8) for k in range(60)], imu=IMU)
    assert keys(flown) == {"lift"} and len(flown.maps()) > 1 and not flown.loops


@pytest.mark.parametrize("gain", [0.5, 1.4])
def test_the_accelerometer_corrects_depths_in_a_wrong_unit(gain):
    frames = [replace(frame, depth_m=np.float32(gain) * frame.depth_m) for frame in shots(wobble)]
    flown = run(wobble, frames, imu=IMU)
    assert "gain:depth" in keys(flown) and "fault:accelerometer" not in keys(flown)
    assert flown.calibration["depth_gain"].value == pytest.approx(gain, rel=0.03)
    assert len(flown.odometry) == len(frames) and worst_m(wobble, flown.odometry[30:]) < 0.05


@pytest.mark.parametrize("lag", [0, 2, -1])
def test_a_depth_cameras_delay_is_estimated_and_made_up_for(lag):
    frames = shots(wobble)
    flown = run(wobble, [replace(frames[at], depth_m=frames[at - lag].depth_m) for at in range(2, 59)])
    assert flown.calibration["depth_time_offset_s"].value == pytest.approx(lag / RATE_HZ, abs=0.03)
    assert keys(flown) == ({"delay:depth"} if lag else set())
    assert worst_m(wobble, flown.odometry[20:]) < 0.03  # a hundredth of the way from there


def test_an_old_image_that_comes_again_is_left_to_the_wheels():
    frames = shots(drive)
    frames[30] = replace(frames[25], stamp_ns=frames[30].stamp_ns)
    flown = run(drive, frames, wheels=True)
    assert len(flown.odometry) == 60 and worst_m(drive, flown.odometry) < 0.03


def test_a_step_in_the_gain_of_depths_that_come_early_is_corrected_once():
    frames = shots(wobble)
    depths = [np.float32(1.2 if at > 30 else 1) * frames[at + 2].depth_m for at in range(58)]
    flown = run(wobble, [replace(own, depth_m=depth) for own, depth in zip(frames, depths, strict=False)])
    assert keys(flown) == {"delay:depth", "gain:depth"} and worst_m(wobble, flown.odometry[20:]) < 0.03


def test_travel_that_one_camera_takes_for_a_turn_is_in_its_covariance():
    def sidestep(time_s):
        return parked(0) @ make_pose(np.eye(3), (0.1 * time_s, 0, 0))

    poses = run(sidestep, shots(sidestep, seconds=2), "mono").of(Odometry)
    turned = [event for event in poses[1:] if event.scale == Scale.ROTATION_ONLY]
    errors = [to_vector(event.odom_from_camera)[:3] for event in turned]
    assert np.degrees(np.abs(errors).max()) > 0.3
    assert all(
        e @ np.linalg.solve(own.covariance[:3, :3], e) < 16.3 for e, own in zip(errors, turned, strict=True)
    )


def test_odometry_that_is_levelled_late_has_that_turn_in_its_covariance():
    def late(sample):
        is_early = sample.stamp_ns < START_NS + 1.5e9
        return replace(sample, acceleration=sample.acceleration / 9.81) if is_early else sample

    first, *_, last = run(wobble, shots(wobble), imu=IMU, change=late).of(Odometry)
    true = invert(true_pose(wobble, first.stamp_ns)) @ true_pose(wobble, last.stamp_ns)
    error = to_vector(invert(last.odom_from_camera) @ first.odom_from_camera @ true)[:3]
    assert np.degrees(np.linalg.norm(error)) > 3
    assert error @ np.linalg.solve(last.covariance[:3, :3], error) < 16.3


def test_the_imu_is_not_blamed_for_a_difference_between_the_matcher_and_the_tracker(monkeypatch):
    """Such as a rolling shutter makes. The window then settles it."""
    estimate_step, judge_step, believed = insertion.estimate_step, motion.judge_step, []

    def turned(*arguments):
        estimate, tolerance_px = estimate_step(*arguments)
        pose = estimate.camera0_from_camera1 @ from_vector(np.array([0, 0, 0.005, 0, 0, 0]))
        return replace(estimate, camera0_from_camera1=pose), tolerance_px

    def judged(step, *arguments):
        forecast = judge_step(step, *arguments)
        believed.append(len(step.believed))
        return forecast

    monkeypatch.setattr(insertion, "estimate_step", turned)
    monkeypatch.setattr(motion, "judge_step", judged)
    flown = run(wobble, shots(wobble), imu=IMU)
    assert len(flown.of(Keyframe)) > 4 and set(believed) == {2}


def test_a_gyroscope_that_goes_on_without_its_accelerometer_leaves_one_cameras_path_as_it_was():
    def dies(sample):
        is_dead = sample.stamp_ns >= START_NS + 4e9
        return replace(sample, acceleration=np.array([0, 0, 9.81])) if is_dead else sample

    noise = np.random.default_rng(0)
    frames = [
        replace(
            own,
            image=(own.image + noise.normal(0, 1.5, (*own.image.shape[:2], 1))).clip(0, 255).astype(np.uint8),
        )
        for own in shots(wobble)
    ]
    sound, faulty = run(wobble, frames, "mono", imu=IMU), run(wobble, frames, "mono", imu=IMU, change=dies)
    assert "fault:accelerometer" in keys(faulty)
    assert worst_m(wobble, faulty.odometry) < 2 * worst_m(wobble, sound.odometry)


@pytest.mark.parametrize("mode", ["rgbd", "mono"])
def test_odometry_is_level_from_the_start_though_the_imu_begins_after_the_camera(mode):
    flown = run(wobble, shots(wobble), mode, imu=IMU, since_s=0.4)
    poses = flown.of(Odometry)
    assert len(poses) == len(shots(wobble)) and {event.scale for event in poses} == {Scale.METRIC}
    assert max(tilt_deg(wobble, event) for event in poses) < 2.5


def test_an_imu_that_never_begins_costs_no_pose():
    flown = run(wobble, shots(wobble, seconds=2), imu=IMU, since_s=np.inf)
    assert len(flown.of(Odometry)) == 2 * RATE_HZ and worst_m(wobble, flown.odometry) < 0.02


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


def noisy(frames):
    rng = np.random.default_rng(0)
    noises = (rng.normal(0, 1.5, (*own.image.shape[:2], 1)) for own in frames)
    return [replace(own, image=(own.image + next(noises)).clip(0, 255).astype(np.uint8)) for own in frames]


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


def test_a_correction_that_has_yet_to_enter_odometry_is_in_its_sigma():
    def slipping(sample):
        gained = 0.2 * np.clip((sample.stamp_ns - START_NS) / 1e9 - 1.5, 0, 2)
        return replace(sample, odom_from_base=make_pose(np.eye(3), (gained, 0, 0)) @ sample.odom_from_base)

    frames = [black(frame) if 15 <= index < 35 else frame for index, frame in enumerate(shots(drive))]
    flown = run(drive, frames, wheels=True, change=slipping)
    for pose, event in list(zip(flown.odometry, flown.of(Odometry), strict=True))[36:]:
        assert worst_m(drive, [flown.odometry[0], pose]) < 3 * np.sqrt(event.covariance[3:, 3:].trace())


def test_without_an_accelerometer_the_windows_world_does_not_tumble(monkeypatch):
    """Nothing measures its tilt then, so a solve that changes it follows only the errors of linearising."""
    solve, turns = NodeChain.solve, []

    def watched(chain, *args, **options):
        before = pose_of(chain.nodes[chain.anchor])
        solve(chain, *args, **options)
        turns.append(apart(before, pose_of(chain.nodes[chain.anchor]))[1])

    monkeypatch.setattr(NodeChain, "solve", watched)
    run(weave, shots(weave), "mono", wheels=True)
    assert len(turns) > 5 and max(turns) < 0.1


@pytest.mark.parametrize("mode", ["mono", "rgbd"])
@pytest.mark.parametrize("is_dark", [True, False])
def test_wheels_that_stick_while_the_camera_is_blind_do_not_overrule_it_afterwards(mode, is_dark):
    last = next(own for own in simulation(weave).wheels(7) if own.stamp_ns >= START_NS + 6.2e9)

    def stuck(sample):
        return replace(last, stamp_ns=sample.stamp_ns) if sample.stamp_ns > last.stamp_ns else sample

    frames = shots(weave, seconds=10)
    frames[40:70] = map(black, frames[40:70] if is_dark else ())
    flown = run(weave, frames, mode, wheels=True, change=stuck, seconds=11)
    assert "fault:wheels" in keys(flown) and worst_m(weave, flown.odometry[-25:]) < 0.06
