"""Bundle adjustment of many views of one camera, with its lens and its rolling shutter.

It is Levenberg-Marquardt on the Schur complement of the points, with Cauchy's loss (Triggs et al., "Bundle
Adjustment: A Modern Synthesis", 2000). A row that is read out later sees each point where the camera's own
velocity has moved it (Albl et al., CVPR 2015). The given steps between neighbouring views are loose priors,
which hold a view that sees too few points.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial.legendre import legvander2d

from wam_ros.core.calibration import Calibration
from wam_ros.geometry import rigid
from wam_ros.geometry.camera import homogeneous, project, unproject
from wam_ros.geometry.statistics import CAUCHY_CHI2, median_length

if TYPE_CHECKING:
    from scipy.sparse import bsr_matrix

SHARP_SIDE_PX = 1280  # points in a larger image are found at this longer side, or are no more precise
_OUTLIER_PX = 2.0  # at that size
# What all views share: the logarithm of the focal length, the principal point in longer sides, three radial
# terms, and the seconds that the shutter takes across the image and down it.
_SHARED, _LENS = 8, 6
_SHARED_SIGMA = np.array([0.4, 0.015, 0.015, 0.5, 0.5, 0.5, 0.03, 0.03])
_HELD_SIGMA, _DIFFERENCE = 1e-9, 1e-6
# Of a given step: a share of its own turn and length, and a floor in radians and in scene depths.
_STEP_SHARE, _STEP_FLOOR = 0.05, 0.002
_MOST_STEPS, _CONVERGED = 40, 2e-4
_MOST_GROWTH = 3.0  # of a point's distance in one step, which must not pass through infinity
_LEAST_SIGMA_PX = 0.1  # short tracks absorb most of their own noise, and would make it seem far smaller
_STRETCHES = 12  # of the path, whose disagreement gives the focal length's σ
_WARP_DEGREE = 3  # the lowest that holds a radial distortion


@dataclass(frozen=True)
class FocalSigma:
    """Of the focal length's logarithm, in two independent parts."""

    scatter: float  # from the noise, and how far stretches of the path pull it apart (White, 1980)
    warps: float = 0.0  # from errors that the residuals do not show


@dataclass(frozen=True, eq=False)
class Scene:
    """Observations are in the order of their views, and a view has at most one of each point."""

    lens: Calibration
    poses: np.ndarray  # (V, 4, 4) world_from_camera, in the order of the path
    twists: np.ndarray  # (V, 6) [angular, linear] per second, in the camera's frame
    points: np.ndarray  # (P, 3)
    view: np.ndarray  # (N,)
    point: np.ndarray  # (N,)
    pixels: np.ndarray  # (N, 2)
    readout_s: tuple[float, float] = (0.0, 0.0)

    def delays_s(self, pixels: np.ndarray) -> np.ndarray:
        """How long after the image's middle these were exposed."""
        return (pixels / self.lens.size - 0.5) @ self.readout_s

    def in_cameras(self) -> np.ndarray:
        """(N, 3): each observation's point, when the image's middle was exposed."""
        offsets = self.points[self.point] - self.poses[self.view, :3, 3]
        return np.einsum("nji,nj->ni", self.poses[self.view, :3, :3], offsets)

    def seen_from(self, view: int) -> tuple[np.ndarray, np.ndarray]:
        """The points that lie within a view, hidden or not, and their pixels."""
        still, twist = rigid.transform(rigid.invert(self.poses[view]), self.points), self.twists[view]
        ahead = np.flatnonzero(still[:, 2] > 0)
        rays = still[ahead, :2] / still[ahead, 2:]
        pixels = project(self.lens, rays)
        inside = np.flatnonzero(((pixels >= 0) & (pixels < self.lens.size)).all(axis=1))
        # Far outside the view, a lens polynomial folds rays back into the image.
        inside = inside[np.abs(unproject(self.lens, pixels[inside]) - rays[inside]).max(axis=1) < 1e-3]
        still = still[ahead[inside]]
        moved = still - self.delays_s(pixels[inside])[:, None] * (np.cross(twist[:3], still) + twist[3:])
        return ahead[inside], np.nan_to_num(project(self.lens, moved[:, :2] / moved[:, 2:]))

    def errors_px(self) -> np.ndarray:
        """Infinite for a point behind its camera."""
        return _Projection(self).errors

    def keeping(self, wanted: np.ndarray, fewest_views: int = 2) -> "Scene":
        """Only these observations, and only the points that enough of them see."""
        wanted = (
            wanted & (np.bincount(self.point[wanted], minlength=len(self.points)) >= fewest_views)[self.point]
        )
        used, point = np.unique(self.point[wanted], return_inverse=True)
        return replace(
            self, points=self.points[used], view=self.view[wanted], point=point, pixels=self.pixels[wanted]
        )

    def without_outliers(self, fewest_views: int) -> "Scene":
        limit_px = _OUTLIER_PX * max(max(self.lens.size) / SHARP_SIDE_PX, 1.0)
        return self.keeping(self.errors_px() < limit_px, fewest_views)

    def bearings(self) -> np.ndarray:
        """(N, 3) unit vectors in the world. Zero where the lens has no ray."""
        rays = homogeneous(unproject(self.lens, self.pixels))
        rays = np.nan_to_num(rays / np.linalg.norm(rays, axis=1, keepdims=True))
        return np.einsum("nij,nj->ni", self.poses[self.view, :3, :3], rays)

    def by_point(self, values: np.ndarray) -> np.ndarray:
        """Sums the observations' values."""
        return _sums(self.point, values, len(self.points))


