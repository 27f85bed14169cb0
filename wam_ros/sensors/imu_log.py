"""An IMU's samples, as pieces of time with constant readings that say how far each can be trusted."""

import math
from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from operator import eq

import numpy as np

from wam_ros.core.motion import ImuNoise, ImuSample
from wam_ros.core.native import call
from wam_ros.sensors.sample_log import LONGEST_GAP_S, SampleLog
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
            is_unsure = (
                bool(previous)
                and any(map(eq, values, previous[-1]))
                and any(
                    value == last and least <= abs(value) >= record
                    for value, last, record in zip(values, previous[-1], records, strict=True)
                )
            )
            kept = values
            if len(previous) == 2 and math.dist(values, previous[0]) > spike < math.dist(values, previous[1]):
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
        rates, forces = (stream.around(start_ns, end_ns) for stream in self.streams)
        room, found = len(rates[0]) + 1, np.empty(2)
        columns = np.empty(room), np.empty((room, 6)), np.empty((room, 2))
        call(
            "imu_pieces", *rates, *forces, _noise_table(noise), *columns, found, room - 1, len(forces[0]),
            (end_ns - start_ns) / 1e9, _USUAL_GAP_S, _GAIN_ERROR,
        )  # fmt: skip
        count, longest_gap_s = found.tolist()
        return None if longest_gap_s > LONGEST_GAP_S else ImuPieces(*(own[: int(count)] for own in columns))


@lru_cache(maxsize=4)
def _noise_table(noise: ImuNoise) -> np.ndarray:
    usual = np.maximum((noise.gyroscope, noise.accelerometer), _LEAST_DENSITY)
    return np.column_stack([usual, _FITTED_DENSITY, _CHANGE_A_SECOND])
