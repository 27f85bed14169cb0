"""Settings for an IMU and for wheel odometry."""

from dataclasses import dataclass

from wam_ros.core.settings import setting


@dataclass(frozen=True)
class ImuConfig:
    enabled: bool = setting(False, "Use the topic imu. `wam run` uses a recording's IMU unless --no-imu.")
    calibration: str = setting(
        "", "Kalibr's camera-IMU file. Without it, the mount comes from input.calibration or from tf."
    )
    noise: str = setting("", "Kalibr's IMU file, with the noise densities. The defaults suit a consumer IMU.")
    odometry: bool = setting(False, "Also publish odometry at the IMU's rate, on ~/imu_odometry.")


@dataclass(frozen=True)
class WheelsConfig:
    enabled: bool = setting(
        False, "Use the topic wheel_odometry. `wam run` uses a recording's wheels unless --no-wheels."
    )
    planar: bool = setting(False, "The robot stays on one level floor: it never rises, rolls or pitches.")
