"""What an IMU and wheels give the front end, and where they sit."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class ImuSample:
    """In the IMU's own axes. At rest it reads 9.81 m/s² upwards. A half that was not measured is None."""

    stamp_ns: int
    angular_velocity: np.ndarray | None  # (3,) rad/s
    acceleration: np.ndarray | None  # (3,) m/s²


@dataclass(frozen=True, eq=False)
class WheelSample:
    stamp_ns: int
    odom_from_base: np.ndarray  # 4×4, in metres, in the wheels' own odometry frame


@dataclass(frozen=True)
class ImuNoise:
    """Continuous-time densities, as in Kalibr. The defaults suit a consumer IMU."""

    gyroscope: float = 5e-4  # rad/s/√Hz
    accelerometer: float = 5e-3  # m/s²/√Hz
    gyroscope_walk: float = 5e-5  # rad/s²/√Hz
    accelerometer_walk: float = 2e-3  # m/s³/√Hz


@dataclass(frozen=True, eq=False)
class ImuCalibration:
    imu_from_camera: np.ndarray  # 4×4, of the first camera's optical frame
    noise: ImuNoise = ImuNoise()
    time_offset_s: float = 0.0  # a first guess: an image stamped t was taken at the IMU's t + time_offset_s


@dataclass(frozen=True, eq=False)
class Mounts:
    """Samples are used only while their sensor's mount is known."""

    base_from_camera: np.ndarray | None = None  # 4×4, of the first camera's optical frame; wheels need it
    imu: ImuCalibration | None = None


MotionSample = ImuSample | WheelSample
