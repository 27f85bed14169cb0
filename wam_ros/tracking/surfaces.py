"""The pose of a depth camera from the shape of bare surfaces, by point-to-plane ICP (Chen and Medioni 1992).

A wall holds three of the pose's six axes, two walls five, and a corner all. The others keep their prediction,
and their covariance says that they were not measured.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from wam_ros.geometry.camera import homogeneous, project, unproject
from wam_ros.geometry.rigid import from_vector, transform
from wam_ros.geometry.statistics import robust_sigma
from wam_ros.sensors.checked_frame import CheckedFrame

_CELLS = 3000
_ITERATIONS = 10
_MIN_POINTS = 100
_FLAT = 0.01  # how far a cell may lie off its neighbours' plane, as a share of its depth
_FITS, _MIN_FITTING = (
    0.02,
    0.85,
)  # a share of the depth, and the share of the compared points that lie within it
_MIN_OVERLAP = 0.4
_MIN_HELD = 0.004  # an axis that moves the points less than this, in the mean square, is held by noise alone
_INDEPENDENT_POINTS = 30  # a depth camera's errors are smooth across its image
_UNMEASURED = 0.1  # the sigma of an axis that is not held, in radians or scene depths


@dataclass(frozen=True, eq=False)
class SurfaceFit:
    first_from_second: np.ndarray
    covariance: np.ndarray
    inverse_depth: float


def align_surfaces(first: CheckedFrame, second: CheckedFrame, expected: np.ndarray) -> SurfaceFit | None:
    """None when the two depth images do not fit each other near `expected`, which is first_from_second."""
    (targets, normals), (points, own_normals) = _surface(first), _surface(second)
    points, pose = points[np.isfinite(own_normals[..., 0])], expected
    if len(points) < _MIN_POINTS:
        return None
    depth, last = float(np.median(points[:, 2])), np.array(targets.shape[1::-1]) - 1
    units = np.repeat([1.0, depth], 3)
    for _ in range(_ITERATIONS):
        moved = transform(pose, points)
        pixels = project(first.calibration, (moved[:, :2] / np.maximum(moved[:, 2:], 1e-6)).clip(-9, 9))
        x, y = ((pixels + 0.5) * (last + 1) / first.calibration.size).astype(int).clip(0, last).T
        distance = np.einsum("ni,ni->n", moved - targets[y, x], normals[y, x]) / depth
        compared = np.isfinite(distance) & first.sees(pixels)
        if compared.sum() < max(_MIN_POINTS, _MIN_OVERLAP * len(points)):
            return None
        distance, normal = distance[compared], normals[y, x][compared] @ pose[:3, :3]
        jacobian = np.hstack([np.cross(points[compared] / depth, normal), normal])
        sigma = max(robust_sigma(distance), 1e-4)
        weighted = jacobian.T / (1 + (distance / max(3 * sigma, _FITS / 2)) ** 2) / len(distance)
        strengths, axes = np.linalg.eigh(weighted @ jacobian)
        held = strengths > _MIN_HELD
        step = axes[:, held] @ (axes[:, held].T @ (weighted @ distance) / strengths[held])
        pose = pose @ from_vector(-step * units)
    if np.mean(np.abs(distance) < _FITS) < _MIN_FITTING:
        return None
    variances = np.where(
        held, sigma**2 / _INDEPENDENT_POINTS / np.maximum(strengths, _MIN_HELD), _UNMEASURED**2
    )
    covariance = axes * variances @ axes.T * np.outer(units, units)
    return SurfaceFit(pose, covariance, 1 / depth)


def _surface(frame: CheckedFrame) -> tuple[np.ndarray, np.ndarray]:
    """(H, W, 3) points and unit normals on a coarse grid; NaN where the depth is unknown or not flat."""
    assert frame.depth is not None
    lens, inverse = frame.calibration, np.nan_to_num(1 / frame.depth.image()).astype(np.float32)
    size = np.rint(np.multiply(lens.size, np.sqrt(_CELLS / inverse.size))).astype(int).tolist()
    total, known = (
        cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each in (inverse, np.sign(inverse))
    )
    pixels = (np.mgrid[: size[1], : size[0]][::-1].reshape(2, -1).T + 0.5) * np.divide(lens.size, size) - 0.5
    depth = np.where(known > 0.7, known / np.maximum(total, 1e-9), np.nan).ravel()
    depth[~frame.sees(pixels)] = np.nan
    points = (homogeneous(unproject(lens, pixels)) * depth[:, None]).reshape(size[1], size[0], 3)

    around = np.pad(points, ((1, 1), (1, 1), (0, 0)), constant_values=np.nan)
    left, right, up, down = around[1:-1, :-2], around[1:-1, 2:], around[:-2, 1:-1], around[2:, 1:-1]
    normals = np.cross(right - left, down - up)
    normals /= np.linalg.norm(normals, axis=2, keepdims=True) + 1e-12
    bulge = np.abs(np.einsum("hwi,hwi->hw", left + right + up + down - 4 * points, normals))
    normals[~(bulge < _FLAT * points[..., 2])] = np.nan
    return points, normals
