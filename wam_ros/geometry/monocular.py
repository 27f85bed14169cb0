"""The pose between two views without depth: general motion, a plane, or rotation alone."""

import dataclasses

import cv2
import numpy as np

from wam_ros.core.events import UNKNOWN_VARIANCE, Scale
from wam_ros.geometry import minimal
from wam_ros.geometry.assumptions import LEAST_NOISE_PX
from wam_ros.geometry.estimate import Model, PoseEstimate
from wam_ros.geometry.refinement import Views, inflation, refine, region_sums
from wam_ros.geometry.reprojection import InverseDepths, reproject_rays
from wam_ros.geometry.rigid import angle_deg, invert, make_pose
from wam_ros.geometry.statistics import robust_sigma

_EXPLAINED = 0.85  # of the general model's inliers, for a simpler model to be preferred
_MIN_PARALLAX_PX = 1.0
_FAINT_SIGMAS, _MOST_DOUBT = 10.0, 10.0  # measured on generated pairs with baselines of 2 to 30 cm
_SAME_POSE_DEG = 10.0  # between two directions of travel
_SHARED_PX = 0.003  # the error that all of a pair's matches have in common, measured in six generated rooms


def monocular_pose(
    rays0: np.ndarray, rays1: np.ndarray, focal_px: float, max_error_px: float = 1.5, min_inliers: int = 15
) -> PoseEstimate | None:
    """None when too few matches agree, or when the scene is a plane that two poses explain equally."""
    if len(rays0) < max(min_inliers, 6):
        return None
    max_error = max_error_px / focal_px
    pose = minimal.relative_pose(rays0, rays1, max_error / np.sqrt(2))
    if pose is None:  # the five-point solver has no answer for identical rays
        agree, sigma = np.ones(len(rays0), bool), 0.0
    else:
        distance = minimal.triangulate(pose, rays0, rays1)[1]
        agree = distance < max_error
        sigma = robust_sigma(distance[distance < 2 * max_error])
    if agree.sum() < min_inliers:
        return None

    tolerance = max(_MIN_PARALLAX_PX / focal_px, 3.5 * sigma)
    rotation, error = minimal.rotation(rays0[agree], rays1[agree])
    if np.mean(error < tolerance) >= _EXPLAINED:
        return rotation_only(rotation, rays0, rays1, focal_px, max(tolerance, max_error), min_inliers)
    if pose is None:
        return None

    pose, sigma = _sharpest(pose, sigma, rays0[agree], rays1[agree], max_error)
    model: Model = "essential"
    tolerance = max(0.3 / focal_px, 3.5 * sigma)
    plane = minimal.homography(rays0[agree], rays1[agree], tolerance)
    if plane is not None:
        on_plane = minimal.transfer_error(plane, rays0, rays1) < tolerance
        if on_plane[agree].mean() >= _EXPLAINED:
            pose, model = _pose_from_plane(plane, on_plane, rays0, rays1, tolerance), "homography"
    if pose is None:
        return None
    estimate = _refined(pose, model, rays0, rays1, focal_px, max_error)
    if estimate is None or estimate.inlier_count < min_inliers:
        return None
    # With parallax of a few sigmas, the matches' shared errors outweigh their independent ones.
    doubt = 1 + (_FAINT_SIGMAS * sigma / max(float(np.median(error)), 1e-12)) ** 4
    return dataclasses.replace(estimate, covariance=estimate.covariance * min(doubt, _MOST_DOUBT))


def rotation_only(
    rotation: np.ndarray,
    rays0: np.ndarray,
    rays1: np.ndarray,
    focal_px: float,
    max_error: float,
    min_inliers: int,
) -> PoseEstimate | None:
    error = minimal.transfer_error(rotation.T, rays0, rays1)
    inliers = error < max_error
    if inliers.sum() < min_inliers:
        return None
    pose = make_pose(rotation, (0, 0, 0))
    view = reproject_rays(invert(pose), rays0[inliers], np.zeros(inliers.sum()))
    jacobian, residual = view.by_pose()[:, :2, :3], view.seen[:, :2] - rays1[inliers]
    rows = jacobian.reshape(-1, 3)
    variance = max(float(np.median(error[inliers] ** 2)) / np.log(4), (LEAST_NOISE_PX / focal_px) ** 2)
    independent = variance * np.linalg.inv(rows.T @ rows + 1e-9 * np.eye(3))
    weight = 1 / (variance + error[inliers] ** 2 / 12)
    sums = region_sums(rays1[inliers], np.einsum("n,ni,nij->nj", weight, residual, jacobian))
    covariance = np.eye(6) * UNKNOWN_VARIANCE
    shared = inliers.sum() * (_SHARED_PX / focal_px) ** 2 / variance  # no number of matches averages it out
    covariance[:3, :3] = independent * (inflation(sums, independent, 3) + shared)
    unknown = InverseDepths.unknown(len(rays0))
    return PoseEstimate(pose, covariance, Scale.ROTATION_ONLY, "rotation", inliers, unknown, unknown)


