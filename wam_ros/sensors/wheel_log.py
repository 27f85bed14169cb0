"""Wheel odometry's samples, as the base's motion between two moments."""

import math
from dataclasses import dataclass

import numpy as np

from wam_ros.core.motion import WheelSample
from wam_ros.geometry.rigid import invert, make_pose, orthonormalised, to_vector
from wam_ros.geometry.statistics import OUTLYING, median_length
from wam_ros.sensors.sample_log import LONGEST_GAP_S, SampleLog, interpolated

# A lively robot's, in rad/s² and m/s². Beyond the samples, their motion goes on ever less surely.
_ACCELERATION = np.array([0.0, 0.0, 2.0, 1.0, 0.0, 0.0])
# A step that is far faster than the one before, or turns faster than any robot, is a reset of the origin.
_FASTEST_M_S, _JOLT_M_S, _FASTEST_RAD_S = 20.0, 3.0, 10.0
_LOOK_BACK_NS, _TWIST_S = round(LONGEST_GAP_S * 1e9), 0.1
# Errors grow as a random walk. These are the sigmas after a metre, a radian and a second.
_AFTER_A_METRE = np.array([0.03, 0.03, 0.02, 0.02, 0.02, 0.03])  # roll, pitch, yaw, x, y, z
_AFTER_A_RADIAN = np.array([0.02, 0.02, 0.03, 0.01, 0.01, 0.005])
_AFTER_A_SECOND = np.array([0.005, 0.005, 0.002, 0.002, 0.002, 0.002])
_ON_A_LEVEL_FLOOR = np.array([0.3, 0.3, 1.0, 1.0, 1.0, 0.1])


@dataclass(frozen=True, eq=False)
class WheelMotion:
    first_from_second: np.ndarray  # of the base
    variances: np.ndarray  # (6,)
    speeding: np.ndarray  # (6,): the twist at its end less that at its start, which shows a delay


class WheelLog:
    def __init__(self) -> None:
        self.stream = SampleLog()

    def __bool__(self) -> bool:
        return len(self.stream) > 0

    def add(self, sample: WheelSample) -> bool:
        """False if the sample holds no pose, and is left out."""
        pose = np.asarray(sample.odom_from_base, float)
        if pose.shape != (4, 4) or not np.isfinite(pose).all() or abs(np.linalg.det(pose[:3, :3]) - 1) > 0.01:
            return False
        self.stream.add(sample.stamp_ns, pose[:3].ravel().tolist())
        return True

    def between(self, start_ns: int, end_ns: int, *, planar: bool) -> WheelMotion | None:
        """None if the samples do not cover that time."""
        length = (end_ns - start_ns) / 1e9
        times, values = self.stream.around(start_ns - _LOOK_BACK_NS, end_ns)
        times = times - _LOOK_BACK_NS / 1e9
        if len(times) < 2 or (lead_s := max(times[0], length - times[-1], 0.0)) > LONGEST_GAP_S:
            return None
        first, last = np.searchsorted(times, [0.0, length]).clip(1, len(times) - 1)
        poses = values.reshape(-1, 3, 4)
        gaps, changes = np.diff(times), np.diff(poses, axis=0)
        steps, turns = (
            np.linalg.norm(changes[:, :, 3], axis=1),
            np.linalg.norm(changes[:, :, :3], axis=(1, 2)) / 2**0.5,
        )
        speeds, rates = np.array([steps, turns]) / np.maximum(gaps, 0.01)
        reset = (speeds > 2 * np.append(_FASTEST_M_S, speeds[:-1]) + _JOLT_M_S) | (rates > _FASTEST_RAD_S)
        gaps, steps = gaps[first - 1 : last], steps[first - 1 : last]
        if gaps.max() > LONGEST_GAP_S or reset[first - 1 : last].any():
            return None
        start, end = (_blended(times, poses, own, may_bend=not reset.any()) for own in (0.0, length))
        motion, speeding = invert(start) @ end, np.zeros(6)
        if not reset.any():  # over so long, the ticks of an encoder hardly show
            before = _blended(times, poses, -_TWIST_S), _blended(times, poses, length - _TWIST_S)
            speeding = (to_vector(invert(before[1]) @ end) - to_vector(invert(before[0]) @ start)) / _TWIST_S
        travel, turn = steps.sum() * length / gaps.sum(), np.linalg.norm(to_vector(motion)[:3])
        variances = _AFTER_A_METRE**2 * travel + _AFTER_A_RADIAN**2 * turn + _AFTER_A_SECOND**2 * length
        beyond_s = min(lead_s, length)  # the last chord's speed is that of its middle
        variances += (_ACCELERATION * beyond_s * (lead_s + (gaps.max() - beyond_s) / 2)) ** 2
        variances += (_ACCELERATION * gaps.max() ** 2 / 8) ** 2  # a chord between two samples misses the arc
        # A heading that errs on the way leaves the robot to one side.
        variances[3:] += variances[2] * travel**2 / 3
        return WheelMotion(motion, variances * _ON_A_LEVEL_FLOOR**2 if planar else variances, speeding)

    def jolt(self, start_ns: int, end_ns: int) -> float:
        """Their sharpest change of speed or turn then, in sigmas of a lively robot's and of their noise."""
        times, values = self.stream.around(start_ns - _LOOK_BACK_NS, end_ns)
        span = np.diff(times).max(initial=_TWIST_S)
        middles = times[(times >= times[0] + span) & (times <= times[-1] - span)]
        if not len(middles):
            return 0.0
        before, now, after = (interpolated(times, values, middles + own)[0] for own in (-span, 0, span))
        changes = np.linalg.norm((before - 2 * now + after).reshape(-1, 3, 4)[:, :, [0, 3]], axis=1) / span**2
        noise = OUTLYING * np.median(changes, axis=0) / median_length(1)
        return math.hypot(*changes.max(axis=0) / np.hypot(_ACCELERATION[2:4], noise))


def _blended(times: np.ndarray, poses: np.ndarray, time: float, *, may_bend: bool = True) -> np.ndarray:
    """Between samples far apart, neighbours about as far bend the chord. Nearer ones are too noisy."""
    at = min(max(int(times.searchsorted(time)) - 1, 0), len(times) - 2)
    (start, end), slope = times[at : at + 2], (poses[at + 1] - poses[at]) / (times[at + 1] - times[at])
    pose = poses[at] + (time - start) * slope
    if may_bend and end - start > _TWIST_S and start < time < end:
        sides = [
            own
            for own in (at - 1, at + 2)
            if 0 <= own < len(times) and abs(times[own] - (start + end) / 2) > end - start
        ]
        for side in sides:
            bend = ((poses[side] - poses[at]) / (times[side] - start) - slope) / (times[side] - end)
            pose = pose + (time - start) * (time - end) * bend / len(sides)
    return orthonormalised(make_pose(pose[:, :3], pose[:, 3]))
