"""Compares each sensor with the camera over a run of steps. That also gives the first values for the window:
the time offset, up and one camera's scale (Martinelli 2014)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from wam_ros.estimator.calibration_prior import GYROSCOPE_BIAS_SIGMA
from wam_ros.estimator.causes import Cause, Comparison
from wam_ros.estimator.motion_state import ACCELEROMETER_BIAS
from wam_ros.estimator.preintegration import GRAVITY, Preintegrated
from wam_ros.estimator.quadratic import numbers_of
from wam_ros.estimator.trail import Step, path_of
from wam_ros.estimator.upright import Upright
from wam_ros.geometry.assumptions import USUAL_DEPTH_M
from wam_ros.geometry.rigid import angle_deg, make_pose, to_vector

# Sigmas of a consumer IMU on a robot that shakes: the noise of a fifth of a second's mean, and a bias.
_GYROSCOPE_NOISE, _FORCE_NOISE, _FORCE_BIAS = 0.01, 0.05, 0.3
_SCALE_SIGMA = 0.5  # of its logarithm. The window converges from there, and then knows it far better.
_ROUNDING = 1e-4  # under any real sensor's noise
_BEYOND_S, _END_SAMPLES = 1.0, 8  # for so long past either end of a run, the mean of so many samples holds
_FASTEST_M_S = 100.0
_RESTS_DEG = 2.0  # a smaller turn hides in the bias
_GRAVITY_SHARES = 0.6, 1.4  # over a second, a robot's own acceleration is small beside gravity


@dataclass(frozen=True, eq=False)
class Finding:
    """Unless it is `decided`, more motion is needed, and a `fault` is only suspected."""

    fault: Cause | None = None
    subject: str = "readings"  # that have the fault
    decided: bool = False
    delay_s: float = 0.0  # the gyroscope's, beyond the time offset
    up: np.ndarray | None = None  # in the first camera's axes, at the end of the run; despite any fault
    units: float | None = None  # of the map, in a metre
    is_proven: bool = False  # the motion has shown that its axes are the stated ones

    @property
    def is_named(self) -> bool:
        return self.decided and self.fault is not None and self.fault.wiring is not None


def examine_gyroscope(run: Sequence[Step], imu_from_camera: np.ndarray, known: Finding | None) -> Finding:
    """`known` is its last fault, which stands until the motion refutes it."""
    seconds, times = _clock(run)
    turns = path_of(run)[0][:, :3, :3] @ imu_from_camera[:3, :3].T
    seen = _rotation_vectors(turns[:-1].swapaxes(1, 2) @ turns[1:]) / seconds[:, None]
    imus = [step.readings.imu for step in run if step.readings.imu]
    felt = _rotation_vectors(np.array([imu.rotation for imu in imus])) / seconds[:, None]
    # A rotation vector wraps round at half a turn, which readings in degrees soon pass.
    means = np.array([imu.pieces.seconds @ imu.pieces.readings[:, :3] for imu in imus]) / seconds[:, None]
    felt = np.where(np.linalg.norm(means, axis=1, keepdims=True) * seconds[:, None] < math.pi, felt, means)
    sigmas = np.hypot(_sigmas(run, slice(0, 3)) / seconds, _noise(imus, slice(0, 3), _GYROSCOPE_NOISE))
    comparison = Comparison(
        times,
        seen,
        felt,
        sigmas,
        np.tile(np.eye(3) * GYROSCOPE_BIAS_SIGMA, (len(run), 1, 1)),
        repeats=bool(_stuck(imus, slice(0, 3)).all()),
        later=_summing_later(imus, felt),
    )
    fault = comparison.fault(may_be_late=True)
    return Finding(fault, decided=bool(fault) or _is_cleared(comparison, known), delay_s=comparison.delay_s())


def examine_accelerometer(
    run: Sequence[Step],
    imu_from_camera: np.ndarray,
    base_from_camera: np.ndarray | None,
    units: float | None,
    known: Finding | None,
) -> Finding:
    """Second differences of the positions are the accelerations, whatever the velocity was.

    Without `units`, it is decided only once the motion shows them.
    """
    (seconds, times), (poses, mounts) = _clock(run), path_of(run)
    imus = [step.readings.imu for step in run if step.readings.imu]
    # A fast turn averages gravity out of a long step.
    force = float(np.quantile([np.linalg.norm(imu.velocity) / imu.seconds for imu in imus], 0.75)) / GRAVITY
    if not _GRAVITY_SHARES[0] < force < _GRAVITY_SHARES[1]:
        return Finding(
            Cause(np.eye(3) / max(force, 1e-9)),
            f"readings of gravity, {force * GRAVITY:.2f} m/s²,",
            decided=True,
        )

    if 0 < (stuck := _stuck(imus, slice(3, 6))).sum() < 3:
        return Finding(Cause(np.diag(1.0 - stuck)), decided=True)

    turns, spans = poses[:, :3, :3] @ imu_from_camera[:3, :3].T, np.diff(times)[:, None]
    levers = _turned(turns, (imu_from_camera @ mounts)[:, :3, 3])
    ways = _turned(turns[:-1], np.array([imu.position for imu in imus])) + np.diff(levers, axis=0)
    gained = _turned(turns[:-1], np.array([imu.velocity for imu in imus]))
    felt = (np.diff(ways / seconds[:, None], axis=0) + gained[:-1]) / spans
    seen = np.diff(np.diff(poses[:, :3, 3], axis=0) / seconds[:, None], axis=0) / spans

    back, rough = turns[1:-1].swapaxes(1, 2), units or 1 / (USUAL_DEPTH_M * run[-1].ends[1].inverse_depth)
    speed_sigmas = _sigmas(run, slice(3, 6)) / seconds / rough
    noise = _noise(imus, slice(3, 6), _FORCE_NOISE)[1:]
    sigmas = np.hypot((speed_sigmas[1:] + speed_sigmas[:-1]) / spans[:, 0], noise)
    # Gravity is any constant in the map, and the bias any small one in the IMU's axes.
    nuisance = np.concatenate([back * 100 * GRAVITY, np.tile(np.eye(3) * _FORCE_BIAS, (len(back), 1, 1))], 2)
    biases = np.array([numbers_of(step.readings.calibration)[ACCELEROMETER_BIAS] for step in run[1:]])
    rates = times[1:], _turned(back, seen / rough), _turned(back, felt) + biases  # as they were read
    comparison = Comparison(*rates, sigmas, nuisance, any_gain=units is None, repeats=bool(stuck.all()))
    upright = Upright.of(base_from_camera)

    def up_under(wiring: np.ndarray, units: float | None) -> np.ndarray:
        forces = _turned(turns[1:-1], rates[2] @ wiring.T) - seen / (units or math.inf)
        up = np.average(forces, axis=0, weights=spans[:, 0]) @ poses[-1, :3, :3]
        return up / np.linalg.norm(up)

    if fault := comparison.fault():
        if fault.wiring is not None and fault.is_miswiring and comparison.allows(fault):
            up = up_under(fault.wiring, units)
            if (
                upright.allows(up)
                and up @ upright.usual > 0
                and not upright.prefers(up_under(np.eye(3), units), up)
            ):
                return Finding(fault, decided=True, up=up)
        return Finding(fault, decided=True, up=None if base_from_camera is None else upright.usual)
    if units is None:
        # An error of one step enters two accelerations with opposite signs, so it hides no slow change.
        shares = np.diff(np.diag(speed_sigmas), axis=0) / spans
        steps = (back[:, :, None] * shares[:, None, :, None]).reshape(len(back), 3, -1)
        shared = np.concatenate([nuisance, steps], 2)
        fit = Comparison(*rates, noise, shared, any_gain=True).sound
        units = rough * fit.gain if fit.log_sigma < _SCALE_SIGMA else None
    up = up_under(np.eye(3), units)
    directions = np.array([up, upright.usual]) @ imu_from_camera[:3, :3].T
    doubt = None if upright.is_usual(up) else comparison.unrefuted(*directions)
    if doubt and not upright.allows(up):
        return Finding(doubt, "readings put the robot on its side or upside down, as if they", up=up)
    if comparison.is_suspect:
        return Finding()
    if doubt:  # a camera on its side or swapped axes, which a turn soon tells apart
        return Finding(up=up if angle_deg(poses[0, :3, :3].T @ poses[-1, :3, :3]) < _RESTS_DEG else None)
    # A simulated IMU at rest may repeat too, but then in both halves.
    is_dead = stuck.all() and not _stuck(imus, slice(0, 3)).all()
    decided = units is not None and not is_dead and _is_cleared(comparison, known)
    return Finding(decided=decided, up=up, units=units, is_proven=comparison.is_proven)


def examine_wheels(
    run: Sequence[Step], base_from_camera: np.ndarray, units: float | None, known: Finding | None
) -> Finding:
    (seconds, times), (poses, mounts) = _clock(run), path_of(run)
    wheels = [step.readings.wheels for step in run if step.readings.wheels]
    motions, variances = (
        np.array([w.first_from_second for w in wheels]),
        np.array([w.variances for w in wheels]),
    )
    turns, levers = poses[:, :3, :3] @ base_from_camera[:3, :3].T, (base_from_camera @ mounts)[:, :3, 3]
    rough = units or 1 / (USUAL_DEPTH_M * run[-1].ends[1].inverse_depth)

    if (speed := float(np.median(np.linalg.norm(motions[:, :3, 3], axis=1) / seconds))) > _FASTEST_M_S:
        return Finding(Cause(None), f"speeds of {speed:.0f} m/s, as if in other units,", decided=True)
    repeats = bool(np.abs(motions - np.eye(4)).max() < 1e-12)

    def compared(
        seen: np.ndarray, felt: np.ndarray, noise: np.ndarray, own: np.ndarray, any_gain: bool
    ) -> Comparison:
        rates = seen / seconds[:, None], felt / seconds[:, None]
        return Comparison(
            times, *rates, np.sqrt(noise**2 + own) / seconds, any_gain=any_gain, repeats=repeats
        )

    seen_turns = _rotation_vectors(turns[:-1].swapaxes(1, 2) @ turns[1:]) * (0, 0, 1)
    felt_turns = _rotation_vectors(motions[:, :3, :3]) * (0, 0, 1)
    # The camera's own travel, since its lever arm is in metres and its path may not be.
    seen_ways = _turned(turns[:-1].swapaxes(1, 2), np.diff(poses[:, :3, 3], axis=0)) / rough
    felt_ways = motions[:, :3, 3] + _turned(motions[:, :3, :3], levers[1:]) - levers[:-1]
    travel = compared(seen_ways, felt_ways, _sigmas(run, slice(3, 6)) / rough, variances[:, 3], units is None)
    comparisons = {
        "turns": compared(seen_turns, felt_turns, _sigmas(run, slice(0, 3)), variances[:, 2], False),
        "distances": travel,
    }
    for subject, comparison in comparisons.items():
        if fault := comparison.fault():
            return Finding(fault, subject, decided=True)
    if units is None and travel.sound.log_sigma < _SCALE_SIGMA:
        units = rough * travel.sound.gain
    cleared = known is None or _is_cleared(comparisons.get(known.subject, travel), known)
    return Finding(decided=cleared and units is not None, units=units)


def _summing_later(imus: list[Preintegrated], rates: np.ndarray) -> Callable[[float], np.ndarray]:
    """What gives the steps' `rates` under a delay, from the samples. A quick shake is lost in their means."""
    seconds = np.concatenate([[_BEYOND_S], *(imu.pieces.seconds for imu in imus), [_BEYOND_S]])
    readings = np.vstack([imu.pieces.readings[:, :3] for imu in imus])
    ends = (own.mean(axis=0) for own in (readings[:_END_SAMPLES], readings[-_END_SAMPLES:]))
    turns = np.vstack([np.zeros(3), seconds[:, None] * np.vstack([next(ends), readings, next(ends)])])
    times, edges = np.cumsum([-_BEYOND_S, *seconds]), np.cumsum([0.0, *(imu.seconds for imu in imus)])
    angles = turns.cumsum(axis=0).T

    def means(delay_s: float) -> np.ndarray:
        at = edges + delay_s
        at[0], at[-1] = min(at[0], 0), max(at[-1], edges[-1])  # or it would excuse a fault at either end
        return (np.diff([np.interp(at, times, own) for own in angles]) / np.diff(at)).T

    rest = rates - means(0.0)  # the bias, and what turns about several axes add to their sum
    return lambda delay_s: means(delay_s) + rest