def _sharpest(
    pose: np.ndarray, sigma: float, rays0: np.ndarray, rays1: np.ndarray, max_error: float
) -> tuple[np.ndarray, float]:
    """With little parallax, wrong poses too fit within a tolerance far above the noise. A tight one tells."""
    other = (
        minimal.relative_pose(rays0, rays1, 1.5 * sigma, twice=False) if 0 < 4 * sigma < max_error else None
    )
    if other is None:
        return pose, sigma
    errors = [minimal.triangulate(each, rays0, rays1)[1] for each in (pose, other)]
    before, after = (np.log1p((error / sigma) ** 2).sum() for error in errors)
    return (other, robust_sigma(errors[1])) if after < before else (pose, sigma)


def _pose_from_plane(
    plane: np.ndarray, on_plane: np.ndarray, rays0: np.ndarray, rays1: np.ndarray, tolerance: float
) -> np.ndarray | None:
    """A plane allows two poses. The wrong one puts points behind a camera, or misses those off the plane."""
    _, rotations, translations, _ = cv2.decomposeHomographyMat(
        plane * np.sign(np.linalg.det(plane)), np.eye(3)
    )
    scored = []
    for rotation, translation in zip(rotations, translations, strict=True):
        length = np.linalg.norm(translation)
        if np.isfinite(rotation).all() and length > 1e-9:
            pose = invert(make_pose(rotation, translation.ravel() / length))
            inverse_depth, distance = minimal.triangulate(pose, rays0, rays1)
            fits = (inverse_depth > -tolerance) & (on_plane | (distance < tolerance / 2))
            scored.append((int(fits.sum()), pose))
    if not scored:
        return None
    (best, pose), *others = sorted(scored, key=lambda entry: -entry[0])
    for count, other in others:
        apart = pose[:3, 3] @ other[:3, 3] < np.cos(np.radians(_SAME_POSE_DEG))
        if (apart or angle_deg(invert(pose) @ other) > 2.0) and best - count < max(5, 0.03 * best):
            return None
    return pose


def _refined(
    pose: np.ndarray, model: Model, rays0: np.ndarray, rays1: np.ndarray, focal_px: float, max_error: float
) -> PoseEstimate | None:
    inverse_depth, distance = minimal.triangulate(pose, rays0, rays1)
    near = (distance < 2 * max_error) & (inverse_depth > -2 * max_error)
    # A wrong match far along its epipolar line poses as a very near point, and would decide the direction.
    near &= inverse_depth < 3 * np.quantile(np.abs(inverse_depth[near]), 0.97) if near.any() else False
    if near.sum() < 6:
        return None
    count, typical = int(near.sum()), max(float(np.median(inverse_depth[near])), max_error)
    sigma = max(robust_sigma(distance[near]) * np.sqrt(count / (count - 5)), LEAST_NOISE_PX / focal_px)
    free = InverseDepths(inverse_depth[near], np.full(count, 10 * typical))
    fit = refine(
        Views(rays0[near], rays1[near], free, InverseDepths.unknown(count)), pose, sigma, free_length=True
    )
    pose = make_pose(fit.camera0_from_camera1[:3, :3], fit.camera0_from_camera1[:3, 3])
    pose[:3, 3] /= np.linalg.norm(pose[:3, 3])
    inliers = (fit.ray_error < max_error) & (fit.depths0.value > -3 * fit.depths0.sigma)
    estimate = PoseEstimate(
        pose, fit.covariance, Scale.DIRECTION_ONLY, model, inliers, fit.depths0, fit.depths1
    )
    return estimate.scattered(near)
