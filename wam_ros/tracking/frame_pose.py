"""The pose of one frame from the landmarks found in it.

A landmark with a sharp depth acts as in PnP, one without gives an epipolar constraint, and everything between
is weighed by its uncertainty.
"""

from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.native import call
from wam_ros.core.table import Table, count
from wam_ros.estimator.bundle import Noise
from wam_ros.estimator.depth_model import DEPTH_CAMERA
from wam_ros.estimator.shutter import skew_evidence
from wam_ros.estimator.single_camera import CameraSolution, solve_camera
from wam_ros.estimator.tables import Cameras, Landmarks
from wam_ros.geometry import minimal
from wam_ros.geometry.assumptions import DEPTH_NOISE, FEW_LANDMARKS
from wam_ros.geometry.statistics import OUTLYING
from wam_ros.mapping.local_map import LocalMap, has_depths

ENOUGH_ESTABLISHED = 40

_WORTH_A_SECOND_FIT = 0.25  # new landmarks that agree, for each established one
_KEPT = 0.6  # the share of a few established landmarks that must agree with the pose from all
_LONE = 3.0  # times as near, so that one landmark weighs as much as nine others
_ITERATIONS = 8
_MIN_SIGMA_PX = 0.05
_TRY_RANSAC_BELOW = 0.7  # the share of landmarks that agree with the pose refined from the prediction
DEPTH_TOLERANCE = OUTLYING * DEPTH_NOISE  # as a share of a depth
_MOST_LENIENCY = 3.0  # blur and a rolling shutter widen the gate, up to this many times a sharp image's


@dataclass(frozen=True, eq=False)
class Sighted(Table):
    """Landmarks found in a frame, each beside the keyframe's patch that found it."""

    landmark: np.ndarray  # (N,) int64
    keyframe: np.ndarray  # (N,): its place in the local map
    keyframe_pixels: np.ndarray  # (N, 2)
    keyframe_ray: np.ndarray  # (N, 2)
    inverse_depth: np.ndarray  # (N,), in the keyframe
    sigma: np.ndarray  # (N,)
    sharp: np.ndarray  # (N,) bool
    established: np.ndarray  # (N,) bool
    pixels: np.ndarray  # (N, 2), in the frame
    ray: np.ndarray  # (N, 2)
    measured: np.ndarray  # (N,): the frame's own inverse depth, or NaN

    @classmethod
    def none(cls) -> "Sighted":
        ids, points, values = np.zeros(0, np.int64), np.zeros((0, 2)), np.zeros(0)
        flags = np.zeros(0, bool)
        return cls(ids, ids, points, points, values, values, flags, flags, points, points, values)


@dataclass(frozen=True, eq=False)
class FramePose:
    pose: np.ndarray
    covariance: np.ndarray
    inliers: np.ndarray  # (N,) bool
    noise: float  # of a ray
    tolerance: float  # of an inlier's ray
    skew_evidence: np.ndarray


def fit_pose(
    local_map: LocalMap,
    found: Sighted,
    expected: np.ndarray,
    focal_px: float,
    max_error_px: float,
    skew_sigma: float,
    enough: int = ENOUGH_ESTABLISHED,
) -> FramePose:
    """Refines the expected pose, or if most landmarks then disagree, one from RANSAC.

    A new landmark may lie on a passer-by. Where there are `enough` established ones, it counts only if it
    agrees with the pose that they give. A few are enough, if the new ones would outvote them.
    """
    established = count(found.established)
    if established < enough or established == len(found):
        fit = _fit(local_map, found, expected, focal_px, max_error_px, skew_sigma)
        kept = count(fit.inliers & found.established)
        if not FEW_LANDMARKS <= established < len(found) or kept > _KEPT * established:
            return fit
    first = _fit(local_map, found[found.established], expected, focal_px, max_error_px, skew_sigma)
    errors = _errors(local_map, found, first.pose)
    # One without a depth cannot be judged this way, and holds the pose little.
    inliers = found.sharp & (errors < first.tolerance)
    inliers[found.established] = first.inliers
    if count(inliers & ~found.established) <= _WORTH_A_SECOND_FIT * count(first.inliers):
        return replace(first, inliers=inliers)
    second = _fit(local_map, found[inliers], first.pose, focal_px, max_error_px, skew_sigma)
    inliers[inliers] = second.inliers
    return replace(second, inliers=inliers)


