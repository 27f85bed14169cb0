"""Pixels to rays and back, for pinhole, rational and fisheye lenses.

A ray is (x/z, y/z), so lenses are used up to 80° off the axis.
"""

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration

_MAX_RAY = np.tan(np.radians(80.0))
_NEWTON_STEPS = 12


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
        rays = _undistort(calibration, target)
        error_px = np.abs(_distort(calibration, rays) - target).max(axis=1) * calibration.fx
        rays[~(error_px < 0.05) | (np.linalg.norm(rays, axis=1) > _MAX_RAY)] = np.nan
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
    k1, k2, p1, p2, k3, k4, k5, k6, *prism_and_tilt = coefficients = _coefficients(calibration, 14)
    if any(prism_and_tilt):
        zero = np.zeros(3)
        return cv2.projectPoints(homogeneous(rays), zero, zero, np.eye(3), coefficients)[0].reshape(-1, 2)
    # cv2.projectPoints always computes Jacobians too, which costs twenty times this.
    x, y = rays.T
    r2 = x * x + y * y
    gain = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
    dx, dy = 2 * p1 * x * y + p2 * (r2 + 2 * x * x), p1 * (r2 + 2 * y * y) + 2 * p2 * x * y
    return np.stack([x * gain + dx, y * gain + dy], axis=1)


def _undistort(calibration: Calibration, target: np.ndarray) -> np.ndarray:
    if calibration.model == "equidistant":
        return cv2.fisheye.undistortPoints(target[None], np.eye(3), _coefficients(calibration, 4))[0]
    # OpenCV's five fixed-point steps leave pixels of error in the corners of a wide lens.
    rays = cv2.undistortPoints(target[:, None], np.eye(3), _coefficients(calibration, 14)).reshape(-1, 2)
    step = 1e-6
    for _ in range(_NEWTON_STEPS):
        here = _distort(calibration, rays)
        ex, ey = (target - here).T
        if not (np.hypot(ex, ey) > 1e-7).any():
            break
        a, c = ((_distort(calibration, rays + np.array([step, 0.0])) - here) / step).T
        b, d = ((_distort(calibration, rays + np.array([0.0, step])) - here) / step).T
        rays = rays + np.stack([d * ex - b * ey, a * ey - c * ex], axis=1) / (a * d - b * c)[:, None]
    return rays
