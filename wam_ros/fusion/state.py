"""The state that an IMU, wheels and the camera share, and its error-state Kalman filter (Solà 2017).

Velocity and gravity are kept in the camera's own axes (Huai and Huang 2022). So when the window or a loop
moves the map, only the pose moves with it, and the map needs neither metres nor a level frame.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.motion import ImuNoise
from wam_ros.core.native import call
from wam_ros.estimator.preintegration import GRAVITY, Preintegrated
from wam_ros.geometry.rigid import adjoint, from_vector, invert, make_pose, skew, to_vector
from wam_ros.geometry.similarity import rigid_part, scale_of
from wam_ros.sensors.wheel_log import WheelMotion

POSE = slice(0, 6)  # in the map and its units
LOG_UNITS = 6  # the logarithm of the map's units in a metre
VELOCITY = slice(7, 10)  # the IMU's, in m/s
DOWN = slice(10, 13)  # gravity, in m/s²
BIAS = slice(13, 19)  # the gyroscope's and the accelerometer's
TIME_OFFSET = 19  # an image stamped t was taken at the IMU's t plus this
WHEEL_GAINS = slice(20, 22)  # the logarithms of the wheels' turn and travel over the true ones
SIZE = 22

CONTRADICTS_CHI2 = 27.9  # the 99.99% quantile for six degrees of freedom

_MAP_ERROR = 0.01  # the share of a step by which the map may differ from the world, unseen in its residuals
_LEARNING, _MOST_SURPRISE, _MOST_NOISE_GAIN = 0.15, 4.0, 30.0  # as in tracking/velocity.py
_OF_POSE = np.eye(6, SIZE)
_RATE_SIGMA = 0.01  # rad/s, of one reading of a gyroscope that vibrates
_SETTLING_S = 0.3  # a pose that the state did not foresee may come of a velocity that erred for this long


@dataclass(frozen=True, eq=False)
class State:
    imu_stamp_ns: int  # the moment that it describes, by the IMU's clock
    pose: np.ndarray  # map_from_camera
    values: np.ndarray  # (SIZE,), whose POSE is zero
    covariance: np.ndarray  # SIZE square
    twist: np.ndarray  # (6,) of the camera, in rad/s and m/s
    noise_gain: float = 1.0  # what the IMU's variances are multiplied by, learnt from the camera's poses

    @property
    def units(self) -> float:
        return math.exp(self.values[LOG_UNITS])

    @property
    def up(self) -> np.ndarray:
        """A unit vector in the map."""
        return self.pose[:3, :3] @ self.values[DOWN] / -GRAVITY

    @property
    def twist_covariance(self) -> np.ndarray:
        covariance = np.zeros((6, 6))
        covariance[:3, :3] = self.covariance[BIAS, BIAS][:3, :3] + _RATE_SIGMA**2 * _OF_POSE[:3, :3]
        covariance[3:, 3:] = self.covariance[VELOCITY, VELOCITY]
        return covariance

    def moved(self, correction: np.ndarray) -> "State":
        """After the map has moved by a similarity."""
        values, stretch = self.values.copy(), np.ones(SIZE)
        values[LOG_UNITS] += math.log(scale := scale_of(correction))
        stretch[3:6] = scale
        covariance = self.covariance * np.outer(stretch, stretch)
        return replace(self, pose=rigid_part(correction @ self.pose), values=values, covariance=covariance)

    def loosened(self, part: slice, covariance: np.ndarray | float) -> "State":
        total = self.covariance.copy()
        total[part, part] += covariance
        return replace(self, covariance=total)

    def anchored(self) -> "State":
        """After a map has begun at this very pose, whatever its error was."""
        covariance = self.covariance.copy()
        covariance[POSE] = covariance[:, POSE] = 0.0
        return replace(self, covariance=covariance)

    def misfit(self, pose: np.ndarray, covariance: np.ndarray) -> float:
        """The squared Mahalanobis distance of a pose that the camera measured."""
        error = to_vector(invert(self.pose) @ pose)
        return _update(self.covariance, self._image_jacobian(), error, covariance)[2]

    def corrected(
        self, pose: np.ndarray, covariance: np.ndarray, seconds: float
    ) -> tuple["State", np.ndarray, bool]:
        """Takes in the camera's measurement, which overrules a state that it contradicts.

        Its velocity may then have erred for `seconds`. That is infinite for what may be a jump of the map.
        Also gives the best pose for the moment of the image, and whether the state was overruled.
        """
        error, jacobian = to_vector(invert(self.pose) @ pose), self._image_jacobian()
        change, total, misfit = _update(self.covariance, jacobian, error, covariance)
        if overruled := misfit > CONTRADICTS_CHI2:
            speed = error[3:] / self.units / max(seconds, _SETTLING_S)
            loose = self.loosened(POSE, np.outer(error, error)).loosened(VELOCITY, np.outer(speed, speed))
            change, total, _ = _update(loose.covariance, jacobian, error, covariance)
        gain = self.noise_gain * math.exp(_LEARNING * min(misfit / 6 - 1, _MOST_SURPRISE))
        state = replace(self._changed(change, total), noise_gain=min(max(gain, 1.0), _MOST_NOISE_GAIN))
        return state, self.pose @ from_vector(jacobian @ change), overruled

    def _image_jacobian(self) -> np.ndarray:
        """A time offset shows as the way that the camera goes meanwhile (Li and Mourikis 2014)."""
        jacobian = _OF_POSE.copy()
        jacobian[:3, TIME_OFFSET], jacobian[3:, TIME_OFFSET] = self.twist[:3], self.twist[3:] * self.units
        return jacobian

    def _changed(self, change: np.ndarray, covariance: np.ndarray) -> "State":
        values = self.values + change
        values[POSE] = 0.0
        values[DOWN] *= GRAVITY / math.hypot(*values[DOWN])
        twist = self.twist + np.concatenate([-change[BIAS][:3], change[VELOCITY]])
        return State(
            self.imu_stamp_ns,
            self.pose @ from_vector(change[POSE]),
            values,
            covariance,
            twist,
            self.noise_gain,
        )


@dataclass(frozen=True, eq=False)
class Step:
    """A state carried forward, with the camera's motion on the way, which wheels can measure."""

    state: State
    motion: np.ndarray  # before_from_after, in metres
    covariance: np.ndarray  # of the state and then the motion

    def with_wheels(self, wheels: WheelMotion, base_from_camera: np.ndarray) -> State | None:
        """None if they contradict the IMU, as when they slip."""
        expected, measured = (
            base_from_camera @ self.motion @ invert(base_from_camera),
            wheels.first_from_second,
        )
        turn_gain, travel_gain = np.exp(self.state.values[WHEEL_GAINS])
        turn = to_vector(expected)[2]
        expected = expected @ from_vector(np.array([0, 0, turn * (turn_gain - 1), 0, 0, 0]))
        expected[:3, 3] *= travel_gain
        jacobian = np.zeros((6, SIZE + 6))
        jacobian[:, SIZE:] = adjoint(base_from_camera)
        jacobian[2, WHEEL_GAINS.start] = turn
        jacobian[3:, WHEEL_GAINS.start + 1] = expected[:3, 3] @ expected[:3, :3]
        error = to_vector(invert(expected) @ measured)
        change, covariance, misfit = _update(self.covariance, jacobian, error, np.diag(wheels.variances))
        if misfit > CONTRADICTS_CHI2:
            return None
        return self.state._changed(change[:SIZE], covariance[:SIZE, :SIZE])


