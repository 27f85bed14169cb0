"""Refines the pose between two views together with the depths of their points.

One estimator serves every camera: a point with a sharp depth acts as in PnP, a point without one
gives an epipolar constraint, and everything between is weighed by its uncertainty.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wam_ros.core.native import call
from wam_ros.geometry.reprojection import InverseDepths, reproject_rays
from wam_ros.geometry.rigid import from_vector, invert
from wam_ros.geometry.statistics import CAUCHY_CHI2, median

_CELLS = 6  # a side of the grid within whose cells errors may be correlated, as in kernels/regions.h
_LENGTH_VARIANCE = 100.0  # of a translation whose length is arbitrary


@dataclass(frozen=True, eq=False)
class Views:
    """N matches. Ray errors are measured in view 1."""

    rays0: np.ndarray  # (N, 2)
    rays1: np.ndarray  # (N, 2)
    depths0: InverseDepths  # every sigma finite: see InverseDepths.filled
    depths1: InverseDepths

    def __getitem__(self, index: np.ndarray) -> "Views":
        return Views(self.rays0[index], self.rays1[index], self.depths0[index], self.depths1[index])

    @cached_property
    def measurements(self) -> tuple[np.ndarray, np.ndarray]:
        """(N, 3) as seen in view 1, and the (2, N) sigmas of both views' depths."""
        measured = np.ascontiguousarray(np.column_stack([self.rays1, self.depths1.value]), float)
        return measured, np.array([self.depths0.sigma, self.depths1.sigma], float)


@dataclass(frozen=True, eq=False)
class Fit:
    camera0_from_camera1: np.ndarray
    covariance: np.ndarray
    depths0: InverseDepths  # what both views together say
    depths1: InverseDepths
    ray_error: np.ndarray  # (N,); inf behind a camera
    depth_error: np.ndarray  # (N,), the larger misfit of the two given depths, in their sigmas


class _Linearisation:
    """The weighted least-squares problem at one pose, with each point's depth solved for and eliminated."""

    def __init__(self, views: Views, pose: np.ndarray, inverse_depth: np.ndarray, ray_sigma: float) -> None:
        self.view = view = reproject_rays(invert(pose), views.rays0, inverse_depth)
        count = len(inverse_depth)
        scalars, sixes = np.empty((4, count)), np.empty((2, count, 6))
        self.residual, self._by_pose = np.empty((count, 3)), np.empty((count, 3, 6))
        call(
            "eliminate_depths", view.seen, view.by_depth, view.in_front, *views.measurements,
            inverse_depth - views.depths0.value, scalars, self.residual, self._by_pose, sixes,
            count, ray_sigma,
        )  # fmt: skip
        self.depth_information, self.depth_step, self.prior, self.chi2 = scalars
        self.coupling, self.gradients = sixes

    def each_information(self, weight: np.ndarray) -> np.ndarray:
        """(N, 36): the terms that `information` sums."""
        kept = self._by_pose.transpose(0, 2, 1) @ self._by_pose
        lost = self.coupling[:, :, None] * (self.coupling / self.depth_information[:, None])[:, None]
        return (kept - lost).reshape(-1, 36) * weight[:, None]

    def information(self, weight: np.ndarray) -> np.ndarray:
        rows = (self._by_pose * np.sqrt(weight)[:, None, None]).reshape(-1, 6)
        return rows.T @ rows - (self.coupling.T * (weight / self.depth_information)) @ self.coupling


def refine(
    views: Views,
    camera0_from_camera1: np.ndarray,
    ray_sigma: float,
    *,
    iterations: int = 8,
    free_length: bool = False,
    start: np.ndarray | None = None,
) -> Fit:
    """Robust Gauss-Newton from the given pose and, optionally, inverse depths `start`.

    With `free_length` the translation's length is unobservable, and is kept as given.
    """
    pose, inverse_depth = camera0_from_camera1, views.depths0.value if start is None else start
    for _ in range(iterations):
        system = _Linearisation(views, pose, inverse_depth, ray_sigma)
        # Widening the kernel to the typical misfit lets a poor start converge.
        weight = 1 / (1 + system.chi2 / (CAUCHY_CHI2 * max(1.0, median(system.chi2))))
        information = system.information(weight)
        covariance = _inverse(information, _along_translation(pose) if free_length else None)
        step = -covariance @ (weight @ system.gradients)
        pose = pose @ from_vector(step)
        inverse_depth = inverse_depth + system.depth_step - system.coupling @ step / system.depth_information
        if step @ information @ step < 0.3:
            break

    system = _Linearisation(views, pose, inverse_depth, ray_sigma)
    sums = region_sums(views.rays1, system.gradients * weight[:, None])
    if free_length:
        direction = _along_translation(pose)
        shifts = _shifts_without(region_sums(views.rays1, system.each_information(weight)), sums, direction)
        covariance = 0.85 * (covariance * inflation(sums, covariance, 5) + shifts.T @ shifts)  # they overlap
        covariance = covariance + _LENGTH_VARIANCE * np.outer(direction, direction)
    else:
        covariance = covariance * inflation(sums, covariance, 6)
    sigma = system.depth_information**-0.5
    view = system.view
    return Fit(
        pose,
        (covariance + covariance.T) / 2,
        InverseDepths(inverse_depth + system.depth_step, sigma),
        InverseDepths(
            view.seen[:, 2] + view.by_depth[:, 2] * system.depth_step, sigma * np.abs(view.by_depth[:, 2])
        ),
        np.where(view.in_front, np.hypot(*system.residual[:, :2].T) * ray_sigma, np.inf),
        np.maximum(np.abs(system.prior), np.abs(system.residual[:, 2])),
    )


def _along_translation(pose: np.ndarray) -> np.ndarray:
    direction = pose[:3, :3].T @ pose[:3, 3]
    return np.concatenate([np.zeros(3), direction / max(float(np.linalg.norm(direction)), 1e-12)])


def _inverse(information: np.ndarray, held: np.ndarray | None) -> np.ndarray:
    """The covariance, with the direction `held` kept still."""
    information = information + np.eye(6) * (1e-6 + 1e-12 * information)
    if held is None:
        return np.linalg.inv(information)
    basis = np.linalg.svd(held[None])[2][1:]
    return basis.T @ np.linalg.inv(basis @ information @ basis.T) @ basis


def region_sums(rays: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of the matches' (N, C) values, over each part of the image."""
    sums = np.empty((_CELLS**2, values.shape[1]))
    call("sum_regions", *(np.ascontiguousarray(each, float) for each in (rays, values)), sums, *values.shape)
    return sums


def inflation(sums: np.ndarray, covariance: np.ndarray, freedom: int) -> float:
    """How much more the regions' gradients disagree about the pose than independent errors would make them.

    Neighbouring matches share pixels and depth errors, so their number overstates what they know.
    """
    cells, scatter = int(np.count_nonzero(sums[:, 0])), np.sum(sums @ covariance * sums) / freedom
    # The fit itself absorbs part of each cell's error, and the robust kernel flattens the cost.
    return 1.5 * max(1.0, float(scatter) * cells / max(cells - freedom, 1))


def _shifts_without(informations: np.ndarray, sums: np.ndarray, held: np.ndarray) -> np.ndarray:
    """(regions, 6): how the pose would move without each region. A near object often decides a direction."""
    rest = (informations.sum(axis=0) - informations).reshape(-1, 6, 6)
    return (_inverse(rest, held) @ sums[:, :, None])[:, :, 0]
