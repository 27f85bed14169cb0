"""The front end with an IMU and wheels, sound or faulty, in a generated room."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from drives import (
    RATE_HZ,
    drive,
    keys,
    parked,
    run,
    shot,
    shots,
    simulation,
    spin,
    stuck_wheels,
    tilt_deg,
    true_pose,
    weave,
    wobble,
    worst_m,
)
from flights import apart, configured, wam

from wam_ros.core.events import Alignment, Extrapolated, Keyframe, Odometry, Scale
from wam_ros.core.motion import ImuSample, Mounts, WheelSample
from wam_ros.estimator import motion
from wam_ros.estimator.nodes import NodeChain
from wam_ros.estimator.quadratic import pose_of
from wam_ros.frontend import step_matching
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.rigid import from_vector, invert, make_pose, to_vector
from wam_ros.io.sample_order import interleaved
from wam_ros.scenes.paths import drive_pose
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, IMU, START_NS
from wam_ros.tracking.arbiter import Arbiter
from wam_ros.tracking.steady import SteadyLandmarks
from wam_ros.tracking.tracker import Tracker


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


def test_an_imu_at_12_hz_still_gives_one_camera_its_metres():
    period_ns = 80_000_000

    def thinned(sample):
        return (
            sample
            if (sample.stamp_ns - START_NS) % period_ns == 0
            else ImuSample(sample.stamp_ns, None, None)
        )

    flown = run(wobble, shots(wobble), "mono", imu=IMU, change=thinned)
    assert flown.of(Odometry)[-1].scale == Scale.METRIC and worst_m(wobble, flown.odometry) < 0.12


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


def test_one_camera_that_starts_in_motion_keeps_its_first_step():
    flown = run(drive, shots(drive, seconds=2), "mono", wheels=True)
    (then, first), (now, second) = flown.odometry[:2]
    true_m = apart(true_pose(drive, then), true_pose(drive, now))[0]
    assert apart(first, second)[0] == pytest.approx(true_m, rel=0.2)


def test_a_planar_robot_never_leaves_its_floor():
    flown = run(drive, shots(drive, seconds=2), wheels=True, settings={"wheels.planar": True}.items())
    bases = np.array([BASE_FROM_CAMERA @ pose @ invert(BASE_FROM_CAMERA) for _, pose in flown.odometry])
    np.testing.assert_allclose(bases[:, 2], np.tile([0, 0, 1, 0], (20, 1)), atol=1e-9)
    assert worst_m(drive, flown.odometry) < 0.01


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
    stuck = stuck_wheels(spin, since_s)
    flown = run(spin, shots(spin, seconds=5), wheels=True, change=stuck)
    assert worst_m(spin, flown.odometry) < 0.03 and "hidden" not in keys(flown)


def biased(since_s, bias_m_s2):
    def change(own):
        is_hit = isinstance(own, ImuSample) and own.stamp_ns >= START_NS + since_s * 1e9
        return replace(own, acceleration=own.acceleration + bias_m_s2) if is_hit else own

    return change


@pytest.mark.parametrize("bias_m_s2", [(1.5, 0, 0), (0, -4, 0), (0, 0, -1.5)])
def test_an_accelerometer_that_fails_in_a_quick_turn_does_not_overrule_the_camera(bias_m_s2):
    """No landmark is in view for half a second there."""
    flown = run(weave, shots(weave, seconds=9), imu=IMU, change=biased(6, bias_m_s2), seconds=10)
    assert worst_m(weave, flown.odometry) < 0.03 and "hidden" not in keys(flown)


def test_the_wheels_side_with_a_camera_that_has_not_checked_itself(monkeypatch):
    monkeypatch.setattr(Tracker, "has_checked", lambda *_, **__: False)
    flown = run(
        weave, shots(weave, seconds=9), imu=IMU, wheels=True, change=biased(6, (1.5, 0, 0)), seconds=10
    )
    assert worst_m(weave, flown.odometry) < 0.03 and keys(flown) == {"doubt:accelerometer"}


def test_the_matcher_ends_a_run_away_accelerometers_hold_on_the_pose(monkeypatch):
    """Left to itself for these three seconds, it would be 18 m off."""
    monkeypatch.setattr(Tracker, "has_checked", lambda *_, **__: False)
    flown = run(weave, shots(weave, seconds=9), imu=IMU, change=biased(6, (0, -4, 0)), seconds=10)
    assert worst_m(weave, [flown.odometry[0], flown.odometry[-1]]) < 0.1


def test_a_camera_that_is_knocked_round_on_its_mount_is_not_outvoted():
    def knocked(time_s):
        return weave(time_s) @ from_vector(
            np.array([0.17, 0, 0, 0, 0, 0]) * np.clip((time_s - 3) / 0.3, 0, 1)
        )

    flown = run(weave, shots(knocked, seconds=8), imu=IMU, wheels=True, seconds=9)
    assert worst_m(knocked, [flown.odometry[0], flown.odometry[-1]]) < 0.03


def test_a_tilted_camera_whose_imu_fails_before_its_first_pose_still_begins_level():
    def tilted(time_s):
        return drive(time_s) @ from_vector(np.array([-0.6, 0, 0, 0, 0, 0]))

    def dead(own):
        is_hit = own.stamp_ns >= START_NS + 4e9
        return replace(own, angular_velocity=own.angular_velocity + 1) if is_hit else own

    flown = run(tilted, shots(tilted), "mono", imu=IMU, change=dead)
    assert tilt_deg(tilted, flown.of(Odometry)[0]) < 3


def test_stuck_wheels_are_named_and_leave_the_path_to_the_camera():
    flown = run(
        drive, shots(drive, seconds=3), wheels=True, change=lambda own: replace(own, odom_from_base=np.eye(4))
    )
    assert (
        "fault:wheels" in keys(flown) and len(flown.odometry) == 30 and worst_m(drive, flown.odometry) < 0.015
    )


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


def test_a_tilted_camera_that_is_lost_after_its_first_frame_begins_again_level():
    frames = shots(wobble, seconds=3)
    flown = run(wobble, [replace(shot(spin, 30), stamp_ns=frames[0].stamp_ns), *frames[1:]], imu=IMU)
    poses = [own for own in flown.of(Odometry) if own.segment == flown.of(Odometry)[-1].segment]
    assert flown.status.segments == 2 and max(tilt_deg(wobble, own) for own in poses) < 2


def test_the_imu_is_not_blamed_for_a_difference_between_the_matcher_and_the_tracker(monkeypatch):
    """Such as a rolling shutter makes. The window then settles it."""
    estimate_step, judge_step, believed = step_matching.estimate_step, motion.judge_step, []

    def turned(*arguments):
        estimate, tolerance_px = estimate_step(*arguments)
        pose = estimate.camera0_from_camera1 @ from_vector(np.array([0, 0, 0.005, 0, 0, 0]))
        return replace(estimate, camera0_from_camera1=pose), tolerance_px

    def judged(step, *arguments):
        forecast = judge_step(step, *arguments)
        believed.append(len(step.believed))
        return forecast

    monkeypatch.setattr(step_matching, "estimate_step", turned)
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


@pytest.mark.parametrize("path", [drive, weave])
@pytest.mark.parametrize("axes", [[[0, 0, 1], [1, 0, 0], [0, 1, 0]], [[0, 0, -1], [1, 0, 0], [0, 1, 0]]])
def test_an_accelerometer_that_puts_gravity_on_another_axis_leaves_the_path_to_the_camera(path, axes):
    def swapped(sample):
        return replace(sample, acceleration=axes @ sample.acceleration)

    flown = run(path, shots(path, seconds=8), imu=IMU, change=swapped, seconds=9)
    assert "fault:accelerometer" in keys(flown) and worst_m(path, flown.odometry) < 0.06


def portrait(time_s):
    return weave(time_s) @ from_vector(np.array([0, 0, np.pi / 2, 0, 0, 0]))


@pytest.mark.parametrize("mode", ["mono", "rgbd"])
def test_a_camera_on_its_side_is_level_from_its_first_pose(mode):
    flown = run(portrait, shots(portrait), mode, imu=IMU)
    assert not keys(flown) and max(tilt_deg(portrait, event) for event in flown.of(Odometry)) < 2


def test_wheels_at_two_hertz_give_one_camera_its_metres():
    kept = {sample.stamp_ns: sample for sample in list(simulation(weave).wheels(11))[::25]}

    def thinned(sample):
        return kept[max(stamp_ns for stamp_ns in kept if stamp_ns <= sample.stamp_ns)]

    flown = run(weave, shots(weave, seconds=10), "mono", wheels=True, change=thinned, seconds=11)
    assert not keys(flown) and worst_m(weave, flown.odometry) < 0.12


@pytest.mark.parametrize("gain", [0.5, 2.0])
def test_an_imu_checks_the_wheels_metres_before_one_cameras_odometry_begins(gain):
    def misread(own):
        if not isinstance(own, WheelSample):
            return own
        pose = own.odom_from_base
        return replace(own, odom_from_base=make_pose(pose[:3, :3], gain * pose[:3, 3]))

    flown = run(weave, shots(weave), "mono", imu=IMU, wheels=True, change=misread)
    assert "gain:wheel_travel_gain" in keys(flown) and worst_m(weave, flown.odometry) < 0.12


def creeping(time_s):
    return weave(np.logaddexp(0, 3 * (time_s - 2)) / 3)


def test_travel_that_one_camera_missed_as_it_crept_off_is_in_its_covariance_until_it_has_entered():
    first, *poses = run(creeping, shots(creeping), "mono", imu=IMU).of(Odometry)
    metric = [own for own in poses if own.scale == Scale.METRIC]
    assert metric and poses[0].scale == Scale.ROTATION_ONLY
    for own in metric:
        error = worst_m(creeping, [(each.stamp_ns, each.odom_from_camera) for each in (first, own)])
        assert error < 3 * np.sqrt(own.covariance[3:, 3:].trace())


def test_a_depth_cameras_first_pose_waits_only_a_third_of_a_second_for_the_imu():
    items = interleaved(shots(wobble)[:4], simulation(wobble).imu(1))
    with Frontend(configured(), wam()) as frontend:
        frontend.mount(Mounts(None, IMU))
        taken = [
            frontend.sense(own) if isinstance(own, ImuSample) else frontend.process(own) for own in items
        ]
    poses = [own for events in taken for own in events if isinstance(own, Odometry)]
    assert len(poses) >= 3 and tilt_deg(wobble, poses[0]) < 2


def test_wheels_that_jolt_are_overruled_even_before_any_landmark_is_steady(monkeypatch):
    monkeypatch.setattr(SteadyLandmarks, "note", lambda *_: False)  # as in a turn
    monkeypatch.setattr(Arbiter, "_leapt", lambda *_: None)  # as if a real camera's noise hid the onset

    def spinning(sample):
        extra_m = 0.8 * max((sample.stamp_ns - START_NS) / 1e9 - 3.94, 0)
        return replace(sample, odom_from_base=make_pose(np.eye(3), (extra_m, 0, 0)) @ sample.odom_from_base)

    flown = run(drive, shots(drive), "mono", wheels=True, change=spinning)
    assert "doubt:wheels" in keys(flown) and worst_m(drive, flown.odometry) < 0.12
