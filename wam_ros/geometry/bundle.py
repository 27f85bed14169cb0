"""Bundle adjustment over tracks whose points are an inverse depth along their first ray.

That leaves one unknown a point, so eliminating the points is a division, and distant points behave.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from wam_ros.geometry.camera import homogeneous
from wam_ros.geometry.reprojection import InverseDepths, Reprojection, reproject, robust_sigma
from wam_ros.geometry.rigid import adjoint, from_vector, invert, to_vector

_CAUCHY_CHI2 = 6.0
_BEHIND_CHI2 = 1e4
_DENSE_CAMERAS = 24


@dataclass(frozen=True, eq=False)
class Observations:
    """M sightings of points. A point's anchor is the camera of lowest index that sees it."""

    track: np.ndarray  # (M,) int
    camera: np.ndarray  # (M,) int
    ray: np.ndarray  # (M, 2)
    depth: np.ndarray  # (M,), in the poses' units; NaN where unknown


@dataclass(frozen=True, eq=False)
class Link:
    """A measured relative pose, which holds cameras that the tracks do not."""

    camera0: int
    camera1: int
    camera0_from_camera1: np.ndarray
    information: np.ndarray  # 6×6


class Bundle:
    """Poses are (K, 4, 4) world_from_camera. With `metric`, depths are measurements; otherwise, guesses."""

    def __init__(
        self, poses: np.ndarray, observations: Observations, focal_px: float, *, metric: bool
    ) -> None:
        self.poses, self._metric, self._pixel = poses.copy(), metric, 1 / focal_px
        order = np.lexsort((observations.camera, observations.track))
        track, camera = observations.track[order], observations.camera[order]
        first = np.concatenate([[True], track[1:] != track[:-1]])
        later = ~first & (camera != np.roll(camera, 1))
        anchors, point = order[first], (np.cumsum(first) - 1)[later]

        # Sightings are grouped by their pair of cameras, whose blocks are then one matrix product.
        pair = observations.camera[anchors][point] * len(poses) + camera[later]
        grouped = np.argsort(pair, kind="stable")
        pairs, starts, self._pair = np.unique(pair[grouped], return_index=True, return_inverse=True)
        self._pairs = np.stack(np.divmod(pairs, len(poses)), axis=1)
        self._bounds = np.append(starts, len(pair))
        self._point, sightings = point[grouped], order[later][grouped]
        self._anchor_ray = homogeneous(observations.ray[anchors])[self._point]

        self._prior = InverseDepths.from_depth(observations.depth[anchors], 1.0)
        self._measured = InverseDepths.from_depth(observations.depth[sightings], 1.0)
        self._target = np.column_stack([observations.ray[sightings], self._measured.value])
        known = np.concatenate([d.value[d.known] for d in (self._prior, self._measured)])
        self._typical = float(np.median(known)) if len(known) else 1.0
        self._inverse_depth = self._prior.filled(self._typical).value
        self._ray_sigma, self._depth_sigma = self._pixel, 0.02 * self._typical

    def solve(self, links: Sequence[Link], fixed: np.ndarray, iterations: int) -> None:
        """Levenberg-Marquardt on the cameras not marked in `fixed`, with the noise measured as it goes."""
        if not len(self._point) or fixed.all():
            return
        for _ in range(2):
            self._settle_points()
        damping = 1e-6
        for _ in range(iterations):
            view = self._reproject(self.poses, self._inverse_depth)
            self._measure_noise(view)
            before = self._cost(view, self.poses, self._inverse_depth, links)
            while damping < 1:
                poses, inverse_depth = self._step(view, links, fixed, damping)
                after = self._cost(self._reproject(poses, inverse_depth), poses, inverse_depth, links)
                if after < before:
                    self.poses, self._inverse_depth, damping = poses, inverse_depth, max(damping / 10, 1e-9)
                    break
                damping *= 100
            if not before - after > 3e-4 * before:
                break

    def scale_changes(self) -> np.ndarray:
        """(K,): for each camera, the adjusted depths over the given ones."""
        seen = self._reproject(self.poses, self._inverse_depth).seen[:, 2]
        camera = np.concatenate([self._pairs[self._pair, 1], self._pairs[self._pair, 0]])
        given = np.concatenate([self._measured.value, self._prior.value[self._point]])
        adjusted = np.concatenate([seen, self._inverse_depth[self._point]])
        usable = (given > 0) & (adjusted > 0)
        camera, ratio = camera[usable], given[usable] / adjusted[usable]
        order = np.lexsort((ratio, camera))
        counts = np.bincount(camera, minlength=len(self.poses))
        changes, enough = np.ones(len(self.poses)), counts >= 10
        changes[enough] = ratio[order][(np.cumsum(counts) - counts // 2 - 1)[enough]]
        return changes

    def _relative(self, poses: np.ndarray) -> np.ndarray:
        return np.linalg.inv(poses)[self._pairs[:, 1]] @ poses[self._pairs[:, 0]]

    def _reproject(self, poses: np.ndarray, inverse_depth: np.ndarray) -> Reprojection:
        relative = self._relative(poses)[self._pair, :3]
        rotated = np.einsum("mij,mj->mi", relative[:, :, :3], self._anchor_ray)
        return reproject(rotated, relative[:, :, 3], inverse_depth[self._point])

    def _measure_noise(self, view: Reprojection) -> None:
        error = view.seen - self._target
        # The points' own depths absorb up to half of the ray errors.
        absorbed = len(np.unique(self._point)) / (2 * len(self._point))
        rms = robust_sigma(np.hypot(error[:, 0], error[:, 1])) / np.sqrt(2 * (1 - absorbed))
        self._ray_sigma = max(rms, 0.02 * self._pixel)
        if self._metric and self._measured.known.any():
            self._depth_sigma = max(1.4 * robust_sigma(error[self._measured.known, 2]), 2e-4 * self._typical)

    def _residuals(self, view: Reprojection, inverse_depth: np.ndarray) -> tuple[np.ndarray, ...]:
        """Whitened residuals of the sightings (M, 3) and the anchors' depths (P,), each with its whitening."""
        weight = np.full(view.seen.shape, 1 / self._ray_sigma)
        weight[:, 2] = self._metric * self._measured.known / self._depth_sigma
        weight *= view.in_front[:, None]
        sharp = self._metric & self._prior.known
        prior_weight = np.where(sharp, 1 / self._depth_sigma, 0.3 / self._typical)
        prior = (inverse_depth - self._prior.filled(self._typical).value) * prior_weight
        return (view.seen - self._target) * weight, weight, prior, prior_weight

    def _weighted(self, view: Reprojection) -> tuple[np.ndarray, ...]:
        """Robustly weighted residuals, their weights and depth derivatives, and each point's own system."""
        residual, weight, prior, prior_weight = self._residuals(view, self._inverse_depth)
        ray_chi2 = residual[:, 0] ** 2 + residual[:, 1] ** 2
        robust = (1 + np.column_stack([ray_chi2, ray_chi2, residual[:, 2] ** 2]) / _CAUCHY_CHI2) ** -0.5
        residual, weight = residual * robust, weight * robust
        by_depth, prior_robust, count = view.by_depth * weight, 1 / (1 + prior**2 / _CAUCHY_CHI2), len(prior)
        curvature = np.bincount(self._point, np.einsum("mi,mi->m", by_depth, by_depth), count)
        slope = np.bincount(self._point, np.einsum("mi,mi->m", by_depth, residual), count)
        curvature += prior_weight**2 * prior_robust
        slope += prior * prior_weight * prior_robust
        return residual, weight, by_depth, curvature, slope

    def _settle_points(self) -> None:
        *_, curvature, slope = self._weighted(self._reproject(self.poses, self._inverse_depth))
        self._inverse_depth = self._inverse_depth - slope / curvature

    def _cost(
        self, view: Reprojection, poses: np.ndarray, inverse_depth: np.ndarray, links: Sequence[Link]
    ) -> float:
        residual, _, prior, _ = self._residuals(view, inverse_depth)
        ray_chi2 = np.where(view.in_front, residual[:, 0] ** 2 + residual[:, 1] ** 2, _BEHIND_CHI2)
        chi2 = np.concatenate([ray_chi2, residual[:, 2] ** 2, prior**2])
        errors = [_link_error(link, poses)[0] for link in links]
        held = sum(error @ link.information @ error for error, link in zip(errors, links, strict=True))
        return float(_CAUCHY_CHI2 * np.log1p(chi2 / _CAUCHY_CHI2).sum() + held)

    def _step(
        self, view: Reprojection, links: Sequence[Link], fixed: np.ndarray, damping: float
    ) -> tuple[np.ndarray, np.ndarray]:
        residual, weight, by_depth, curvature, slope = self._weighted(view)
        curvature = curvature * (1 + damping)
        by_pose = view.by_pose() * weight[:, :, None]
        towards_seer = (by_depth[:, None] @ by_pose)[:, 0]
        coupling = np.empty((len(by_pose), 12))
        system = _CameraSystem(len(self.poses))
        for index, relative in enumerate(self._relative(self.poses)):
            rows = slice(self._bounds[index], self._bounds[index + 1])
            jacobian = by_pose[rows].reshape(-1, 6)
            both = system.add(
                self._pairs[index], relative, jacobian.T @ jacobian, residual[rows].ravel() @ jacobian
            )
            coupling[rows] = towards_seer[rows] @ both
        for link in links:
            error, relative = _link_error(link, self.poses)
            system.add(
                np.array([link.camera0, link.camera1]), relative, link.information, link.information @ error
            )

        columns = (6 * self._pairs[:, :, None] + np.arange(6)).reshape(-1, 12)[self._pair]
        where, shape = (np.repeat(self._point, 12), columns.ravel()), (len(slope), 6 * len(self.poses))
        by_point = sparse.coo_matrix(
            ((coupling / np.sqrt(curvature)[self._point, None]).ravel(), where), shape
        )
        by_point = by_point.toarray() if len(self.poses) <= _DENSE_CAMERAS else by_point.tocsr()
        scaled_slope = slope / np.sqrt(curvature)
        step = system.solve(by_point.T @ by_point, by_point.T @ scaled_slope, fixed, damping)
        poses = np.array(
            [pose @ from_vector(v) for pose, v in zip(self.poses, step.reshape(-1, 6), strict=True)]
        )
        return poses, self._inverse_depth - (scaled_slope + by_point @ step) / np.sqrt(curvature)


class _CameraSystem:
    """The normal equations of the cameras, gathered from terms that each depend on one relative pose."""

    def __init__(self, cameras: int) -> None:
        self._gradient = np.zeros(6 * cameras)
        self._blocks: list[np.ndarray] = []
        self._indices: list[np.ndarray] = []

    def add(
        self, pair: np.ndarray, second_from_first: np.ndarray, hessian: np.ndarray, gradient: np.ndarray
    ) -> np.ndarray:
        """Takes derivatives by the second camera's motion, and returns the 6×12 map to both cameras'."""
        both = np.hstack([-adjoint(second_from_first), np.eye(6)])
        index = (6 * pair[:, None] + np.arange(6)).ravel()
        self._gradient[index] += gradient @ both
        self._blocks.append(both.T @ hessian @ both)
        self._indices.append(index)
        return both

    def solve(
        self, eliminated: np.ndarray, eliminated_gradient: np.ndarray, fixed: np.ndarray, damping: float
    ) -> np.ndarray:
        index, size = np.array(self._indices), len(self._gradient)
        where = (np.repeat(index, 12, axis=1).ravel(), np.tile(index, 12).ravel())
        hessian = sparse.csc_matrix((np.ravel(self._blocks), where), (size, size)) - sparse.csc_matrix(
            eliminated
        )
        free = np.flatnonzero(~np.repeat(fixed, 6))
        hessian = hessian[free][:, free]
        hessian = hessian + sparse.diags(damping * np.abs(hessian.diagonal()) + 1e-6)
        factor = splu(hessian.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
        step = np.zeros(size)
        step[free] = factor.solve((eliminated_gradient - self._gradient)[free])
        return step


def _link_error(link: Link, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    camera1_from_camera0 = invert(poses[link.camera1]) @ poses[link.camera0]
    return to_vector(invert(camera1_from_camera0 @ link.camera0_from_camera1)), camera1_from_camera0
