"""Settings for reading a camera's streams, live or from a recording."""

from dataclasses import dataclass

from wam_ros.core.settings import setting


@dataclass(frozen=True)
class InputConfig:
    calibration: str = setting(
        "", "A calibration file to use instead of camera_info: ROS, Kalibr, EuRoC, OpenCV or KITTI."
    )
    right_calibration: str = setting("", "The right camera's calibration, if it has a file of its own.")
    rectified: bool = setting(
        False,
        "The images are rectified, so P describes them and K and D do not. Implied by image_rect topics.",
    )
    frame_axes: str = setting(
        "optical",
        "The axes of the frame that images name: optical (z forward, y down) or body (x forward, z up).",
        choices=("optical", "body"),
    )
    depth_registered: bool = setting(False, "Depth lines up with the image even if it names another frame.")
    depth_unit_m: float = setting(
        0.0,
        "Metres per unit of depth; 0 takes 0.001 for integers (TUM folders: 0.0002), 1 for floats.",
        (0, 1000),
    )
    max_skew_ms: float = setting(
        20.0, "The most that the stamps of an image and its depth or right image may differ.", (0, 1000)
    )
