"""The window's calibration, in the terms that users know."""

import math
from collections.abc import Collection

import numpy as np

from wam_ros.core.events import Estimated, Notice
from wam_ros.estimator import motion_state as state
from wam_ros.estimator.nodes import NodeChain
from wam_ros.estimator.quadratic import numbers_of, pose_of

_USUAL_GAIN_ERROR = 0.1  # of worn tyres on a carpet
_WHEEL_GAINS = ("wheel_travel_gain", "distances", "radius"), ("wheel_turn_gain", "turns", "separation")


class MeanEstimate:
    """Of a number that wanders: its mean so far by information, with a sigma that covers its spread."""

    def __init__(self) -> None:
        self._sums = np.zeros(4)

    def including(self, latest: Estimated) -> Estimated:
        value, weight = float(latest.value), float(latest.sigma) ** -2
        self._sums += 1.0, weight, weight * value, weight * value**2
        least, _, mean, square = self._sums / self._sums[1]
        return Estimated(np.array(mean), np.sqrt(least + max(square - mean**2, 0.0)))


class CalibrationReport:
    """The latest estimate of each part, by its name in report.json. It outlasts the window's nodes."""

    def __init__(self) -> None:
        self.found: dict[str, Estimated] = {}
        self._time_offset = MeanEstimate()

    @property
    def notices(self) -> list[Notice]:
        """The window corrects the wheels' gains, but whatever else uses their odometry does not."""
        return [
            Notice(
                f"gain:{name}",
                f"the wheels' {subject} are {float(own.value):.3g} times the true ones, which is "
                f"corrected here: check their {part}",
                "wheels",
            )
            for name, subject, part in _WHEEL_GAINS
            if (own := self.found.get(name)) and abs(own.value - 1) > _USUAL_GAIN_ERROR + 2 * own.sigma
        ]

    def take(self, chain: NodeChain, admitted: Collection[str], *, metric: bool) -> None:
        self.found = self.found | _solved(chain, admitted, self._time_offset, metric=metric)

    def take_depth_gain(self, gain: float) -> None:
        """A gross one, which the tracker corrects and adds to what is reported."""
        self.found = self.found | {
            "depth_gain": Estimated(np.array(1.0), self.found["depth_gain"].sigma / gain)
        }

    def forget(self, sensor: str) -> None:
        self.found = {
            name: own for name, own in self.found.items() if ("wheel" in name) != (sensor == state.WHEELS)
        }

    def restart_clock(self) -> None:
        self._time_offset = MeanEstimate()


def _solved(
    chain: NodeChain, admitted: Collection[str], time_offset: MeanEstimate, *, metric: bool
) -> dict[str, Estimated]:
    """Of the sensors that are in use."""
    numbers = numbers_of(chain.calibration)
    sigmas = chain.calibration_prior.measured_sigmas(chain.calibration_covariance)

    def plain(part: slice | int) -> Estimated:
        return Estimated(np.array(numbers[part]), np.array(sigmas[part]))

    def gain(log_gain: np.ndarray, sigma: np.ndarray | float) -> Estimated:
        return Estimated(np.array(np.exp(log_gain)), np.array(np.exp(log_gain) * sigma))

    found: dict[str, Estimated] = {}
    if state.GYROSCOPE in admitted:
        found["imu_from_camera"] = Estimated(pose_of(chain.calibration), sigmas[:6])
        found["imu_time_offset_s"] = time_offset.including(plain(state.TIME_OFFSET))
        found["gyroscope_gain"] = gains = gain(numbers[state.RATE_GAINS], sigmas[state.RATE_GAINS])
        bias = plain(state.GYROSCOPE_BIAS)
        found["gyroscope_bias_rad_s"] = Estimated(bias.value * gains.value, bias.sigma * gains.value)
    if state.ACCELEROMETER in admitted:
        found["accelerometer_bias_m_s2"] = plain(state.ACCELEROMETER_BIAS)
        found["accelerometer_gain"] = gain(numbers[state.FORCE_GAIN], sigmas[state.FORCE_GAIN])
    if state.WHEELS in admitted:
        found["wheel_turn_gain"] = gain(numbers[state.TURN_GAIN], sigmas[state.TURN_GAIN])
        found["wheel_travel_gain"] = gain(numbers[state.TRAVEL_GAIN], sigmas[state.TRAVEL_GAIN])
        found["wheel_time_offset_s"] = plain(state.WHEEL_OFFSET)
    if metric and (state.ACCELEROMETER in admitted or state.WHEELS in admitted):
        sigma = math.sqrt(chain.covariance[state.LOG_UNITS, state.LOG_UNITS])
        found["depth_gain"] = gain(numbers_of(chain.nodes[chain.anchor])[state.LOG_UNITS], sigma)
    return found
