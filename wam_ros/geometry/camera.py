"""Pixels to rays and back, for pinhole, rational and fisheye lenses.

A ray is (x/z, y/z), so it ends 80° off the axis. `sensors/rim.py` makes use of what a fisheye sees beyond.
"""

import math
from functools import lru_cache

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.native import call

WIDEST_RAD = math.radians(80)
IMAGE_UP = np.array([0.0, -1.0, 0.0])  # in an optical frame

_PINHOLE, _RATIONAL, _PRISM, _FISHEYE = range(4)  # as in kernels/lens.h


def project(calibration: Calibration, rays: np.ndarray) -> np.ndarray:
    """(N, 2) rays to (N, 2) pixels as received."""
    return _through("project", calibration, rays)


def unproject(calibration: Calibration, pixels: np.ndarray) -> np.ndarray:
    """(N, 2) pixels as received to (N, 2) rays; NaN where the lens model has no ray for a pixel."""
    return _through("unproject", calibration, pixels)


def is_pinhole(calibration: Calibration) -> bool:
    # An equidistant lens with zero coefficients is still a fisheye; an empty D means no lens model at all.
    if calibration.model == "equidistant":
        return not calibration.distortion
    return not any(calibration.distortion)


def focal_px(calibration: Calibration) -> float:
    return (calibration.fx + calibration.fy) / 2


def homogeneous(rays: np.ndarray) -> np.ndarray:
    """(N, 2) rays as (N, 3) points at z = 1."""
    return np.concatenate([rays, np.ones((len(rays), 1))], axis=1)


@lru_cache(maxsize=64)
def packed(calibration: Calibration) -> np.ndarray:
    """The `Lens` of the kernels."""
    *coefficients, about_x, about_y = (calibration.distortion + (0.0,) * 14)[:14]
    model = _PRISM if any(calibration.distortion[8:]) else _RATIONAL
    model = _PINHOLE if is_pinhole(calibration) else _FISHEYE if calibration.model == "equidistant" else model
    return np.array([*calibration.intrinsics, model, *coefficients, *_tilt(about_x, about_y).ravel()])


def _tilt(about_x: float, about_y: float) -> np.ndarray:
    """The homography of a sensor that leans (Louhichi et al. 2007)."""
    (cx, sx), (cy, sy) = ((math.cos(angle), math.sin(angle)) for angle in (about_x, about_y))
    turn = np.array([[cy, sy * sx, -sy * cx], [0, cx, sx], [sy, -cy * sx, cy * cx]])
    x, y, z = turn[:, 2]
    return np.array([[z, 0, -x], [0, z, -y], [0, 0, 1]]) @ turn


def _through(kernel: str, calibration: Calibration, points: np.ndarray) -> np.ndarray:
    points = np.ascontiguousarray(points, np.float64).reshape(-1, 2)
    result = np.empty(points.shape)
    call(kernel, packed(calibration), points, result, len(points))
    return result
