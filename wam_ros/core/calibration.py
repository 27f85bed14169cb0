"""A camera's intrinsics, as plain data. `geometry.camera` projects with them."""

import math
from dataclasses import dataclass

import numpy as np

from wam_ros.core.errors import WamError

# OpenCV's radial-tangential family takes up to 14 coefficients; ROS names only its 5 and 8.
_MOST_COEFFICIENTS = {"plumb_bob": 14, "rational_polynomial": 14, "equidistant": 4}


@dataclass(frozen=True)
class Calibration:
    """Describes the pixels as received. The top left pixel's centre is (0, 0).

    Raises WamError when the values cannot be a camera's, so an instance is always usable.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    model: str = "plumb_bob"  # a CameraInfo distortion_model
    distortion: tuple[float, ...] = ()  # in CameraInfo's order; empty for none

    def __post_init__(self) -> None:
        for name, kind in dict(width=int, height=int, fx=float, fy=float, cx=float, cy=float).items():
            object.__setattr__(self, name, kind(getattr(self, name)))
        object.__setattr__(self, "distortion", tuple(float(d) for d in self.distortion))
        if not self.model and not any(self.distortion):
            object.__setattr__(self, "model", "plumb_bob")
        self._check()

    def _check(self) -> None:
        if min(self.fx, self.fy) < 0:
            raise WamError(
                f"a focal length is negative (fx={self.fx:g}, fy={self.fy:g}): "
                "give it for x to the right and y down, without the sign"
            )
        if not all(map(math.isfinite, self.intrinsics)) or min(self.fx, self.fy) <= 0:
            raise WamError(
                f"K is zero or not finite (fx={self.fx:g}, fy={self.fy:g}, cx={self.cx:g}, cy={self.cy:g}): "
                "calibrate the camera or pass a calibration file"
            )
        if min(self.width, self.height) <= 0:
            raise WamError(f"the calibration's image size is {self.width}x{self.height}: give the real size")
        if self.model not in _MOST_COEFFICIENTS:
            known = ", ".join(_MOST_COEFFICIENTS)
            raise WamError(f"unknown distortion model {self.model!r}: calibrate with one of {known}")
        if not all(map(math.isfinite, self.distortion)):
            raise WamError(f"D is not finite ({self.distortion}): calibrate the camera again")
        most = _MOST_COEFFICIENTS[self.model]
        if any(self.distortion[most:]):
            raise WamError(f"D has {len(self.distortion)} values, but {self.model} takes at most {most}")

    @property
    def intrinsics(self) -> tuple[float, float, float, float]:
        return self.fx, self.fy, self.cx, self.cy

    @property
    def matrix(self) -> np.ndarray:
        """K, 3×3."""
        return np.array([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    def __deepcopy__(self, _: object) -> "Calibration":
        return self  # it is immutable, and every frame carries one

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height
