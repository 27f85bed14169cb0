"""Bundle adjustment: Levenberg-Marquardt on poses, with landmarks eliminated in `kernels/bundle.c`.

Measured inverse depths may share one unknown offset. A stereo rig has one once its cameras have turned a
little since calibration, and a tenth of a pixel of it lengthens a car's path by a percent.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wam_ros.core.native import call
from wam_ros.estimator.equations import DOF, LENS, SHARED, NormalEquations
from wam_ros.estimator.factors import Factor
from wam_ros.estimator.shutter import FIRST_SKEW_SIGMA, skew_evidence, skew_sigma
from wam_ros.estimator.tables import Cameras, Landmarks, Observations
from wam_ros.geometry.refinement import inflation, region_sums
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.geometry.rigid import from_vector
from wam_ros.geometry.statistics import CAUCHY_CHI2, UNUSUAL, median, median_length, robust_sigma

DENSE_CAMERAS = 50  # the largest window, whose marginalisation needs dense equations
_CAMERAS_FOR_SKEW = 4  # with fewer, the caller says how large skews are
_CAMERAS_FOR_CORRELATION = 5
_CONVERGED_CHI2 = 0.3  # a step this short, in the solution's own sigmas, changes nothing
_CONVERGED_CAMERAS = 8  # a larger bundle may take that step for each so many of its cameras
_NOISE_TOLERANCE = 1.25


@dataclass(frozen=True)
class Noise:
    """The standard deviations of an observation of weight one."""

    ray: float
    inverse_depth: float
    skew: float = FIRST_SKEW_SIGMA  # of a camera's, about zero


@dataclass(frozen=True, eq=False)
class Solution:
    cameras: Cameras
    shared: np.ndarray  # (SHARED,)
    noise: Noise
    depths: InverseDepths  # of each landmark in its host. The sigmas take the poses as known.
    errors: np.ndarray  # (M, 3) of each observation's ray and inverse depth; inf behind its camera
    scores: np.ndarray  # (M, DOF): each observation's share of its own camera's gradient
    equations: NormalEquations

    @property
    def ray_errors(self) -> np.ndarray:
        return np.sqrt(self.errors[:, 0] ** 2 + self.errors[:, 1] ** 2)  # np.hypot takes ten times as long

    @property
    def lens_gain(self) -> float:
        """Roughly how far the cost would rise if the lens were held as it was stated."""
        return float(self.shared[LENS] @ self.equations.shared_information()[LENS, LENS] @ self.shared[LENS])

    @property
    def offset_gain(self) -> float:
        """Roughly how far the cost would fall if the depths' offset, which was held, were estimated."""
        return float(-self.equations.solve(0.0, with_offset=True) @ self.equations.gradient)


def explains(gain: float, pattern: float) -> bool:
    """Whether an estimate that lowers the cost by `gain` is two sigmas from the stated calibration.

    A camera that is wrong in other ways leaves a fixed `pattern` in the cost, and as much again may have
    passed for the estimate. That bends a map: over flat ground, a dome looks like radial distortion (James
    and Robson 2014).
    """
    return gain > UNUSUAL**2 * (pattern + 1)


