"""Boards that move through the view of a camera in a generated room."""

from dataclasses import replace

import numpy as np
import pytest
from drives import drive, keys, noisy, parked, run, shot, shots, spin, true_pose, weave, with_slab, worst_m

from wam_ros.core.events import Keyframe, Lost
from wam_ros.core.pictures import keyframe_depth
from wam_ros.io.trajectories import Trajectory
from wam_ros.runner.trajectory_errors import compare
from wam_ros.scenes.simulation import IMU, START_NS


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


@pytest.mark.parametrize(("first", "delay"), [(25, 0), (28, 0), (30, 2)])
def test_a_board_that_keeps_pace_for_two_keyframes_does_not_drag_one_camera_on_wheels(first, delay):
    frames = [with_slab(own, 12 * (at - first) - 150, 140) for at, own in enumerate(shots(weave, seconds=7))]
    flown = run(weave, frames, "mono", wheels=True, worker_delay=delay, seconds=8)
    assert worst_m(weave, flown.odometry) < 0.12


@pytest.mark.parametrize(("first", "imu"), [(70, None), (77, IMU)])
def test_a_wrong_match_after_a_board_has_passed_does_not_overrule_the_other_sensors(first, imu):
    frames = noisy(shots(weave, seconds=13))
    frames[first:] = [with_slab(own, 12 * at - 150, 140) for at, own in enumerate(frames[first:])]
    flown = run(weave, frames, "mono", imu=imu, wheels=True, seconds=14)
    assert keys(flown) <= {"hidden"} and worst_m(weave, flown.odometry) < 0.12


@pytest.mark.parametrize("sensors", [{"imu": IMU}, {"wheels": True}])
def test_a_match_on_a_board_that_was_seen_to_move_does_not_overrule_one_sound_sensor(sensors):
    frames = noisy(shots(weave, seconds=8))
    frames[25:] = [with_slab(own, 12 * at - 150, 140) for at, own in enumerate(frames[25:])]
    assert worst_m(weave, run(weave, frames, "mono", seconds=9, **sensors).odometry) < 0.15


def crossed(first, speed_px, width_px):
    frames = noisy(shots(weave, seconds=10))
    frames[first:] = [
        with_slab(own, speed_px * at - width_px, width_px) for at, own in enumerate(frames[first:])
    ]
    return frames


@pytest.mark.parametrize("board", [(20, 10, 120), (30, 13, 110), (50, 7, 100), (50, 13, 110)])
def test_a_board_does_not_drag_one_camera_that_has_no_other_sensor(board):
    path = Trajectory.from_poses(run(weave, crossed(*board), "mono").odometry)
    true = Trajectory.from_poses((at, true_pose(weave, at)) for at in path.stamps_ns)
    assert len(path) == 100 and compare(path, true, "sim3").summary()["ate_rmse_m"] < 0.05


def test_a_keyframe_whose_matches_lie_mostly_on_a_board_still_maps_the_scene():
    assert worst_m(weave, run(weave, crossed(50, 10, 120), "mono", wheels=True, seconds=11).odometry) < 0.12


def test_a_board_that_passes_for_still_between_two_keyframes_does_not_overrule_the_wheels():
    assert worst_m(weave, run(weave, crossed(62, 10, 120), "mono", wheels=True, seconds=11).odometry) < 0.12


def test_what_comes_out_from_behind_a_users_mask_is_no_passer_by():
    mask = np.ones((240, 320), bool)
    mask[:, :130] = False
    flown = run(spin, [replace(own, mask=mask) for own in noisy(shots(spin, seconds=5))], "mono")
    assert len(flown.odometry) > 40


def test_a_camera_that_a_slow_board_has_drawn_away_does_not_blame_the_wheels():
    frames = noisy(shots(weave, seconds=13))
    frames[58:] = [with_slab(own, 7 * at - 110, 100) for at, own in enumerate(frames[58:])]
    flown = run(weave, frames, wheels=True, seconds=14)
    assert keys(flown) <= {"hidden"} and worst_m(weave, flown.odometry) < 0.12


def test_a_board_that_was_seen_to_move_as_it_came_into_view_stays_out_of_the_map():
    frames = noisy(shots(weave, seconds=9))
    frames[53:] = [with_slab(own, 12 * at - 150, 140) for at, own in enumerate(frames[53:])]
    flown = run(weave, frames, wheels=True, seconds=10)
    assert keys(flown) <= {"hidden"} and worst_m(weave, flown.odometry) < 0.12
