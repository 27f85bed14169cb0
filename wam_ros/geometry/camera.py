"""Pixels to rays and back, for pinhole, rational and fisheye lenses.

A ray is (x/z, y/z), so lenses are used up to 80° off the axis.
"""

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.native import call

_MAX_RAY = np.tan(np.radians(80.0))
_MAX_ERROR_PX = 0.05
_PRISM_STEPS = 8


def project(calibration: Calibration, rays: np.ndarray) -> np.ndarray:
    """(N, 2) rays to (N, 2) pixels as received."""
    distorted = _distort(calibration, np.asarray(rays, np.float64).reshape(-1, 2))
    return distorted * (calibration.fx, calibration.fy) + (calibration.cx, calibration.cy)


def unproject(calibration: Calibration, pixels: np.ndarray) -> np.ndarray:
    """(N, 2) pixels as received to (N, 2) rays; NaN where the lens model has no ray for a pixel."""
    pixels = np.asarray(pixels, np.float64).reshape(-1, 2)
    target = (pixels - (calibration.cx, calibration.cy)) / (calibration.fx, calibration.fy)
    if not len(pixels) or is_pinhole(calibration):
        return target
    with np.errstate(all="ignore"):
        rays = _undistort(calibration, target, _MAX_ERROR_PX / calibration.fx)
        rays[np.einsum("ni,ni->n", rays, rays) > _MAX_RAY**2] = np.nan
    return rays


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


def _coefficients(calibration: Calibration, count: int) -> np.ndarray:
    return np.array((calibration.distortion + (0.0,) * count)[:count])


def _distort(calibration: Calibration, rays: np.ndarray) -> np.ndarray:
    if not len(rays) or is_pinhole(calibration):
        return rays
    if calibration.model == "equidistant":
        return cv2.fisheye.distortPoints(rays[None], np.eye(3), _coefficients(calibration, 4)).reshape(-1, 2)
    coefficients = _coefficients(calibration, 14)
    if _has_prism_or_tilt(calibration):
        zero = np.zeros(3)
        return cv2.projectPoints(homogeneous(rays), zero, zero, np.eye(3), coefficients)[0].reshape(-1, 2)
    # cv2.projectPoints always computes Jacobians too, which costs many times this.
    distorted = np.empty((len(rays), 2))
    call("distort", coefficients, np.ascontiguousarray(rays), distorted, len(rays))
    return distorted


def _has_prism_or_tilt(calibration: Calibration) -> bool:
    return any(calibration.distortion[8:])


def _undistort(calibration: Calibration, target: np.ndarray, tolerance: float) -> np.ndarray:
    if calibration.model == "equidistant":
        rays = cv2.fisheye.undistortPoints(target[None], np.eye(3), _coefficients(calibration, 4))[0]
    else:
        # OpenCV's five fixed-point steps leave pixels of error in the corners of a wide lens.
        rays, coefficients = np.empty((len(target), 2)), _coefficients(calibration, 8)
        call("undistort", coefficients, np.ascontiguousarray(target), rays, len(rays), tolerance)
        if not _has_prism_or_tilt(calibration):
            return rays
        aim = np.array(target, order="C")
        for _ in range(_PRISM_STEPS):  # these terms are small, so aiming off by their effect converges
            aim += target - _distort(calibration, rays)
            call("undistort", coefficients, aim, rays, len(rays), tolerance)
    rays[~(np.abs(_distort(calibration, rays) - target).max(axis=1) < tolerance)] = np.nan
    return rays