class Bundle:
    """`observations` must be sorted by landmark. `free` marks the cameras that may move.

    A measured depth counts as `depth_share` of an independent one. The `lensed` cameras share a lens whose
    error is estimated.
    """

    def __init__(
        self,
        landmarks: Landmarks,
        observations: Observations,
        free: np.ndarray,
        factors: Sequence[Factor] = (),
        depth_share: float = 1.0,
        lensed: np.ndarray | None = None,
    ) -> None:
        self._lensed = lensed if lensed is not None and lensed.any() else None
        self._landmarks, self._observations, self._factors = landmarks, observations, factors
        self._free = np.flatnonzero(free)
        self.place_of = np.where(free, np.cumsum(free) - 1, -1)
        self._first = np.searchsorted(observations.landmark, np.arange(len(landmarks) + 1))
        self._prior = np.column_stack([landmarks.prior_mean, landmarks.prior_sigma**-2.0])
        self._has_depth = np.isfinite(observations.inverse_depth)
        self._has_ray = observations.camera != landmarks.host[observations.landmark]
        self._measured = np.column_stack(
            [observations.ray, np.where(self._has_depth, observations.inverse_depth, 0.0)]
        )
        self._weights = np.column_stack(
            [self._has_ray * observations.weight**2, self._has_depth * depth_share]
        )
        count = len(self._free)
        self._pairs = None if count <= DENSE_CAMERAS else self._joined_pairs()
        self._block_of = np.arange(count * count, dtype=np.int32).reshape(count, count)
        if self._pairs is not None:
            self._block_of[:] = -1
            self._block_of[tuple(self._pairs)] = np.arange(self._pairs.shape[1])

    def solve(
        self,
        cameras: Cameras,
        noise: Noise,
        iterations: int,
        *,
        least_noise: Noise | None = None,
        shared: np.ndarray | None = None,
        free_offset: bool = False,
    ) -> Solution:
        """With `least_noise`, the noise is measured from the residuals as it goes, and starts at `noise`."""
        shared = np.zeros(SHARED) if shared is None else shared
        best, damping = self.linearise(cameras, shared, noise, self._landmarks.inverse_depth), 1e-6
        for iteration in range(iterations if len(self._free) else 0):
            if least_noise and (measured := self._measure_noise(best, least_noise, iteration)) != best.noise:
                best = self.linearise(best.cameras, best.shared, measured, best.depths.value)
            step = best.equations.solve(damping, with_offset=free_offset)
            if -step @ best.equations.gradient < _CONVERGED_CHI2 * max(
                1, len(self._free) / _CONVERGED_CAMERAS
            ):
                break
            moved = Cameras(best.cameras.pose.copy(), best.cameras.skew.copy())
            for camera, motion in zip(self._free, step[:-SHARED].reshape(-1, DOF), strict=True):
                moved.pose[camera] = moved.pose[camera] @ from_vector(motion)
                moved.skew[camera] += motion[6:]
            tried = self.linearise(moved, best.shared + step[-SHARED:], best.noise, best.depths.value)
            if tried.equations.cost < best.equations.cost:
                best, damping = tried, max(damping / 10, 1e-9)
            elif (damping := max(100 * damping, 1e-4)) > 1:
                break
        return best

    def linearise(
        self, cameras: Cameras, shared: np.ndarray, noise: Noise, inverse_depth: np.ndarray
    ) -> Solution:
        """Moves the landmarks to suit `cameras`, starting from `inverse_depth`."""
        landmarks, count = self._landmarks, len(self._observations)
        equations = NormalEquations(self._block_of, self._pairs)
        inverse_depth, information = np.array(inverse_depth, float), np.empty(len(landmarks))
        errors, scores = np.empty((count, 3)), np.empty((count, DOF))
        weights = self._weights * (noise.ray**-2, noise.inverse_depth**-2)
        # A depth is read where its landmark was found, so on a slanted surface it has the ray's noise too.
        # Taken for outliers instead, a floor's depths would pitch the path.
        weights[:, 1] /= 1 + np.square(self._observations.slope * (noise.ray / noise.inverse_depth))
        call(
            "bundle_equations", np.ascontiguousarray(cameras.pose), np.ascontiguousarray(cameras.skew),
            self._lensed, shared, self.place_of, landmarks.host, landmarks.ray, self._prior, inverse_depth,
            information, self._first, self._observations.camera, self._measured, weights, errors, scores,
            self._block_of, equations.blocks, equations.shared_rows, equations.gradient, equations.cost,
            len(cameras), len(landmarks), count, len(self._free), CAUCHY_CHI2,
        )  # fmt: skip
        equations.add_skew_prior(self.place_of[self._free], cameras.skew[self._free], noise.skew**-2)
        for factor in self._factors:
            equations.add(self.place_of[factor.cameras], *factor.linearise(cameras[factor.cameras], shared))
        depths = InverseDepths(inverse_depth, information**-0.5)
        return Solution(cameras, shared, noise, depths, errors, scores, equations)

    def correlation(self, solution: Solution) -> float:
        """How far the cameras' real variances exceed what independent observations would leave.

        Neighbouring observations share their errors. How much the regions of an image disagree about its
        camera measures that: a cluster-robust estimate (Liang and Zeger 1986).
        """
        factors = []
        for camera in self._free[:: -1 - len(self._free) // _CAMERAS_FOR_CORRELATION]:
            own = np.flatnonzero((self._observations.camera == camera) & self._has_ray)
            if len(own) > DOF:
                covariance = np.linalg.inv(solution.equations.block(self.place_of[camera]))
                sums = region_sums(self._observations.ray.take(own, 0), solution.scores.take(own, 0))
                factors.append(inflation(sums, covariance, DOF))
        return sum(factors) / len(factors) if factors else 1.0

    def fixed_pattern(self, solution: Solution) -> float:
        """The part of the cost that errors common to a region of the image make, in all cameras alike."""
        rows = np.flatnonzero(self._has_ray & np.isfinite(solution.errors[:, 0]))
        errors, weights = solution.errors[rows, :2], self._weights[rows, :1] / solution.noise.ray**2
        weights /= 1 + weights * np.square(errors).sum(axis=1, keepdims=True) / CAUCHY_CHI2
        sums = region_sums(self._observations.ray[rows], np.hstack([weights * errors, weights]))
        sums = sums[sums[:, 2] > 0]
        return max(float(np.sum(sums[:, :2] ** 2 / sums[:, 2:] - 1)), 0.0)  # less what noise would make

    def _measure_noise(self, solution: Solution, least: Noise, iteration: int) -> Noise:
        """Keeps the present noise while the residuals roughly agree, which saves a linearisation."""
        observations, noise = self._observations, solution.noise
        rays = (solution.ray_errors * observations.weight)[self._has_ray]
        rays = rays[np.isfinite(rays)]
        ray, inverse_depth = noise.ray, noise.inverse_depth
        # A landmark's own depth absorbs a share of its errors, as far as its prior lets it move.
        absorbed = 1 - self._prior[:, 1] * solution.depths.sigma**2
        kept = max(1 - absorbed.sum() / max(2 * len(rays) + self._has_depth.sum(), 1), 0.5) ** 0.5
        if len(rays):
            ray = max(median(rays) / median_length(2) / kept, least.ray)
        compared = self._has_depth & self._has_ray & np.isfinite(solution.errors[:, 2])
        if compared.sum() >= 8:
            errors, measured = solution.errors[:, 2][compared], self._measured[:, 2][compared]
            if len(self._free) > 1:  # or the scale is given
                # An error of the scale is no noise. Taken for it, it would weaken the depths that correct it.
                errors -= median(errors / measured) * measured
            inverse_depth = max(robust_sigma(errors) / kept, least.inverse_depth)
        skew = noise.skew
        if len(self._free) >= _CAMERAS_FOR_SKEW and iteration % 2:  # it is dear, and changes slowly
            covariance = np.linalg.inv(solution.equations.block(self.place_of[self._free]))
            skew = skew_sigma(
                skew_evidence(solution.cameras.skew[self._free], covariance, skew, self.correlation(solution))
            )
        changes = ray / noise.ray, inverse_depth / noise.inverse_depth, skew / noise.skew
        same = all(1 / _NOISE_TOLERANCE < change < _NOISE_TOLERANCE for change in changes)
        return noise if same else Noise(ray, inverse_depth, skew)

    def _joined_pairs(self) -> np.ndarray:
        """(2, N): the places of every two free cameras that share a landmark or a factor."""
        from scipy import sparse  # slow to import, and a window never needs it

        landmarks, observations = self._landmarks, self._observations
        groups = [observations.landmark, np.arange(len(landmarks))]
        groups += [np.full(len(f.cameras), len(landmarks) + index) for index, f in enumerate(self._factors)]
        cameras = np.concatenate([observations.camera, landmarks.host, *(f.cameras for f in self._factors)])
        group, place = np.concatenate(groups), self.place_of[cameras]
        shape = len(landmarks) + len(self._factors), len(self._free)
        member = sparse.csr_matrix(
            (np.ones((place >= 0).sum()), (group[place >= 0], place[place >= 0])), shape
        )
        joined = (member.T @ member + sparse.identity(shape[1])).tocsr().sorted_indices().tocoo()
        return np.stack([joined.row, joined.col])