def without_loners(found: Sighted) -> Sighted:
    """One or two landmarks far nearer than the rest would set the position, and none could check them."""
    if len(found) < FEW_LANDMARKS:
        return found
    *_, third, _, nearest = sorted(found.inverse_depth.tolist())
    return found[found.inverse_depth <= _LONE * third] if 0 < _LONE * third < nearest else found


def agreeing_with(
    local_map: LocalMap, found: Sighted, pose: np.ndarray, covariance: np.ndarray, max_error: float
) -> np.ndarray:
    """Which landmarks were found where an uncertain pose puts them.

    One without a depth fits almost any pose, so it counts only where there are no others.
    """
    turn, travel = np.sqrt(covariance.diagonal().reshape(2, 3).mean(axis=1))
    baselines = np.linalg.norm(local_map.poses[:, :3, 3] - pose[:3, 3], axis=1)[found.keyframe]
    sigmas = np.sqrt(turn**2 + (travel * found.inverse_depth) ** 2 + (baselines * found.sigma) ** 2)
    is_telling = found.sharp | (not has_depths(found.sharp))
    return is_telling & (_errors(local_map, found, pose) < np.hypot(max_error, OUTLYING * sigmas))


def depths_from(local_map: LocalMap, found: Sighted, pose: np.ndarray) -> np.ndarray:
    """Of the landmarks, in a camera at that pose."""
    depths = np.empty(len(found))
    call("distances", *_landmarks_from(pose, local_map, found), depths, len(local_map.poses), len(found))
    return depths


def _errors(local_map: LocalMap, found: Sighted, pose: np.ndarray) -> np.ndarray:
    errors = np.empty(len(found))
    call(
        "ray_errors",
        *_landmarks_from(pose, local_map, found),
        found.ray,
        errors,
        len(local_map.poses),
        len(found),
    )
    return errors


def _landmarks_from(pose: np.ndarray, local_map: LocalMap, found: Sighted) -> tuple[np.ndarray, ...]:
    return (
        np.ascontiguousarray(pose),
        local_map.poses,
        found.keyframe,
        found.keyframe_ray,
        found.inverse_depth,
    )


def _fit(
    local_map: LocalMap,
    found: Sighted,
    expected: np.ndarray,
    focal_px: float,
    max_error_px: float,
    skew_sigma: float,
) -> FramePose:
    depth, max_error = found.inverse_depth, max_error_px / focal_px
    depth_noise = DEPTH_NOISE * local_map.typical_inverse_depth
    hosts = Cameras(local_map.poses, local_map.skews)
    landmarks = Landmarks(found.landmark, found.keyframe, found.keyframe_ray, depth, depth, found.sigma)
    noises = Noise(max_error, depth_noise, skew_sigma), Noise(_MIN_SIGMA_PX / focal_px, depth_noise / 4)

    def refined(pose: np.ndarray) -> tuple[CameraSolution, np.ndarray, float]:
        solution = solve_camera(
            hosts, landmarks, found.ray, found.measured, pose, noises,
            iterations=_ITERATIONS, offset=local_map.depth_offset, depth_share=DEPTH_CAMERA.share,
        )  # fmt: skip
        tolerance = min(max(OUTLYING * solution.noise.ray, max_error), _MOST_LENIENCY * max_error)
        plausible = np.abs(solution.inverse_depth - depth) < 2 * OUTLYING * found.sigma
        return solution, (solution.ray_errors < tolerance) & plausible, tolerance

    fits = [refined(expected)]
    if count(fits[0][1]) < _TRY_RANSAC_BELOW * len(found):
        pose = minimal.absolute_pose(_points(local_map, found), found.ray, 2 * max_error)
        fits += [] if pose is None else [refined(pose)]
    solution, inliers, tolerance = max(fits, key=lambda fit: count(fit[1]))
    pose = solution.pose
    evidence = skew_evidence(solution.skew, solution.covariance, skew_sigma, solution.correlation)
    covariance = (solution.covariance + solution.covariance.T)[:6, :6] * (solution.correlation / 2)
    return FramePose(pose, covariance, inliers, solution.noise.ray, tolerance, evidence)


def _points(local_map: LocalMap, found: Sighted) -> np.ndarray:
    """(N, 3), in the map."""
    scaled = np.column_stack([found.keyframe_ray, np.ones(len(found)), found.inverse_depth])
    points = np.einsum("nij,nj->ni", local_map.poses[found.keyframe, :3], scaled)
    return points / np.maximum(found.inverse_depth, 1e-6)[:, None]
