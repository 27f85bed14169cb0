"""An IMU's samples, as pieces of time with constant readings that say how far each can be trusted."""

import math
from dataclasses import dataclass

import numpy as np

from wam_ros.core.motion import ImuCalibration, ImuNoise, ImuSample
from wam_ros.sensors.sample_log import SampleLog, interpolated

_USUAL_GAP_S = 0.02  # of the slowest common stream, an accelerometer at 50 Hz
_LONGEST_GAP_S = 0.5
_LONGEST_SPAN_NS = 10_000_000_000
_BEYOND_ANY_RANGE = 1e4
# Each pair is for the gyroscope and the accelerometer, in rad/s and m/s².
_CHANGE_A_SECOND = np.array([3.0, 20.0])  # of a lively robot's readings, which a gap hides
_LEAST_RANGE = 1.0, 12.0  # a reading that stays at its axis's record is saturated if it is above this
# Stated densities are measured at rest. On a robot, vibration leaves no IMU better than a consumer one.
_LEAST_DENSITY = ImuNoise().gyroscope, ImuNoise().accelerometer
_SATURATED_DENSITY = np.array([1.0, 10.0])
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
        times, length = streams[0][0], (end_ns - start_ns) / 1e9
        edges = np.concatenate([[0.0], times[(times > 0) & (times < length)], [length]])
        middles = (edges[1:] + edges[:-1]) / 2
        values, gaps = map(
            np.array, zip(*(interpolated(*stream, middles) for stream in streams), strict=True)
        )
        if gaps.max() > _LONGEST_GAP_S:
            return None
        readings, noise = np.hstack(values[..., :3] @ calibration.imu_from_camera[:3, :3]), calibration.noise
        variances = (
            np.maximum([noise.gyroscope, noise.accelerometer], _LEAST_DENSITY) ** 2
            + _CHANGE_A_SECOND**2 * np.maximum(gaps.T - _USUAL_GAP_S, 0) ** 3
            + _SATURATED_DENSITY**2 * (values[..., 3].T > 0)
        )
        variances[:, 0] += _GAIN_ERROR**2 * np.square(readings[:, :3]).sum(axis=1)
        return ImuPieces(np.diff(edges), readings, variances)