def propagate(state: State, imu: Preintegrated, lever: np.ndarray, noise: ImuNoise) -> Step:
    """`lever` is the IMU's position in the camera's frame."""
    seconds, back, values = imu.seconds, imu.rotation.T, state.values.copy()
    velocity, down = state.values[VELOCITY], state.values[DOWN]
    travel = lever + velocity * seconds + down * (seconds**2 / 2) + imu.position - imu.rotation @ lever
    values[VELOCITY], values[DOWN] = back @ (velocity + down * seconds + imu.velocity), back @ down
    step = make_pose(imu.rotation, travel * state.units)

    motion = to_vector(step).tolist()
    mapped = [(_MAP_ERROR * math.hypot(*part)) ** 2 for part in (motion[:3], motion[3:])]
    walked = [
        walk**2 * seconds * state.noise_gain for walk in (noise.gyroscope_walk, noise.accelerometer_walk)
    ]
    covariance = np.empty((SIZE + 6, SIZE + 6))
    call(
        "propagate_covariance", np.ascontiguousarray(state.covariance), values, step, imu.by_bias,
        imu.covariance, np.ascontiguousarray(lever), np.array(mapped + walked).repeat(3), covariance,
        seconds, state.units, state.noise_gain,
    )  # fmt: skip
    twist = np.concatenate([imu.rates[1], values[VELOCITY] + skew(lever) @ imu.rates[1]])
    stamp_ns = state.imu_stamp_ns + round(seconds * 1e9)
    after = State(stamp_ns, state.pose @ step, values, covariance[:SIZE, :SIZE], twist, state.noise_gain)
    return Step(after, make_pose(imu.rotation, travel), covariance)


def _update(
    covariance: np.ndarray, jacobian: np.ndarray, error: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Kalman's: the change of the state, its new covariance, and the error's squared Mahalanobis length."""
    covariance, out = covariance.copy(), np.empty(len(covariance) + 37)
    call("kalman_update", covariance, jacobian, error, np.ascontiguousarray(noise), out, len(covariance))
    return out[: len(covariance)], covariance, float(out[-1])
