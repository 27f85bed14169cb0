"""An IMU's samples, as pieces of time with constant readings that say how far each can be trusted."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from wam_ros.core.motion import ImuCalibration, ImuNoise, ImuSample
from wam_ros.sensors.sample_log import SampleLog, interpolated

_USUAL_GAP_S = 0.02  # of the slowest common stream, an accelerometer at 50 Hz
_LONGEST_GAP_S = 0.5
_LONGEST_SPAN_NS = 10_000_000_000
_BEYOND_ANY_RANGE = 1e4
# Each pair is for the gyroscope and the accelerometer, in rad/s and m/s².
_CHANGE_A_SECOND = 3.0, 20.0  # of a lively robot's readings, which a gap hides
_LEAST_RANGE = 1.0, 12.0  # a reading that stays at its axis's record is saturated if it is above this
# Stated densities are measured at rest. On a robot, vibration leaves no IMU better than a consumer one.
_LEAST_DENSITY = ImuNoise().gyroscope, ImuNoise().accelerometer
_SATURATED_DENSITY = 1.0, 10.0
# An axis's gain and direction are off by about this share, which acts as noise over about a second.
_GAIN_ERROR = 0.003


@dataclass(frozen=True, eq=False)
class ImuPieces:
    """In the camera's axes."""

    seconds: np.ndarray  # (N,)
    readings: np.ndarray  # (N, 6): the angular velocity and the acceleration
    variances: np.ndarray  # (N, 2): the squares of their noise densities


class ImuLog:
    """The gyroscope and the accelerometer are two streams, since some drivers publish them apart."""

    def __init__(self) -> None:
        self._streams = SampleLog(), SampleLog()
        self._records, self._previous = ([0.0] * 3, [0.0] * 3), ([0.0] * 3, [0.0] * 3)

    def __bool__(self) -> bool:
        return all(self._streams)

    @property
    def lacking(self) -> str | None:
        """The half that is silent, if the other has long been heard."""
        counts = [len(stream) for stream in self._streams]
        return ("gyroscope", "accelerometer")[counts.index(0)] if 0 in counts and max(counts) > 100 else None

    def add(self, sample: ImuSample) -> bool:
        """False if a reading is no three numbers that an IMU could give. That reading is left out."""
        sound = True
        readings = sample.angular_velocity, sample.acceleration
        for stream, records, previous, least, reading in zip(
            self._streams, self._records, self._previous, _LEAST_RANGE, readings, strict=True
        ):
            if reading is None:
                continue
            values = np.asarray(reading, float).ravel().tolist()
            if len(values) != 3 or not math.hypot(*values) < _BEYOND_ANY_RANGE:
                sound = False
                continue
            if stream is self._streams[1] and not any(values):  # how a dead sensor reads, and no falling one
                continue
            saturated = any(
                value == last and least <= abs(value) >= record
                for value, last, record in zip(values, previous, records, strict=True)
            )
            previous[:], records[:] = values, map(max, map(abs, values), records)
            stream.add(sample.stamp_ns, [*values, float(saturated)])
        return sound

    def covers(self, start_ns: int, end_ns: int) -> bool:
        if end_ns - start_ns > _LONGEST_SPAN_NS:
            return False
        ends = np.linspace(0, (end_ns - start_ns) / 1e9, 2 + int((end_ns - start_ns) / 1e9 / _LONGEST_GAP_S))
        return all(
            len(stream) and interpolated(*stream.around(start_ns, end_ns), ends)[1].max() <= _LONGEST_GAP_S
            for stream in self._streams
        )

    def between(self, start_ns: int, end_ns: int, calibration: ImuCalibration) -> ImuPieces | None:
        """None if either stream has a long gap in that time, which is by the IMU's clock."""
        if not all(self._streams) or end_ns <= start_ns:
            return None
        streams = [stream.around(start_ns, end_ns) for stream in self._streams]
        length = (end_ns - start_ns) / 1e9
        edges = [0.0, *(time for time in streams[0][0].tolist() if 0 < time < length), length]
        middles = np.array([(first + second) / 2 for first, second in pairwise(edges)])
        (rates, rate_gaps), (forces, force_gaps) = (interpolated(*stream, middles) for stream in streams)
        # A frame has a dozen pieces, for which Python's floats are quicker than arrays.
        gaps, noise = (rate_gaps.tolist(), force_gaps.tolist()), calibration.noise
        if max(map(max, gaps)) > _LONGEST_GAP_S:
            return None
        turning = [
            _variance(0, noise.gyroscope, gap, saturated) + _GAIN_ERROR**2 * (x * x + y * y + z * z)
            for gap, (x, y, z, saturated) in zip(gaps[0], rates.tolist(), strict=True)
        ]
        moving = [
            _variance(1, noise.accelerometer, gap, row[3])
            for gap, row in zip(gaps[1], forces.tolist(), strict=True)
        ]
        readings = np.concatenate([rates[:, :3], forces[:, :3]], axis=1).reshape(-1, 3)
        return ImuPieces(
            np.array([second - first for first, second in pairwise(edges)]),
            (readings @ calibration.imu_from_camera[:3, :3]).reshape(-1, 6),
            np.array(list(zip(turning, moving, strict=True))),
        )


def _variance(half: int, density: float, gap_s: float, saturated: float) -> float:
    """Of the gyroscope, which is half 0, or the accelerometer."""
    variance = max(density, _LEAST_DENSITY[half]) ** 2
    if gap_s > _USUAL_GAP_S:
        variance += _CHANGE_A_SECOND[half] ** 2 * (gap_s - _USUAL_GAP_S) ** 3
    return variance + _SATURATED_DENSITY[half] ** 2 if saturated > 0 else variance
