"""What a camera gives the front end."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wam_ros.core.calibration import Calibration


@dataclass(frozen=True, eq=False)
class DeferredImage:
    """A file's image that is decoded only if it is needed, as a right image is at keyframes alone."""

    shape: tuple[int, int]  # the height and the width
    decode: Callable[[], np.ndarray]  # may raise WamError
    content: bytes  # of the file

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        return self.decode()


@dataclass(frozen=True, eq=False)
class Frame:
    """One instant of a mono, RGB-D or stereo camera. The front end keeps the arrays: do not reuse them."""

    stamp_ns: int
    image: np.ndarray  # uint8, H×W or H×W×3 RGB
    calibration: Calibration | None  # without one there are correspondences, but no poses
    frame_id: str = "camera"  # the optical frame's name
    depth_m: np.ndarray | None = None  # float32 z, registered to the image, any size; 0, NaN or inf: unknown
    right: np.ndarray | DeferredImage | None = None  # the second camera's image, rectified or not
    right_calibration: Calibration | None = None
    left_from_right: np.ndarray | None = None  # 4×4; for a rectified pair, x is +baseline
    mask: np.ndarray | None = None  # uint8 or bool, any size: 0 where pixels are to be ignored
    others: tuple["Frame", ...] = ()  # a rig's other cameras at the same instant, each with its own frame_id
    first_from_camera: np.ndarray | None = None  # 4×4, for each of those: its pose in the first camera