def _is_cleared(comparison: Comparison, known: Finding | None) -> bool:
    return known is None or known.fault is None or not known.decided or comparison.refutes(known.fault)


def _stuck(imus: list[Preintegrated], half: slice) -> np.ndarray:
    """(3,): the axes that read one value. Some do so rightly in a simulation, where none has noise."""
    readings = np.vstack([imu.pieces.readings[:, half] for imu in imus[1:]])
    stuck = np.ptp(readings, axis=0) == 0
    if stuck.all() or not stuck.any():
        return stuck
    if len(readings) <= 3:  # too few to show noise
        return np.zeros(3, bool)
    first, third = (np.median(np.abs(np.diff(readings, order, axis=0)), axis=0) for order in (1, 3))
    return stuck & np.any(third > np.maximum(2 * first, _ROUNDING))  # noise is white


def _clock(run: Sequence[Step]) -> tuple[np.ndarray, np.ndarray]:
    """Each step's length, and the time of its middle."""
    seconds = np.array([step.seconds for step in run])
    return seconds, seconds.cumsum() - seconds / 2


def _sigmas(run: Sequence[Step], axes: slice) -> np.ndarray:
    """Of the camera's steps. Real errors are up to twice what a tracker claims."""
    return 2 * np.sqrt([step.covariance.diagonal()[axes].mean() for step in run])


def _noise(imus: list[Preintegrated], axes: slice, least: float) -> np.ndarray:
    """Of each step's mean reading."""
    return np.maximum(
        [2 * math.sqrt(imu.covariance.diagonal()[axes].mean()) / imu.seconds for imu in imus], least
    )


def _turned(rotations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (rotations @ vectors[:, :, None])[:, :, 0]


def _rotation_vectors(rotations: np.ndarray) -> np.ndarray:
    return np.array([to_vector(make_pose(rotation, (0, 0, 0)))[:3] for rotation in rotations])
