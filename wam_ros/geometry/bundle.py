"""Bundle adjustment over tracks whose points are an inverse depth along their first ray.

That leaves one unknown a point, so eliminating the points is a division, and distant points behave.

Measured inverse depths share one unknown offset. A stereo rig has one once its cameras have turned a little
since calibration, and a tenth of a pixel of it lengthens a car's path by a percent. It can be told from scale
only by being the same for near and far points, so it is left at zero in a scene that lacks either.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from wam_ros.geometry.camera import homogeneous
from wam_ros.geometry.normal_equations import NormalEquations
from wam_ros.geometry.reprojection import InverseDepths, Reprojection, reproject, robust_sigma
from wam_ros.geometry.rigid import adjoint, from_vector, invert, to_vector

_CAUCHY_CHI2 = 6.0
_LINK_CHI2 = 12.0
_BEHIND_CHI2 = 1e4
_DENSE_CAMERAS = 24
_OFFSET_DEPTH_RANGE = 5.0
_OFFSET_SIGMA = 0.01  # as a share of the typical inverse depth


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


@dataclass(frozen=True, eq=False)
class _State:
    poses: np.ndarray  # (K, 4, 4) world_from_camera
    inverse_depth: np.ndarray  # (P,)
    offset: float  # measured inverse depth less the true one


@dataclass(frozen=True, eq=False)
class _Residuals:
    """Whitened, each beside its whitening."""

    sightings: np.ndarray  # (M, 3): the ray and the inverse depth
    weight: np.ndarray
    anchors: np.ndarray  # (P,): the inverse depth
    anchor_weight: np.ndarray

    def chi2(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        squares = self.sightings**2
        return squares[:, 0] + squares[:, 1], squares[:, 2], self.anchors**2

    def robust(self) -> "_Residuals":
        ray, depth, anchor = ((1 + chi2 / _CAUCHY_CHI2) ** -0.5 for chi2 in self.chi2())
        kept = np.column_stack([ray, ray, depth])
        return _Residuals(
            self.sightings * kept, self.weight * kept, self.anchors * anchor, self.anchor_weight * anchor
        )


class Bundle:
    """Poses are (K, 4, 4) world_from_camera. With `metric`, depths are measurements; otherwise, guesses."""

    def __init__(
        self, poses: np.ndarray, observations: Observations, focal_px: float, *, metric: bool
    ) -> None:
        self._metric, self._pixel = metric, 1 / focal_px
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
        # Each step along a track adds its own error.
        steps = np.cumsum(later)
        self._trust = (steps - np.maximum.accumulate(steps * first))[later][grouped, None] ** -0.5
        known = np.concatenate([d.value[d.known] for d in (self._prior, self._measured)])
        self._typical = float(np.median(known)) if len(known) else 1.0
        far, near = np.quantile(known, [0.05, 0.95]) if len(known) else (1.0, 1.0)
        self._offset_shows = metric and near > _OFFSET_DEPTH_RANGE * far
        self._guess = self._prior.filled(self._typical).value
        self._state = _State(poses.copy(), self._guess, 0.0)
        self._ray_sigma, self._depth_sigma = self._pixel, 0.02 * self._typical

    @property
    def poses(self) -> np.ndarray:
        return self._state.poses

    def solve(self, links: Sequence[Link], fixed: np.ndarray, iterations: int) -> None:
        """Levenberg-Marquardt on the cameras not marked in `fixed`, with the noise measured as it goes."""
        if not len(self._point) or fixed.all():
            return
        for _ in range(2):
            self._settle_points()
        held, damping = np.append(fixed.repeat(6), not self._offset_shows), 1e-6
        view = self._reproject(self._state)
        for _ in range(iterations):
            self._measure_noise(view)
            before = self._cost(view, self._state, links)
            while damping < 1:
                state = self._step(view, links, held, damping)
                moved = self._reproject(state)
                if (after := self._cost(moved, state, links)) < before:
                    self._state, view, damping = state, moved, max(damping / 10, 1e-9)
                    break
                damping *= 100
            if not before - after > 3e-4 * before:
                break

    def scale_changes(self) -> np.ndarray:
        """(K,): for each camera, the adjusted depths over the given ones."""
        seen = self._reproject(self._state).seen[:, 2]
        camera = np.concatenate([self._pairs[self._pair, 1], self._pairs[self._pair, 0]])
        given = np.concatenate([self._measured.value, self._prior.value[self._point]])
        adjusted = np.concatenate([seen, self._state.inverse_depth[self._point]])
        usable = (given > 0) & (adjusted > 0)
        camera, ratio = camera[usable], given[usable] / adjusted[usable]
        order = np.lexsort((ratio, camera))
        counts = np.bincount(camera, minlength=len(self.poses))
        changes, enough = np.ones(len(self.poses)), counts >= 10
        changes[enough] = ratio[order][(np.cumsum(counts) - counts // 2 - 1)[enough]]
        return changes

    def _relative(self, poses: np.ndarray) -> np.ndarray:
        return np.linalg.inv(poses)[self._pairs[:, 1]] @ poses[self._pairs[:, 0]]

    def _reproject(self, state: _State) -> Reprojection:
        relative = self._relative(state.poses)[self._pair, :3]
        rotated = np.einsum("mij,mj->mi", relative[:, :, :3], self._anchor_ray)
        return reproject(rotated, relative[:, :, 3], state.inverse_depth[self._point])

    def _errors(self, view: Reprojection, state: _State) -> np.ndarray:
        errors = view.seen - self._target
        errors[:, 2] += state.offset
        return errors

    def _measure_noise(self, view: Reprojection) -> None:
        errors = self._errors(view, self._state) * self._trust
        # The points' own depths absorb up to half of the ray errors.
        absorbed = len(self._guess) / (2 * len(self._point))
        rms = robust_sigma(np.hypot(errors[:, 0], errors[:, 1])) / np.sqrt(2 * max(1 - absorbed, 0.5))
        self._ray_sigma = max(rms, 0.02 * self._pixel)
        if self._metric and self._measured.known.any():
            self._depth_sigma = max(1.4 * robust_sigma(errors[self._measured.known, 2]), 2e-4 * self._typical)

    def _residuals(self, view: Reprojection, state: _State) -> _Residuals:
        weight = np.full(view.seen.shape, 1 / self._ray_sigma)
        weight[:, 2] = self._metric * self._measured.known / self._depth_sigma
        weight *= view.in_front[:, None] * self._trust
        sharp = self._metric & self._prior.known
        anchor_weight = np.where(sharp, 1 / self._depth_sigma, 0.3 / self._typical)
        anchors = state.inverse_depth + state.offset - self._guess
        return _Residuals(self._errors(view, state) * weight, weight, anchors * anchor_weight, anchor_weight)

    def _cost(self, view: Reprojection, state: _State, links: Sequence[Link]) -> float:
        ray, depth, anchor = self._residuals(view, state).chi2()
        chi2 = np.concatenate([np.where(view.in_front, ray, _BEHIND_CHI2), depth, anchor])
        held = _LINK_CHI2 * sum(np.log1p(_link_error(link, state.poses)[2] / _LINK_CHI2) for link in links)
        offset = (state.offset / (_OFFSET_SIGMA * self._typical)) ** 2
        return float(_CAUCHY_CHI2 * np.log1p(chi2 / _CAUCHY_CHI2).sum() + held + offset)

    def _point_systems(self, view: Reprojection, errors: _Residuals) -> tuple[np.ndarray, ...]:
        """The sightings' derivatives by inverse depth, and the cost's curvature and slope for each point."""
        by_depth, count = view.by_depth * errors.weight, len(self._guess)
        curvature = np.bincount(self._point, np.einsum("mi,mi->m", by_depth, by_depth), count)
        slope = np.bincount(self._point, np.einsum("mi,mi->m", by_depth, errors.sightings), count)
        return by_depth, curvature + errors.anchor_weight**2, slope + errors.anchors * errors.anchor_weight

    def _settle_points(self) -> None:
        state, view = self._state, self._reproject(self._state)
        _, curvature, slope = self._point_systems(view, self._residuals(view, state).robust())
        self._state = _State(state.poses, state.inverse_depth - slope / curvature, state.offset)

    def _step(self, view: Reprojection, links: Sequence[Link], held: np.ndarray, damping: float) -> _State:
        """The unknowns are six for each camera, and then the offset."""
        state, last = self._state, 6 * len(self.poses)
        errors = self._residuals(view, state).robust()
        by_depth, curvature, slope = self._point_systems(view, errors)
        root = np.sqrt(curvature * (1 + damping))
        by_seer = np.zeros((len(by_depth), 3, 7))  # by the second camera's motion, and by the offset
        by_seer[:, :, :6], by_seer[:, 2, 6] = view.by_pose() * errors.weight[:, :, None], errors.weight[:, 2]
        towards_seer = np.einsum("mi,mij->mj", by_depth, by_seer)

        system, coupling = NormalEquations(last + 1), np.empty((len(by_seer), 13))
        unknowns = np.pad(_unknowns(self._pairs), ((0, 0), (0, 1)), constant_values=last)
        both = np.eye(7, 13, 6)
        for index, relative in enumerate(self._relative(state.poses)):
            rows, both[:6, :12] = slice(*self._bounds[index : index + 2]), _by_both(relative)
            jacobian = by_seer[rows].reshape(-1, 7)
            gradient = errors.sightings[rows].ravel() @ jacobian
            system.add(unknowns[index], both.T @ (jacobian.T @ jacobian) @ both, gradient @ both)
            coupling[rows] = towards_seer[rows] @ both
        for link in links:
            error, relative, chi2 = _link_error(link, state.poses)
            jacobian, ends = _by_both(relative), np.array([[link.camera0, link.camera1]])
            weighted = jacobian.T @ link.information / (1 + chi2 / _LINK_CHI2)
            system.add(_unknowns(ends)[0], weighted @ jacobian, weighted @ error)
        prior, anchors = (_OFFSET_SIGMA * self._typical) ** -2, errors.anchor_weight
        system.add(
            np.array([last]),
            np.array([prior + anchors @ anchors]),
            np.array([prior * state.offset + anchors @ errors.anchors]),
        )

        points = np.append(np.repeat(self._point, 13), np.arange(len(root)))
        columns = np.append(unknowns[self._pair], np.full(len(root), last))
        values = np.append(coupling, anchors**2) / root[points]
        by_point = sparse.coo_matrix((values, (points, columns)), (len(root), last + 1))
        by_point = by_point.toarray() if len(self.poses) <= _DENSE_CAMERAS else by_point.tocsr()
        step = system.solve(by_point.T @ by_point, by_point.T @ (slope / root), held, damping)
        poses = state.poses @ np.array([from_vector(motion) for motion in step[:last].reshape(-1, 6)])
        inverse_depth = state.inverse_depth - (slope / root + by_point @ step) / root
        return _State(poses, inverse_depth, state.offset + step[last])


def _unknowns(pairs: np.ndarray) -> np.ndarray:
    """(N, 12): where the motions of (N, 2) cameras stand among the unknowns."""
    return (6 * pairs[:, :, None] + np.arange(6)).reshape(-1, 12)


def _by_both(second_from_first: np.ndarray) -> np.ndarray:
    """6×12: how small motions of two cameras move the second against the first."""
    return np.hstack([-adjoint(second_from_first), np.eye(6)])


def _link_error(link: Link, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The error, camera1_from_camera0 as the poses have it, and the error's χ²."""
    camera1_from_camera0 = invert(poses[link.camera1]) @ poses[link.camera0]
    error = to_vector(invert(camera1_from_camera0 @ link.camera0_from_camera1))
    return error, camera1_from_camera0, float(error @ link.information @ error)
