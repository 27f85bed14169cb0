"""The pose between two views when some points have a depth."""

import dataclasses

import numpy as np

from wam_ros.core.events import Scale
from wam_ros.geometry import minimal
from wam_ros.geometry.assumptions import DEPTH_NOISE, LEAST_NOISE_PX
from wam_ros.geometry.camera import homogeneous
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.refinement import Views, refine
from wam_ros.geometry.reprojection import InverseDepths, reproject_rays
from wam_ros.geometry.rigid import invert
from wam_ros.geometry.statistics import OUTLYING, robust_sigma

MIN_DEPTHS = 8
# Depth noise, as shares of the scene's typical inverse depth.
_NOISE_LIMITS = (2e-4, 0.03)
_DEPTH_TOLERANCE = 0.06  # a depth this far off, as a share of itself, contradicts its match


def metric_pose(
    rays0: np.ndarray,
    rays1: np.ndarray,
    depth0: np.ndarray,
    depth1: np.ndarray,
    focal_px: float,
    max_error_px: float = 1.5,
    min_inliers: int = 15,
    guess: np.ndarray | None = None,
) -> PoseEstimate | None:
    """From measured depths in metres, NaN where unknown. How the views differ gives their noise."""
    depths0, depths1 = InverseDepths.from_depth(depth0, 1.0), InverseDepths.from_depth(depth1, 1.0)
    max_error = max_error_px / focal_px
    if depths0.known.sum() >= 0.7 * depths1.known.sum():
        pose = _first_pose(rays0, rays1, depths0, 2 * max_error, guess)
    else:
        reverse = _first_pose(rays1, rays0, depths1, 2 * max_error, None if guess is None else invert(guess))
        pose = None if reverse is None else invert(reverse)
    if pose is None:
        return None

    typical = float(np.median(np.concatenate([depths0.value[depths0.known], depths1.value[depths1.known]])))
    seen = reproject_rays(invert(pose), rays0, depths0.value).seen
    both = depths0.known & depths1.known & (np.hypot(*(seen[:, :2] - rays1).T) < 4 * max_error)
    sigma = DEPTH_NOISE * typical
    if both.sum() >= MIN_DEPTHS:
        sigma = _depth_noise(rays1[both], (seen[:, 2] - depths1.value)[both])
        sigma = float(np.clip(sigma, _NOISE_LIMITS[0] * typical, _NOISE_LIMITS[1] * typical))
    depths0, depths1 = InverseDepths.from_depth(depth0, sigma), InverseDepths.from_depth(depth1, sigma)
    return pose_near(pose, Views(rays0, rays1, depths0, depths1), focal_px, max_error_px, min_inliers)


def scaled_pose(
    rays0: np.ndarray,
    rays1: np.ndarray,
    depths0: InverseDepths,
    focal_px: float,
    max_error_px: float = 1.5,
    min_inliers: int = 15,
    guess: np.ndarray | None = None,
) -> PoseEstimate | None:
    """In the units of `depths0`, which were triangulated earlier and carry their own uncertainty."""
    sharp = InverseDepths(depths0.value, np.where(depths0.sigma < 0.3 * depths0.value, depths0.sigma, np.inf))
    pose = _first_pose(rays0, rays1, sharp, 2 * max_error_px / focal_px, guess)
    if pose is None:
        return None
    views = Views(rays0, rays1, depths0, InverseDepths.unknown(len(rays0)))
    estimate = pose_near(pose, views, focal_px, max_error_px, min_inliers)
    return estimate and dataclasses.replace(estimate, scale=Scale.RELATIVE)


def pose_near(
    pose: np.ndarray, views: Views, focal_px: float, max_error_px: float, min_inliers: int
) -> PoseEstimate | None:
    """Refines a rough pose on all matches, those without a depth included, and measures their noise."""
    max_error = max_error_px / focal_px
    given = [d.value[d.known] for d in (views.depths0, views.depths1)]
    typical = max(float(np.median(np.concatenate(given))), 1e-6)
    filled = dataclasses.replace(views, depths0=views.depths0.filled(typical))

    fit = refine(filled, pose, max_error / 2, iterations=3)
    near = (fit.ray_error < 2 * max_error) & (fit.depth_error < 10)
    if near.sum() < max(min_inliers, 7):
        return None
    pose = fit.camera0_from_camera1
    if np.linalg.norm(pose[:3, 3]) > 0:
        across = minimal.triangulate(pose, views.rays0[near], views.rays1[near])[1]
    else:
        across = fit.ray_error[near]
    sigma = max(robust_sigma(across) * np.sqrt(near.sum() / (near.sum() - 6)), LEAST_NOISE_PX / focal_px)
    fit = refine(filled[near], pose, sigma, start=fit.depths0.value[near])

    # Judged at the caller's tolerance, since the measured noise describes only the best matches.
    inliers = (fit.ray_error < max_error) & (fit.depths0.value > -3 * fit.depths0.sigma)
    has_depth = np.zeros(len(inliers), bool)
    for measured, fitted in ((views.depths0[near], fit.depths0), (views.depths1[near], fit.depths1)):
        inliers &= (
            np.abs(fitted.value - measured.value)
            < OUTLYING * measured.sigma + _DEPTH_TOLERANCE * measured.value
        )
        has_depth |= measured.known
    if inliers.sum() < min_inliers or (inliers & has_depth).sum() < MIN_DEPTHS:
        return None
    estimate = PoseEstimate(
        fit.camera0_from_camera1, fit.covariance, Scale.METRIC, "depth", inliers, fit.depths0, fit.depths1
    )
    return estimate.scattered(near)


def _depth_noise(rays: np.ndarray, differences: np.ndarray) -> float:
    """Of each view's inverse depths. The pose's error tilts their differences, so a plane is removed."""
    terms, rest = homogeneous(rays), differences - np.median(differences)
    for _ in range(2):
        weighted = terms.T / (1 + (rest / (2 * robust_sigma(rest) + 1e-12)) ** 2)
        rest = differences - terms @ np.linalg.solve(
            weighted @ terms + 1e-9 * np.eye(3), weighted @ differences
        )
    return robust_sigma(rest) * float(np.sqrt(len(rest) / (len(rest) - 3) / 2))


def _first_pose(
    rays0: np.ndarray, rays1: np.ndarray, depths0: InverseDepths, max_error: float, guess: np.ndarray | None
) -> np.ndarray | None:
    known = depths0.known
    if known.sum() < MIN_DEPTHS:
        return None
    return minimal.absolute_pose(
        homogeneous(rays0[known]) / depths0.value[known, None], rays1[known], max_error, guess
    )
