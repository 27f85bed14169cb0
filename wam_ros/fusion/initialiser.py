"""A first state, from the camera's latest poses and what the IMU and the wheels said meanwhile.

The turns give the gyroscope's bias and the time offset. The positions are then linear in the velocity,
gravity, the accelerometer's bias and the scale (Martinelli 2014), in motion as at rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from wam_ros.estimator.preintegration import GRAVITY, Preintegrated
from wam_ros.fusion.imu_checks import ImuFaultError, check_acceleration, check_turns
from wam_ros.fusion.motion_sensors import MotionSensors
from wam_ros.fusion.state import BIAS, DOWN, LOG_UNITS, SIZE, TIME_OFFSET, VELOCITY, WHEEL_GAINS, State
from wam_ros.geometry.rigid import make_pose, to_vector

_GYROSCOPE_BIAS, _ACCELEROMETER_BIAS, _TIME_OFFSET_S = 0.1, 0.1, 0.02  # the sigmas of a consumer IMU
_WHEEL_GAINS = 0.05, 0.02
_DEPTH_SCALE = 0.01  # what an ordinary calibration leaves
# A scale is used once its sigma is below the first share, or after that long, below the second. One camera's
# first poses err by about twice what they claim.
_SURE_SCALE, _KNOWN_SCALE, _PATIENCE_S = 0.015, 0.05, 3.0
_LEAST_TRAVEL_M = 0.1  # for wheels to give a scale
_ITERATIONS = 3
# The filter goes over the same poses again, so it gets the solution only as a place to start from.
_LOOSE_SCALE, _LOOSE_SPEED, _LOOSE_GRAVITY = 0.2, 0.5, 1.0


@dataclass(frozen=True, eq=False)
class Sighting:
    """A pose that the camera measured."""

    stamp_ns: int
    pose: np.ndarray  # map_from_camera
    covariance: np.ndarray


@dataclass(frozen=True, eq=False)
class Start:
    state: State | None  # at the first pose. None while one camera's scale is unknown.
    up: np.ndarray | None  # in the map. None without an IMU.


def initialise(
    poses: Sequence[Sighting], sensors: MotionSensors, *, metric: bool, use_imu: bool, suspect: bool = False
) -> Start | None:
    """None if the samples do not cover the poses. Raises ImuFaultError for an IMU that cannot be right.

    A `suspect` IMU must also have been seen to agree with the camera.
    """
    units = 1.0 if metric else _units_by_wheels(poses, sensors)
    values, sigmas, up = np.zeros(SIZE), np.zeros(SIZE), None
    values[DOWN], sigmas[VELOCITY] = (0.0, GRAVITY, 0.0), _LOOSE_SPEED
    first = poses[0].pose
    if use_imu:
        if (turns := _fit_turns(poses, sensors, suspect)) is None:
            return None
        values[BIAS], values[TIME_OFFSET], steps = turns
        up, units, velocity = _fit_positions(poses, steps, sensors.lever, units)
        values[VELOCITY], values[DOWN] = velocity @ first[:3, :3], -GRAVITY * up @ first[:3, :3]
        sigmas[BIAS], sigmas[TIME_OFFSET] = (
            np.repeat([_GYROSCOPE_BIAS, _ACCELEROMETER_BIAS], 3),
            _TIME_OFFSET_S,
        )
    if units is None:
        return Start(None, up)
    values[LOG_UNITS], sigmas[LOG_UNITS] = math.log(units), _DEPTH_SCALE if metric else _LOOSE_SCALE
    sigmas[WHEEL_GAINS] = _WHEEL_GAINS
    covariance, down = np.diag(sigmas**2), values[DOWN] / GRAVITY
    covariance[:6, :6] = poses[0].covariance
    covariance[DOWN, DOWN] = use_imu * _LOOSE_GRAVITY**2 * (np.eye(3) - np.outer(down, down))
    stamp_ns = poses[0].stamp_ns + round(values[TIME_OFFSET] * 1e9)
    return Start(State(stamp_ns, first, values, covariance, np.zeros(6)), up)


def _units_by_wheels(poses: Sequence[Sighting], sensors: MotionSensors) -> float | None:
    """The median over all steps, weighed by how well the camera measured each, so that a slip is outvoted."""
    ratios, weights, travel = [], [], 0.0
    for first, second in pairwise(poses):
        wheels = sensors.wheels_between(first.stamp_ns, second.stamp_ns)
        metres = math.hypot(*sensors.of_camera(wheels)[:3, 3]) if wheels else 0.0
        length = math.dist(first.pose[:3, 3], second.pose[:3, 3])
        if metres > 0 and length > 0:
            ratios.append(length / metres)
            weights.append(length**2 / (_position_variance(first) + _position_variance(second)))
            travel += metres
    if travel < _LEAST_TRAVEL_M or sum(weights) < _KNOWN_SCALE**-2:
        return None
    order = np.argsort(ratios)
    return ratios[order[np.searchsorted(np.cumsum(np.array(weights)[order]), sum(weights) / 2)]]


def _fit_turns(
    poses: Sequence[Sighting], sensors: MotionSensors, suspect: bool
) -> tuple[np.ndarray, float, list[Preintegrated]] | None:
    """The biases, the time offset, and the steps between the poses under those."""
    assert sensors.mounts.imu is not None
    guess = np.array([0.0, 0.0, 0.0, sensors.mounts.imu.time_offset_s])
    solved, prior = guess.copy(), np.diag(np.array([_GYROSCOPE_BIAS] * 3 + [_TIME_OFFSET_S]) ** -2.0)
    turns = [first.pose[:3, :3].T @ second.pose[:3, :3] for first, second in pairwise(poses)]
    spreads = np.array([np.trace(each.covariance[:3, :3]) / 3 for each in poses])
    rounds: list[list[Preintegrated]] = []
    for _ in range(_ITERATIONS):
        bias, offset_ns = np.append(solved[:3], np.zeros(3)), round(solved[3] * 1e9)
        found = [
            sensors.imu_between(a.stamp_ns + offset_ns, b.stamp_ns + offset_ns, bias)
            for a, b in pairwise(poses)
        ]
        steps = [step for step in found if step]
        if len(steps) < len(found):
            break
        rounds.append(steps)
        errors = np.array(
            [_rotation_vector(step.rotation.T @ turn) for step, turn in zip(steps, turns, strict=True)]
        )
        jacobians = np.array(
            [np.column_stack([s.by_bias[:3, :3], s.rates[1] - s.rates[0] @ s.rotation]) for s in steps]
        )
        weights = 1 / (spreads[1:] + spreads[:-1] + [np.trace(step.covariance[:3, :3]) / 3 for step in steps])
        change = np.linalg.solve(
            np.einsum("n,nij,nik->jk", weights, jacobians, jacobians) + prior,
            np.einsum("n,nij,ni->j", weights, jacobians, errors) + prior @ (guess - solved),
        )
        solved += change
    if not rounds:
        return None
    check_acceleration(rounds[0])
    agreed = check_turns(rounds[0], np.array([_rotation_vector(turn) for turn in turns]), errors, solved[:3])
    if suspect and not agreed:
        raise ImuFaultError("")
    return (bias, offset_ns / 1e9, steps) if len(rounds) == _ITERATIONS else None


def _fit_positions(
    poses: Sequence[Sighting], steps: Sequence[Preintegrated], lever: np.ndarray, units: float | None
) -> tuple[np.ndarray, float | None, np.ndarray]:
    """Up, the units in a metre if they are given or can be told, and the first velocity in m/s."""
    times = np.cumsum([0.0] + [step.seconds for step in steps])
    # What the accelerometer alone makes of the way, and its Jacobian by the bias, in the map's axes.
    ways, speed = [np.zeros((3, 4))], np.zeros((3, 4))
    for each, step in zip(poses, steps, strict=False):
        rotation = each.pose[:3, :3]
        ways.append(
            ways[-1]
            + speed * step.seconds
            + rotation @ np.column_stack([step.position, step.by_bias[6:, 3:]])
        )
        speed = speed + rotation @ np.column_stack([step.velocity, step.by_bias[3:6, 3:]])
    rough_up = up = speed[:, 0] / np.linalg.norm(speed[:, 0])

    # The unknowns are in the map's units: position, velocity, gravity, the units themselves, and the bias.
    design = np.kron(np.column_stack([times**0, times, times**2 / 2]), np.eye(3)).reshape(-1, 3, 9)
    design = np.concatenate([design, np.array(ways)], axis=2)
    design[:, :, 9] -= [each.pose[:3, :3] @ lever for each in poses]
    positions = np.array([each.pose[:3, 3] - poses[0].pose[:3, 3] for each in poses])
    earlier, later = np.minimum.outer(times, times), np.maximum.outer(times, times)
    density = sum(np.trace(step.covariance[3:6, 3:6]) for step in steps) / 3 / times[-1]
    drift = density * earlier**2 * (3 * later - earlier) / 6  # of white noise, integrated twice
    seen = np.diag([_position_variance(each) for each in poses])

    scale = units or 1.0
    for _ in range(_ITERATIONS):
        whiten = np.linalg.inv(np.linalg.cholesky(seen + scale**2 * drift))
        priors = np.zeros((5, 14))
        priors[:3, 10:13] = np.eye(3) / _ACCELEROMETER_BIAS
        priors[3, 6:10] = np.append(up, GRAVITY) / 0.01  # gravity's strength is known to 0.01 m/s²
        priors[4, [9, 13]] = np.array([1, units]) / _DEPTH_SCALE if units else 0.0
        system = np.einsum("nm,mij->nij", whiten, np.concatenate([design, positions[..., None]], axis=2))
        system = np.vstack([system.reshape(-1, 14), priors / scale])
        covariance = np.linalg.pinv(system[:, :13].T @ system[:, :13], 1e-14, hermitian=True)
        solved = covariance @ system[:, :13].T @ system[:, 13]
        if solved[9] < 1e-6:
            return rough_up, units, np.zeros(3)
        scale, up = solved[9], -solved[6:9] / np.linalg.norm(solved[6:9])
    misfit = np.square(system[:, :13] @ solved - system[:, 13]).sum() / max(len(system) - 14, 1)
    needed = _SURE_SCALE if times[-1] < _PATIENCE_S else _KNOWN_SCALE
    if not units and covariance[9, 9] * max(misfit, 1.0) > (needed * scale) ** 2:
        return rough_up, None, np.zeros(3)
    return up, units or scale, solved[3:6] / scale


def _position_variance(sighting: Sighting) -> float:
    return float(np.trace(sighting.covariance[3:, 3:])) / 3


def _rotation_vector(rotation: np.ndarray) -> np.ndarray:
    return to_vector(make_pose(rotation, np.zeros(3)))[:3]
