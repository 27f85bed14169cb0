"""Settings for reading a camera's streams, live or from a recording."""

from dataclasses import dataclass

from wam_ros.core.settings import setting

MOST_RIGHT_LAG = 5  # frames
MOST_CAMERAS = 4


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
    trust_calibration: bool = setting(
        False,
        "Give poses even if the calibration, baseline or mount looks wrong, as that of a cropped image does.",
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
        20.0, "The most that the stamps of images that belong together may differ.", (0, 1000)
    )
    right_lag: int = setting(
        0,
        "Frames by which the right images are older than their stamps; negative if the left ones are.",
        (-MOST_RIGHT_LAG, MOST_RIGHT_LAG),
    )
    rig: str = setting("", "A file that names several cameras: a Kalibr chain, or a list of their topics.")
    cameras: int = setting(
        0,
        "How many cameras or stereo pairs; 0 takes all of input.rig or of a data set, and otherwise one.",
        (0, MOST_CAMERAS),
    )
    masks: bool = setting(False, "Use the topic mask. `wam run` uses a recording's masks unless --no-masks.")
    invert_masks: bool = setting(False, "Masks are 0 where pixels are to be used, and mark what to ignore.")
