"""Wheel odometry between two moments, against a motion that is known in closed form."""

import numpy as np
import pytest

from wam_ros.core.motion import WheelSample
from wam_ros.geometry.rigid import make_pose
from wam_ros.sensors.wheel_log import WheelLog


def logged(stamps_s, distances_m):
    log = WheelLog()
    for stamp_s, distance_m in zip(stamps_s, distances_m, strict=True):
        log.add(WheelSample(round(stamp_s * 1e9), make_pose(np.eye(3), (distance_m, 0, 0))))
    return log


def rolled_m(log, start_s, end_s):
    return log.between(round(start_s * 1e9), round(end_s * 1e9), planar=False).first_from_second[0, 3]


@pytest.mark.parametrize("seed", range(10))
def test_a_steady_acceleration_is_exact_between_slow_samples(seed):
    rng = np.random.default_rng(seed)
    times, start = np.cumsum(rng.uniform(0.3, 0.45, 12)), rng.uniform(1.5, 2.5)
    assert rolled_m(logged(times, 0.3 * times**2), start, start + 0.2) == pytest.approx(0.12 * start + 0.012)


def test_a_stall_and_a_burst_do_not_bend_the_path():
    times = np.arange(100) / 50
    stamps = np.where((times > 1) & (times < 1.16), 1.16 + 0.005 * (times - 1.16), times)
    assert rolled_m(logged(stamps, 0.4 * times), 0.9, 1.1) == pytest.approx(0.08, abs=0.04)


def test_a_reset_of_the_origin_does_not_bend_the_path_after_it():
    times = np.arange(15) / 5
    assert rolled_m(logged(times, 0.4 * times + 10 * (times < 1.1)), 1.3, 1.5) == pytest.approx(0.08)


@pytest.mark.parametrize(("rate_hz", "jitter_s"), [(50, 0), (50, 0.005), (2, 0)])
def test_neither_jitter_nor_slow_samples_pass_for_a_jolt(rate_hz, jitter_s):
    times = np.arange(4 * rate_hz) / rate_hz
    stamps = times + np.random.default_rng(0).normal(0, jitter_s, len(times))
    assert logged(stamps, times + 0.2 * times**2).jolt(10**9, 3 * 10**9) < 2


def test_wheels_that_stick_give_a_jolt():
    times = np.arange(200) / 50
    assert logged(times, 0.4 * times.clip(0, 2)).jolt(10**9, 3 * 10**9) > 3