def triangulated(scene: Scene) -> Scene:
    """With each point nearest to its rays. One whose rays do not meet ahead is put far away."""
    bearings, centres = scene.bearings(), scene.poses[scene.view, :3, 3]
    across = np.eye(3) - bearings[:, :, None] * bearings[:, None]
    normal, pull = scene.by_point(across), scene.by_point(across @ centres[..., None])
    points = np.linalg.solve(normal + 1e-9 * np.eye(3), pull)[..., 0]
    ranges = np.einsum("ni,ni->n", points[scene.point] - centres, bearings)
    far = 10 * float(np.median(np.abs(ranges))) if len(ranges) else 0.0
    behind = scene.by_point((ranges <= 0).astype(float))[scene.point] > 0
    points[scene.point[behind]] = (centres + far * bearings)[behind]
    return replace(scene, points=points)


def adjusted(scene: Scene, given: np.ndarray, *, lens: bool, shutter: bool) -> tuple[Scene, FocalSigma]:
    """`given` are the poses whose steps are the priors.

    The result lies as near to those poses as a similarity can bring it.
    """
    scene = scene.keeping(np.isfinite(scene.errors_px()))
    if not len(scene.points):
        return scene, FocalSigma(float(_SHARED_SIGMA[0]))
    # A sensor's lines run along its longer side, also in a phone's video that has been turned upright.
    # Only that way is free: in a steady pan, a shutter that moves across would pass for a focal length.
    is_upright = scene.lens.height > scene.lens.width
    free = np.array([*[lens] * _LENS, shutter and is_upright, shutter and not is_upright])
    priors, damping = _Priors(scene, given, np.where(free, _SHARED_SIGMA, _HELD_SIGMA)), 1e-6
    for _ in range(_MOST_STEPS):
        equations = _Equations(scene, priors, free)
        while damping < 1e4:
            trial = equations.stepped(damping)
            if (gain := 1 - equations.cost(trial) / equations.start_cost) > 0:
                scene, damping = trial, max(damping / 10, 1e-9)
                break
            damping *= 10
        if gain < _CONVERGED:
            break
    return _aligned(scene, given), equations.focal_sigma() if lens else FocalSigma(0.0)


