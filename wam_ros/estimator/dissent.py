"""What it adds to a carried pose's covariance that the IMU and the wheels part while the camera is blind.

Nothing can then prove which has failed. The pose follows the IMU, and its covariance is that of the mixture.
"""

import math

import numpy as np

from wam_ros.estimator.forecast import Forecast
from wam_ros.estimator.motion_state import GYROSCOPE, LOG_UNITS, TRAVEL_GAIN, TURN_GAIN, WHEEL_OFFSET, WHEELS
from wam_ros.estimator.quadratic import numbers_of
from wam_ros.geometry.rigid import from_vector, invert, to_vector
from wam_ros.sensors.motion_sensors import MotionSensors

_IMU_AT_FAULT = 1 / 3  # the chance of that if the wheels have run smoothly. They mostly fail with a jolt.


def dissent(
    sensors: MotionSensors, forecast: Forecast, stamp_ns: int, motion: np.ndarray, mount: np.ndarray
) -> np.ndarray:
    """6×6, for the forecast `motion` from the anchor to a camera with that `mount` on the first."""
    estimate, base = forecast.estimate, sensors.mounts.base_from_camera
    numbers, is_blind = numbers_of(estimate.values[2]), estimate.anchor_ns < estimate.stamp_ns
    if base is None or not (is_blind and {GYROSCOPE, WHEELS} <= estimate.borne_out):
        return np.zeros((6, 6))
    stamps = [own + round(numbers[WHEEL_OFFSET] * 1e9) for own in (estimate.anchor_ns, stamp_ns)]
    if (wheels := sensors.wheels_between(*stamps)) is None:
        return np.zeros((6, 6))
    gains = np.exp(numbers[[TURN_GAIN, TRAVEL_GAIN]]).repeat(3)
    rolled = from_vector(to_vector(wheels.first_from_second) / gains)
    rolled = invert(base @ estimate.anchor.first_from_camera) @ rolled @ base @ mount
    rolled[:3, 3] *= math.exp(numbers_of(forecast.anchor)[LOG_UNITS])
    apart = invert(motion) @ rolled
    way = np.append(to_vector(apart)[:3], apart[:3, 3])
    return _IMU_AT_FAULT * math.exp(-(sensors.wheels.jolt(*stamps) ** 2) / 2) * np.outer(way, way)
