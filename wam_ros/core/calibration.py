"""A camera's intrinsics, as plain data. `geometry.camera` projects with them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wam_ros.core.errors import WamError

# OpenCV's radial-tangential family takes up to 14 coefficients; ROS names only its 5 and 8.
_MOST_COEFFICIENTS = {"plumb_bob": 14, "rational_polynomial": 14, "equidistant": 4}
# Generous limits on real lenses. Focal lengths are in units of the image's longer side.
_MAX_OFF_CENTRE = 0.15
_FOCAL_RANGE = (0.1, 30.0)
_MAX_PIXEL_ASPECT = 1.25
_MAX_TANGENTIAL, _MAX_TANGENTIAL_SHARE = 0.025, 0.1

UNLESS_TRUSTED = "so there are no poses: mend the calibration, or set input.trust_calibration if it is right"


@dataclass(frozen=True)
class Calibration:
    """Describes the pixels as received. The top left pixel's centre is (0, 0).

    Raises WamError when the values cannot be computed with. `doubt` says whether they are a real camera's.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    model: str = "plumb_bob"  # a CameraInfo distortion_model
    distortion: tuple[float, ...] = ()  # in CameraInfo's order; empty for none
    cropped: bool = field(default=False, compare=False)  # cut or binned from a larger image, in any way

    def __post_init__(self) -> None:
        kinds: dict[str, Callable[[Any], Any]] = dict(
            width=int, height=int, fx=float, fy=float, cx=float, cy=float
        )
        for name, kind in (kinds | dict(distortion=lambda terms: tuple(map(float, terms)))).items():
            try:
                object.__setattr__(self, name, kind(getattr(self, name)))
            except (TypeError, ValueError, OverflowError):
                raise WamError(f"a calibration's {name} cannot be {getattr(self, name)!r}") from None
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
    def doubt(self) -> str | None:
        """What no real camera of this size has, though the values can be computed with."""
        (fx, fy, cx, cy), (width, height) = self.intrinsics, self.size
        for focal in (fx, fy):
            if not _FOCAL_RANGE[0] < focal / max(self.size) < (math.inf if self.cropped else _FOCAL_RANGE[1]):
                return f"a focal length of {focal:g} is implausible in pixels, for {width}x{height}"
        if not self.cropped and max(abs(cx / width - 0.5), abs(cy / height - 0.5)) > _MAX_OFF_CENTRE:
            return (
                f"the principal point ({cx:g}, {cy:g}) is far from the centre of {width}x{height}, "
                "as when K is for another size"
            )
        if not self.cropped and max(fx / fy, fy / fx) > _MAX_PIXEL_ASPECT:
            return f"fx={fx:g} and fy={fy:g} differ widely, which is right only for a stretched image"
        # A lens that is off its axis gives tangential terms in proportion to its radial one.
        most = max([_MAX_TANGENTIAL, *(_MAX_TANGENTIAL_SHARE * abs(k1) for k1 in self.distortion[:1])])
        if self.model != "equidistant" and any(abs(p) > most for p in self.distortion[2:4]):
            return (
                f"the tangential distortion {self.distortion[2:4]} is implausible (D must be "
                "k1, k2, p1, p2, k3, and a fisheye's four terms need distortion_model: equidistant)"
            )
        return None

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