class _Projection:
    def __init__(self, scene: Scene) -> None:
        self.still, twists = scene.in_cameras(), scene.twists[scene.view]
        self.velocities = -np.cross(twists[:, :3], self.still) - twists[:, 3:]
        moved = self.still + scene.delays_s(scene.pixels)[:, None] * self.velocities
        ahead = moved[:, 2] > 0
        self.depths = np.where(ahead, moved[:, 2], 1.0)
        self.rays = moved[:, :2] / self.depths[:, None]
        self.pixels = project(scene.lens, self.rays)
        self.residuals = np.where(
            ahead[:, None] & np.isfinite(self.pixels), self.pixels - scene.pixels, np.inf
        )
        self.errors = np.hypot(*self.residuals.T)


class _Priors:
    """On the steps between views, and on what the views share."""

    def __init__(self, scene: Scene, given: np.ndarray, shared_sigma: np.ndarray) -> None:
        self._steps, depth = _steps(given), float(np.median(scene.in_cameras()[:, 2]))
        sizes = np.linalg.norm(np.array(list(map(rigid.to_vector, self._steps))).reshape(-1, 2, 3), axis=2)
        self._weights = np.repeat(_STEP_SHARE * sizes + _STEP_FLOOR * np.array([1, depth]), 3, axis=1) ** -2
        self.shared_weights, self._shared = shared_sigma**-2, _shared(scene)
        self._shared[1:3] = np.where(shared_sigma[1:3] > _HELD_SIGMA, 0, self._shared[1:3])

    def _errors(self, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
        errors = np.array(list(map(rigid.to_vector, np.linalg.inv(self._steps) @ _steps(scene.poses))))
        return errors, 1 + (self._weights * errors**2).sum(axis=1) / 6

    def cost(self, scene: Scene) -> float:
        shared = self.shared_weights @ (_shared(scene) - self._shared) ** 2
        return float(6 * np.log(self._errors(scene)[1]).sum() + shared)

    def add(self, scene: Scene, normal: np.ndarray, gradient: np.ndarray) -> None:
        errors, excess = self._errors(scene)
        for n, step in enumerate(_steps(scene.poses)):
            jacobian, at = (
                np.hstack([-rigid.adjoint(rigid.invert(step)), np.eye(6)]),
                slice(6 * n, 6 * n + 12),
            )
            weighted = jacobian.T * self._weights[n] / excess[n]
            normal[at, at] += weighted @ jacobian
            gradient[at] += weighted @ errors[n]
        normal[-_SHARED:, -_SHARED:] += np.diag(self.shared_weights)
        gradient[-_SHARED:] += self.shared_weights * (_shared(scene) - self._shared)


class _Equations:
    """The normal equations at one scene. The unknowns besides points are the poses, then what is shared."""

    def __init__(self, scene: Scene, priors: _Priors, free: np.ndarray) -> None:
        self._scene, self._priors, self._free, seen = scene, priors, free, _Projection(scene)
        self._sigma = max(float(np.median(seen.errors)) / median_length(2), _LEAST_SIGMA_PX)
        self.start_cost = float(self._costs(seen.errors).sum()) + priors.cost(scene)
        self._roots, self._residuals = self._whitened(seen)
        self._by_pose, self._by_point, self._by_shared = (
            np.nan_to_num(own * self._roots[:, None, None]) for own in _jacobians(scene, seen, free)
        )
        views = len(scene.poses)
        self._normal, self._gradient = np.zeros((6 * views + _SHARED,) * 2), np.zeros(6 * views + _SHARED)
        self._starts = np.searchsorted(scene.view, np.arange(views + 1))
        rows = np.concatenate([self._by_pose, self._by_shared, self._residuals[..., None]], axis=2)
        for n, own in enumerate(np.split(rows.reshape(-1, 7 + _SHARED), 2 * self._starts[1:-1])):
            at, products = np.r_[6 * n : 6 * n + 6, -_SHARED:0], own.T @ own
            self._normal[np.ix_(at, at)] += products[:-1, :-1]
            self._gradient[at] += products[:-1, -1]
        priors.add(scene, self._normal, self._gradient)
        products = self._by_point.swapaxes(1, 2) @ np.concatenate([self._by_point, rows], axis=2)
        self._pose_point = products[:, :, 3:9].swapaxes(1, 2)
        sums = scene.by_point(np.delete(products, slice(3, 9), axis=2))
        self._points_normal, self._points_rest = sums[:, :, :3], sums[:, :, 3:]

    def cost(self, scene: Scene) -> float:
        return float(self._costs(scene.errors_px()).sum()) + self._priors.cost(scene)

    def stepped(self, damping: float) -> Scene:
        from scipy.linalg import cho_solve

        scene, (factor, gradient, roots, coupling, rest) = self._scene, self._reduced(damping)
        step = -cho_solve(factor, gradient, check_finite=False)
        pull = coupling.T @ step[:-_SHARED] + rest @ np.append(step[-_SHARED:], 1)
        points = _moved_points(scene, -np.einsum("pji,pj->pi", roots, pull.reshape(-1, 3)))
        moves = np.array(list(map(rigid.from_vector, step[:-_SHARED].reshape(-1, 6))))
        shared = (step[-_SHARED:] * self._free).clip(-0.5, 0.5)
        return self._settled(_with_shared(replace(scene, poses=scene.poses @ moves, points=points), shared))

    def focal_sigma(self) -> FocalSigma:
        from scipy.linalg import cho_solve

        unit, scene = np.eye(1, len(self._gradient), len(self._gradient) - _SHARED)[0], self._scene
        factor, _, roots, coupling, rest = self._reduced(1e-9)
        response = cho_solve(factor, unit, check_finite=False)
        poses, shared = response[:-_SHARED], response[-_SHARED:]
        points = -np.einsum("pji,pj->pi", roots, (coupling.T @ poses + rest[:, :-1] @ shared).reshape(-1, 3))
        # (N, 2): how far the estimate moves with each whitened residual.
        gains = self._by_shared @ shared + np.einsum("nij,nj->ni", self._by_point, points[scene.point])
        gains += np.einsum("nij,nj->ni", self._by_pose, poses.reshape(-1, 6)[scene.view])
        middle = scene.by_point(scene.view.astype(float)) / np.bincount(scene.point)
        stretch = (middle * _STRETCHES / len(scene.poses)).astype(int)[scene.point]
        shifts = np.bincount(stretch, np.einsum("ni,ni->n", gains, self._residuals))
        pulls = gains * self._roots[:, None] * self._sigma
        warps = _warp_sigma(pulls, 2 * scene.pixels / scene.lens.size - 1, scene.view)
        return FocalSigma(float(np.sqrt(response @ unit + shifts @ shifts)), warps)

    def _costs(self, errors_px: np.ndarray) -> np.ndarray:
        bounded = np.minimum(errors_px, max(self._scene.lens.size))
        return CAUCHY_CHI2 * np.log1p((bounded / self._sigma) ** 2 / CAUCHY_CHI2)

    def _whitened(self, seen: _Projection) -> tuple[np.ndarray, np.ndarray]:
        """The roots of the weights, and the residuals times those."""
        roots = 1 / np.hypot(self._sigma, seen.errors / CAUCHY_CHI2**0.5)
        return roots, np.where(np.isfinite(seen.residuals), seen.residuals, 0) * roots[:, None]

    def _settled(self, scene: Scene) -> Scene:
        """With each point moved by a step of its own, if that helps it (Jeong et al., CVPR 2010).

        This straightens the curved valley along which a focal length trades against the whole path.
        """
        roots, residuals = self._whitened(seen := _Projection(scene))
        by_point = np.nan_to_num(_by_point(scene, _by_place(scene, seen)) * roots[:, None, None])
        sums = scene.by_point(by_point.swapaxes(1, 2) @ np.dstack([by_point, residuals]))
        steps = np.linalg.solve(_damped(sums[..., :3], 1e-7), sums[..., 3:])[..., 0]
        trial = replace(scene, points=_moved_points(scene, -steps))
        is_better = scene.by_point(self._costs(trial.errors_px()) - self._costs(seen.errors)) < 0
        return replace(scene, points=np.where(is_better[:, None], trial.points, scene.points))

    def _reduced(
        self, damping: float
    ) -> tuple[tuple[np.ndarray, bool], np.ndarray, np.ndarray, "bsr_matrix", np.ndarray]:
        """Without the points: Cholesky's factor and the gradient. The rest gives the points' step back."""
        from scipy.linalg import cho_factor
        from scipy.sparse import bsr_matrix

        scene, own = self._scene, self._points_normal
        roots = np.linalg.inv(np.linalg.cholesky(_damped(own, damping)))
        blocks = self._pose_point @ roots[scene.point].swapaxes(1, 2)
        coupling = bsr_matrix((blocks, scene.point, self._starts), (6 * len(scene.poses), 3 * len(own)))
        rest = (roots @ self._points_rest).reshape(-1, _SHARED + 1)
        taken = np.vstack([coupling @ rest, rest[:, :-1].T @ rest])
        normal = self._normal + damping * np.diag(np.diag(self._normal))
        normal[:-_SHARED, :-_SHARED] -= (coupling @ coupling.T).toarray()
        normal[:, -_SHARED:] -= taken[:, :-1]  # Cholesky's method reads only the upper half
        return cho_factor(normal, check_finite=False), self._gradient - taken[:, -1], roots, coupling, rest


def _warp_sigma(pulls: np.ndarray, places: np.ndarray, view: np.ndarray) -> float:
    """The σ that smooth warps of the images give an estimate, if they are as large as the points' noise.

    No lens is quite its model, and no shutter or stabiliser leaves a view quite rigid. More points do not
    average such a warp out, and an adjustment absorbs much of it, so that its residuals do not show it. How
    far it moves the estimate depends on the camera's motion. This is a consider analysis (Tapley, Schutz and
    Born, Statistical Orbit Determination, 2004) of one warp that all views share, and one for each view.

    `pulls` (N, 2) are the estimate's changes when a point's x or y moves by the noise's σ. `places` (N, 2)
    are those points, from -1 to 1 across the image.
    """
    orders = np.indices((_WARP_DEGREE + 1,) * 2).reshape(2, -1)
    x, y = places.T
    terms = legvander2d(x, y, [_WARP_DEGREE] * 2) * np.sqrt(np.prod(2 * orders + 1, axis=0))  # RMS 1
    terms = terms[:, orders.sum(axis=0) <= _WARP_DEGREE]
    shifts = np.array([np.bincount(view, term * pull) for term in terms.T for pull in pulls.T])
    return float(np.sqrt((np.sum(shifts.sum(axis=1) ** 2) + np.sum(shifts**2)) / terms.shape[1]))


def _jacobians(scene: Scene, seen: _Projection, free: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of each pixel: by its camera's own motion, by its point, and by what is shared."""
    by_place = _by_place(scene, seen)
    by_pose = np.concatenate([np.cross(by_place, seen.still[:, None]), -by_place], axis=2)
    by_shared = np.zeros((len(by_place), 2, _SHARED))
    for n in np.flatnonzero(free[:_LENS]):
        lens = _with_shared(scene, _DIFFERENCE * np.eye(_SHARED)[n]).lens
        by_shared[..., n] = (project(lens, seen.rays) - seen.pixels) / _DIFFERENCE
    if free[_LENS:].any():
        by_shared[..., _LENS:] = (by_place @ seen.velocities[..., None]) * (
            scene.pixels / scene.lens.size - 0.5
        )[:, None]
    return by_pose, _by_point(scene, by_place), by_shared


def _by_place(scene: Scene, seen: _Projection) -> np.ndarray:
    """(N, 2, 3): of each pixel, by its point in the camera's frame."""
    moved = [project(scene.lens, seen.rays + step) - seen.pixels for step in _DIFFERENCE * np.eye(2)]
    along = -moved[0] * seen.rays[:, :1] - moved[1] * seen.rays[:, 1:]
    return np.dstack([*moved, along]) / (_DIFFERENCE * seen.depths)[:, None, None]


def _by_point(scene: Scene, by_place: np.ndarray) -> np.ndarray:
    return by_place @ scene.poses[:, :3, :3].swapaxes(1, 2)[scene.view]


def _moved_points(scene: Scene, steps: np.ndarray) -> np.ndarray:
    """Takes the steps in direction and inverse distance from a camera, in which pixels are nearly linear."""
    anchors = np.zeros_like(scene.points)
    anchors[scene.point] = scene.poses[scene.view, :3, 3]
    offsets = scene.points - anchors
    outwards = np.sum(steps * offsets, axis=1, keepdims=True) / (
        np.sum(offsets**2, axis=1, keepdims=True) + 1e-30
    )
    return anchors + (offsets * (1 - outwards) + steps) / (1 - outwards).clip(1 / _MOST_GROWTH, _MOST_GROWTH)


def _damped(normals: np.ndarray, damping: float) -> np.ndarray:
    """Also keeps a point that has no parallax, or no weight, from being singular."""
    sizes = np.trace(normals, axis1=1, axis2=2)[:, None, None]
    return normals + damping * normals * np.eye(3) + (1e-9 * sizes + 1e-12) * np.eye(3)


def _shared(scene: Scene) -> np.ndarray:
    lens, (terms, radial) = scene.lens, _terms(scene.lens)
    centre = (np.array([lens.cx, lens.cy]) - (np.array(lens.size) - 1) / 2) / max(lens.size)
    return np.array([np.log(lens.fx), *centre, *terms[radial], *scene.readout_s])


def _with_shared(scene: Scene, step: np.ndarray) -> Scene:
    lens, (across_s, down_s) = scene.lens, (scene.readout_s + step[_LENS:]).tolist()
    if step[:_LENS].any():
        gain, (cx, cy) = np.exp(step[0]), step[1:3] * max(lens.size) + (lens.cx, lens.cy)
        terms, radial = _terms(lens)
        terms[radial] += step[3:_LENS]
        lens = replace(lens, fx=lens.fx * gain, fy=lens.fy * gain, cx=cx, cy=cy, distortion=tuple(terms))
    return replace(scene, lens=lens, readout_s=(across_s, down_s))


def _terms(lens: Calibration) -> tuple[np.ndarray, list[int]]:
    """Its distortion, and where the first three radial terms are in that."""
    radial, count = ([0, 1, 2], 4) if lens.model == "equidistant" else ([0, 1, 4], 5)
    return np.append(lens.distortion, np.zeros(max(count - len(lens.distortion), 0))), radial


def _steps(poses: np.ndarray) -> np.ndarray:
    return np.linalg.inv(poses[:-1]) @ poses[1:]


def _sums(index: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    columns = values.reshape(len(values), int(np.prod(values.shape[1:]))).T
    return np.column_stack([np.bincount(index, own, count) for own in columns]).reshape(
        count, *values.shape[1:]
    )


def _aligned(scene: Scene, given: np.ndarray) -> Scene:
    """The turn comes from the orientations, since positions along a line do not fix it."""
    u, _, vt = np.linalg.svd((given[:, :3, :3] @ scene.poses[:, :3, :3].swapaxes(1, 2)).sum(axis=0))
    turn = (u * [1, 1, np.linalg.det(u @ vt)]) @ vt
    own, theirs = scene.poses[:, :3, 3], given[:, :3, 3]
    spreads = [float(np.linalg.norm(places - places.mean(axis=0))) for places in (own, theirs)]
    scale = spreads[1] / spreads[0] if all(spreads) else 1.0

    def moved(places: np.ndarray) -> np.ndarray:
        return scale * (places - own.mean(axis=0)) @ turn.T + theirs.mean(axis=0)

    poses = np.array(list(map(rigid.make_pose, turn @ scene.poses[:, :3, :3], moved(own))))
    return replace(
        scene, poses=poses, points=moved(scene.points), twists=scene.twists * np.repeat([1, scale], 3)
    )
