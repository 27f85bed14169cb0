"""The IMU and the wheels as one source of motion: it carries a state from one frame's stamp to the next."""

from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.events import Notice
from wam_ros.core.motion import ImuNoise, ImuSample, MotionSample, Mounts
from wam_ros.estimator.preintegration import Preintegrated, preintegrate
from wam_ros.fusion.state import BIAS, DOWN, TIME_OFFSET, VELOCITY, State, propagate
from wam_ros.geometry.rigid import from_vector, invert, to_vector
from wam_ros.sensors.imu_log import ImuLog
from wam_ros.sensors.wheel_log import WheelLog, WheelMotion

_SLIP_CHI2 = 16.8  # the 99% quantile. Beside a pose that is believed, little is lost with a sound step.
# Without an IMU, the rate of turn and the acceleration are taken for white noise of these densities.
_UNKNOWN_TURN, _UNKNOWN_ACCELERATION = 0.5, 10.0


@dataclass(frozen=True, eq=False)
class Prediction:
    state: State
    without_wheels: State  # the same object where wheels played no part
    by_imu: bool
    slipping: bool = False  # the IMU contradicted the wheels

    @property
    def by_wheels(self) -> bool:
        return self.state is not self.without_wheels

    @property
    def is_measured(self) -> bool:
        return self.by_imu or self.by_wheels

    def best_for(self, pose: np.ndarray, covariance: np.ndarray) -> State:
        """The state to correct by a pose that is believed. Wheels that contradict it have slipped."""
        slipped = self.by_wheels and self.state.misfit(pose, covariance) > _SLIP_CHI2
        return self.without_wheels if slipped else self.state


class MotionSensors:
    def __init__(self, *, planar: bool = False) -> None:
        self.mounts, self.planar = Mounts(), planar
        self._imu, self._wheels = ImuLog(), WheelLog()

    @property
    def has_imu(self) -> bool:
        return self.mounts.imu is not None and bool(self._imu)

    @property
    def has_wheels(self) -> bool:
        return self.mounts.base_from_camera is not None and bool(self._wheels)

    @property
    def lever(self) -> np.ndarray:
        """The IMU's position in the camera's frame."""
        return invert(self.mounts.imu.imu_from_camera)[:3, 3] if self.mounts.imu else np.zeros(3)

    def add(self, sample: MotionSample) -> list[Notice]:
        if isinstance(sample, ImuSample):
            if not self._imu.add(sample):
                message = "an IMU reading is not three finite numbers in SI units: leaving it out"
                return [Notice("imu_sample", message, "imu")]
            half = self._imu.lacking
            return (
                [Notice("imu_half", f"the IMU's {half} is silent: going on without the IMU", "imu")]
                if half
                else []
            )
        message = "wheel odometry holds no valid pose: leaving it out"
        return [] if self._wheels.add(sample) else [Notice("wheel_sample", message, "wheels")]

    def imu_covers(self, start_ns: int, end_ns: int) -> bool:
        """The stamps are by the camera's clock."""
        offset_ns = round(self.mounts.imu.time_offset_s * 1e9) if self.mounts.imu else 0
        return self.has_imu and self._imu.covers(start_ns + offset_ns, end_ns + offset_ns)

    def imu_between(self, start_ns: int, end_ns: int, bias: np.ndarray) -> Preintegrated | None:
        """The stamps are by the IMU's clock."""
        pieces = self.mounts.imu and self._imu.between(start_ns, end_ns, self.mounts.imu)
        return preintegrate(pieces, bias) if pieces else None

    def wheels_between(self, start_ns: int, end_ns: int) -> WheelMotion | None:
        return self._wheels.between(start_ns, end_ns, planar=self.planar) if self.has_wheels else None

    def of_camera(self, wheels: WheelMotion) -> np.ndarray:
        """The camera's motion, as the wheels give it."""
        assert self.mounts.base_from_camera is not None
        return invert(self.mounts.base_from_camera) @ wheels.first_from_second @ self.mounts.base_from_camera

    def carry(self, state: State, start_ns: int, end_ns: int, *, use_imu: bool) -> Prediction:
        """From the frame that `state` describes to a later one, by their stamps."""
        imu_end_ns = end_ns + round(state.values[TIME_OFFSET] * 1e9)
        imu = self.imu_between(state.imu_stamp_ns, imu_end_ns, state.values[BIAS]) if use_imu else None
        wheels, noise = (
            self.wheels_between(start_ns, end_ns),
            self.mounts.imu.noise if self.mounts.imu else ImuNoise(),
        )
        moved = imu or self._guess(state, wheels, (end_ns - start_ns) / 1e9)
        step = propagate(
            replace(state, imu_stamp_ns=imu_end_ns - round(moved.seconds * 1e9)), moved, self.lever, noise
        )
        if wheels is None or self.mounts.base_from_camera is None:
            return Prediction(step.state, step.state, imu is not None)
        fused = step.with_wheels(wheels, self.mounts.base_from_camera)
        return Prediction(fused or step.state, step.state, imu is not None, slipping=fused is None)

    def _guess(self, state: State, wheels: WheelMotion | None, seconds: float) -> Preintegrated:
        """What an IMU would have said of the wheels' motion, or of a steady one, with next to no weight."""
        motion = self.of_camera(wheels) if wheels else from_vector(state.twist * min(seconds, 0.5))
        rotation, velocity, down = motion[:3, :3], state.values[VELOCITY], state.values[DOWN]
        travel = motion[:3, 3] + rotation @ self.lever - self.lever
        spread = np.diag([_UNKNOWN_TURN**2 * seconds, 0, 0])
        spread[1:, 1:] = (
            _UNKNOWN_ACCELERATION**2 * seconds * np.array([[1, seconds / 2], [seconds / 2, seconds**2 / 3]])
        )
        return Preintegrated(
            seconds, rotation, travel / seconds - velocity - down * seconds,
            travel - velocity * seconds - down * seconds**2 / 2,
            np.zeros((9, 6)), np.kron(spread, np.eye(3)), np.tile(to_vector(motion)[:3] / seconds, (2, 1)),
        )  # fmt: skip
