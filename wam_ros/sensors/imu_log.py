"""An IMU's samples, as pieces of time with constant readings that say how far each can be trusted."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from wam_ros.core.motion import ImuNoise, ImuSample
from wam_ros.sensors.sample_log import LONGEST_GAP_S, SampleLog, interpolated
from wam_ros.sensors.vibration import Vibration

_USUAL_GAP_S = 0.02  # of the slowest common stream, an accelerometer at 50 Hz
_LONGEST_SPAN_NS = 10_000_000_000
_BEYOND_ANY_RANGE = 1e4
# Each pair is for the gyroscope and the accelerometer, in rad/s and m/s².
_CHANGE_A_SECOND = np.array([3.0, 20.0])  # of a lively robot's readings, which a gap hides
_LEAST_RANGE = 1.0, 12.0  # a reading that stays at its axis's record is saturated if it is above this
# Stated densities are measured at rest. On a robot, vibration leaves no IMU better than a consumer one.
_LEAST_DENSITY = ImuNoise().gyroscope, ImuNoise().accelerometer
# Up to about this, the window fits the noise to its residuals, which tell it better than the samples do.
_FITTED_DENSITY = 15 * np.array(_LEAST_DENSITY)
# A reading that is this far from the last two is a glitch, or a blow too short for the samples to describe.
_SPIKE = 3.0, 30.0
_SATURATED_DENSITY = 1.0, 10.0
# An axis's gain and direction are off by about this share, which acts as noise over about a second.
_GAIN_ERROR = 0.003


@dataclass(frozen=True, eq=False)
class ImuPieces:
    """In the IMU's axes."""

    seconds: np.ndarray  # (N,)
    readings: np.ndarray  # (N, 6): the angular velocity and the acceleration
    variances: np.ndarray  # (N, 2): the squares of their noise densities


class ImuLog:
    """The gyroscope and the accelerometer are two streams, since some drivers publish them apart."""

    def __init__(self) -> None:
        self.streams = SampleLog(), SampleLog()
        self._shaking = Vibration(), Vibration()
        self._records, self._previous = (
            ([0.0] * 3, [0.0] * 3),
            (deque[list[float]](maxlen=2), deque[list[float]](maxlen=2)),
        )

    def __bool__(self) -> bool:
        return all(self.streams)

    @property
    def lacking(self) -> str | None:
        """The half that is silent, if the other has long been heard."""
        counts = [len(stream) for stream in self.streams]
        return ("gyroscope", "accelerometer")[counts.index(0)] if 0 in counts and max(counts) > 100 else None

    def add(self, sample: ImuSample) -> bool:
        """False if a reading is no three numbers that an IMU could give. That reading is left out."""
        sound = True
        readings = sample.angular_velocity, sample.acceleration
        for stream, records, previous, shaking, least, spike, saturated, reading in zip(
            self.streams, self._records, self._previous, self._shaking, _LEAST_RANGE, _SPIKE,
            _SATURATED_DENSITY, readings, strict=True,
        ):  # fmt: skip
            if reading is None:
                continue
            values = np.asarray(reading, float).ravel().tolist()
            if len(values) != 3 or not math.hypot(*values) < _BEYOND_ANY_RANGE:
                sound = False
                continue
            if stream is self.streams[1] and not any(values):  # how a dead sensor reads, and no falling one
                continue
            is_unsure = bool(previous) and any(
                value == last and least <= abs(value) >= record
                for value, last, record in zip(values, previous[-1], records, strict=True)
            )
            kept = values
            if len(previous) == 2 and min(math.dist(values, last) for last in previous) > spike:
                kept, is_unsure = [sorted(axis)[1] for axis in zip(values, *previous, strict=True)], True
            previous.append(values)
            records[:] = map(max, map(abs, kept), records)
            shaking.add(sample.stamp_ns, kept)
            stream.add(sample.stamp_ns, [*kept, saturated**2 if is_unsure else shaking.variance])
        return sound

    def between(self, start_ns: int, end_ns: int, noise: ImuNoise) -> ImuPieces | None:
        """None if either stream has a long gap in that time, which is by the IMU's clock."""
        if not all(self.streams) or not 0 < end_ns - start_ns < _LONGEST_SPAN_NS:
            return None
        streams = [stream.around(start_ns, end_ns) for stream in self.streams]
        length, times = (end_ns - start_ns) / 1e9, streams[0][0]
        edges = np.concatenate([[0.0], times[(times > 0) & (times < length)], [length]])
        (rates, rate_gaps), (forces, force_gaps) = (
            interpolated(*stream, (edges[1:] + edges[:-1]) / 2) for stream in streams
        )
        gaps = np.column_stack([rate_gaps, force_gaps])
        if gaps.max() > LONGEST_GAP_S:
            return None
        # In a gap, a reading wanders from one sample to the next. That is a Brownian bridge, whence the 12.
        variances = (
            np.maximum((noise.gyroscope, noise.accelerometer), _LEAST_DENSITY) ** 2
            + np.maximum(np.column_stack([rates[:, 3], forces[:, 3]]) - _FITTED_DENSITY**2, 0)
            + _CHANGE_A_SECOND**2 * np.maximum(gaps - _USUAL_GAP_S, 0) ** 3 / 12
        )
        variances[:, 0] += _GAIN_ERROR**2 * np.square(rates[:, :3]).sum(axis=1)
        return ImuPieces(np.diff(edges), np.hstack([rates[:, :3], forces[:, :3]]), variances)
