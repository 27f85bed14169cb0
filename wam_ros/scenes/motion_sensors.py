"""What an IMU and wheels would measure along a path."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from wam_ros.core.motion import ImuNoise, ImuSample, WheelSample
from wam_ros.geometry import rigid
from wam_ros.scenes.paths import PoseFunction
from wam_ros.scenes.solids import Vector

NO_NOISE = ImuNoise(0.0, 0.0, 0.0, 0.0)
_GRAVITY = np.array([0.0, 0.0, -9.81])
_STEP_S = 1e-3  # of the central differences, whose errors are then near 1e-7 for ordinary motion


def instants(rate_hz: float, seconds: float | None) -> Iterator[float]:
    """From zero, and for ever without `seconds`."""
    steps = itertools.count() if seconds is None else range(round(seconds * rate_hz))
    return (step / rate_hz for step in steps)


def imu_samples(
    world_from_imu: PoseFunction,
    seconds: float | None,
    *,
    rate_hz: float = 200.0,
    start_ns: int = 0,
    noise: ImuNoise = NO_NOISE,
    gyroscope_bias: Vector = (0, 0, 0),
    accelerometer_bias: Vector = (0, 0, 0),
    seed: int = 0,
) -> Iterator[ImuSample]:
    """The world has z up. The biases are those at the start, from which they walk as `noise` says."""
    rng, bias = np.random.default_rng(seed), np.array([gyroscope_bias, accelerometer_bias], float)
    white = np.array([[noise.gyroscope], [noise.accelerometer]]) * np.sqrt(rate_hz)
    walk = np.array([[noise.gyroscope_walk], [noise.accelerometer_walk]]) / np.sqrt(rate_hz)
    for time_s in instants(rate_hz, seconds):
        before, now, after = (world_from_imu(time_s + step) for step in (-_STEP_S, 0.0, _STEP_S))
        turn = rigid.to_vector(rigid.invert(before) @ after)[:3] / (2 * _STEP_S)
        acceleration = (before - 2 * now + after)[:3, 3] / _STEP_S**2
        exact = np.array([turn, (acceleration - _GRAVITY) @ now[:3, :3]])
        yield ImuSample(start_ns + round(time_s * 1e9), *(exact + bias + white * rng.standard_normal((2, 3))))
        bias = bias + walk * rng.standard_normal((2, 3))


def wheel_samples(
    world_from_base: PoseFunction,
    seconds: float | None,
    *,
    rate_hz: float = 50.0,
    start_ns: int = 0,
    scale: float = 1.0,
    turn_scale: float = 1.0,
    noise: float = 0.0,
    slips: Sequence[tuple[float, float, float]] = (),
    seed: int = 0,
) -> Iterator[WheelSample]:
    """Dead reckoning in a plane, from the identity.

    Distances read `scale` times their length and turns `turn_scale` times. `noise` is the random error after
    a metre, in metres and in radians. A slip is (from second, to second, m/s that the wheels spin in vain).
    """
    rng, odom_from_base, previous = np.random.default_rng(seed), np.eye(4), world_from_base(0.0)
    for time_s in instants(rate_hz, seconds):
        pose = world_from_base(time_s)
        step = rigid.to_vector(rigid.invert(previous) @ pose) * (0, 0, turn_scale, scale, scale, 0)
        step[2:4] += noise * np.sqrt(np.hypot(*step[3:5])) * rng.standard_normal(2)
        step[3] += sum(speed for start, end, speed in slips if start < time_s <= end) / rate_hz
        odom_from_base, previous = odom_from_base @ rigid.from_vector(step), pose
        yield WheelSample(start_ns + round(time_s * 1e9), odom_from_base)
