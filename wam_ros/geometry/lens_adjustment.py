"""A lens and the motions of many pairs of views, adjusted together.

The error is Sampson's distance in the pixels as received (Hartley and Zisserman, Multiple View Geometry,
section 11.4.3). The distortion follows the division model (Fitzgibbon, CVPR 2001), which suits wide lenses
better than a polynomial does. A rolling shutter is undone by moving each point back along its own velocity.

A pair is (N, 2, 4): each match's place in both views, and how far it moves there in one frame. Lengths are
in units of the image's longer side, from its middle.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wam_ros.geometry.minimal import relative_pose
from wam_ros.geometry.rigid import from_vector
from wam_ros.geometry.statistics import CAUCHY_CHI2, median_length

# A lens is seven numbers. The shutter's are the frames that pass along a unit of x and of y.
LOG_FOCAL, BEND, CENTRE, SHUTTER = 0, slice(1, 3), slice(3, 5), slice(5, 7)
_MOTION = 5  # the numbers of an essential matrix
_STEPS, _SETTLING_STEPS, _CONVERGED = 40, 3, 2e-4
_LONGEST_STEP = 0.5  # where the views say little of the lens, a step could overflow
_START_INLIER = 0.002


@dataclass(frozen=True)
class _Values:
    """A pair's essential matrix is U diag(1, 1, 0) Vᵀ."""

    lens: np.ndarray
    u: np.ndarray  # (pairs, 3, 3) rotations
    v: np.ndarray

    def moved(self, lens_step: np.ndarray, steps: np.ndarray) -> "_Values":
        """Turning U and V alike about their third axis changes nothing, so V keeps that angle."""
        motions = np.pad(steps[:, :3], [(0, 0), (0, 3)]), np.pad(steps[:, 3:], [(0, 0), (0, 4)])
        left, right = (np.array([from_vector(own)[:3, :3] for own in each]) for each in motions)
        return _Values(self.lens + lens_step, self.u @ left, self.v @ right)


class LensAdjustment:
    """`prior` and `prior_sigma` are what is known of the lens beforehand."""

    def __init__(
        self, pairs: Sequence[np.ndarray], start: np.ndarray, prior: np.ndarray, prior_sigma: np.ndarray
    ) -> None:
        self._prior, self._prior_weight = prior, prior_sigma**-2
        self._matches = np.zeros((len(pairs), 2, max(map(len, pairs)), 4))
        self._used = np.zeros(self._matches.shape[::2], bool)
        for number, matches in enumerate(pairs):
            self._matches[number, :, : len(matches)] = matches.transpose(1, 0, 2)
            self._used[number, : len(matches)] = True
        self._pairs, self._at = pairs, _Values(start, np.zeros(0), np.zeros(0))

    @property
    def lens(self) -> np.ndarray:
        return self._at.lens

    def steps(self) -> Iterator[None]:
        """Levenberg-Marquardt, step by step. Each pair has its own damping, or the worst would stall all."""
        essentials = []
        for matches in self._pairs:
            essentials.append(_essential(matches, self.lens))
            yield
        u, _, vt = np.linalg.svd(np.array(essentials))
        self._at = _Values(self.lens, *(m * np.linalg.det(m)[:, None, None] for m in (u, vt.swapaxes(1, 2))))
        damping = np.full(len(self._used), 1e-6)
        for step in range(_STEPS):
            errors, width, normal, gradient = self._equations()
            damped = normal * (1 + damping[:, None, None] * np.eye(normal.shape[1]))
            reduced, pull, solved = _without_motions(damped, gradient)
            held = 1e15 * (step < _SETTLING_STEPS)  # the motions first settle on the start's lens
            lens_step = -np.linalg.solve(
                reduced.sum(0) + np.diag(self._prior_weight + held),
                pull.sum(0) + self._prior_weight * (self.lens - self._prior),
            )
            lens_step /= max(1.0, np.abs(lens_step).max() / _LONGEST_STEP)
            steps = -solved @ np.append(lens_step, 1)
            trial = self._at.moved(lens_step, steps)
            gains = self._costs(self._at, errors, width) - self._costs(trial, self._errors(trial)[0], width)
            whole = np.column_stack([steps, np.tile(lens_step, (len(steps), 1))])
            foreseen = -np.einsum("pi,pi->p", whole, 2 * gradient + np.einsum("pij,pj->pi", normal, whole))
            damping *= np.where(gains < foreseen - 0.75 * np.abs(foreseen) - 0.01, 10, 0.3)
            if gains.sum() > 0:
                self._at = trial
                if step > _SETTLING_STEPS and abs(lens_step[0]) < _CONVERGED:
                    return
            yield

    def misfit(self) -> float:
        """The mean log error, by which different starts can be compared."""
        errors = self._errors(self._at)[0]
        return float(np.log(np.abs(errors[self._used]) + self._width(errors) / 4).mean())

    def focal_sigma(self, neighbours: int) -> float:
        """By how far the pairs disagree. A pair shares errors with as many `neighbours` on each side."""
        reduced, pull, _ = _without_motions(*self._equations()[2:])
        information = reduced.sum(0) + np.diag(self._prior_weight)
        shifts = np.linalg.solve(information - reduced, pull[..., None])[:, 0, 0]  # on leaving each pair out
        runs = np.convolve(shifts, np.ones(neighbours + 1))  # Newey and West, Econometrica 1987
        return float(np.sqrt(np.linalg.inv(information)[0, 0] + runs @ runs / (neighbours + 1)))

    def _width(self, errors: np.ndarray) -> float:
        return CAUCHY_CHI2**0.5 * max(float(np.median(np.abs(errors[self._used]))), 1e-5) / median_length(1)

    def _costs(self, at: _Values, errors: np.ndarray, width: float) -> np.ndarray:
        """Each pair's, with its share of the lens's prior."""
        priors = self._prior_weight @ (at.lens - self._prior) ** 2 / len(errors)
        return CAUCHY_CHI2 * np.log1p((errors / width) ** 2).sum(1) + priors

    def _errors(self, at: _Values) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(pairs, N) distances, the nearest matches that fit, and the constraint's slope per distance."""
        constraint, slope, _ = _constraint(at, self._matches, with_jacobian=False)
        steepness = np.sqrt(np.einsum("pvni,pvni->pn", slope, slope) + 1e-18)
        errors = self._used * constraint / steepness
        fitting = self._matches.copy()
        fitting[..., :2] -= slope * (errors / steepness)[:, None, :, None]
        return errors, fitting, steepness

    def _equations(self) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
        """The errors, their width, and each pair's normal matrix and gradient: its motion, then the lens."""
        errors, fitting, steepness = self._errors(self._at)
        width = self._width(errors)
        # Taken at the matches as seen, the derivatives would hold their noise, and bias the lens.
        jacobian = _constraint(self._at, fitting, with_jacobian=True)[2] / steepness[..., None]
        weighted = (jacobian * (self._used * CAUCHY_CHI2 / (width**2 + errors**2))[..., None]).swapaxes(1, 2)
        normal, gradient = weighted @ jacobian, (weighted @ errors[..., None])[..., 0]
        motions = normal[:, :_MOTION, :_MOTION]  # singular for a camera that stands still
        motions += (1e-6 + 1e-12 * motions.max(axis=(1, 2), keepdims=True)) * np.eye(_MOTION)
        return errors, width, normal, gradient


def _rays(matches: np.ndarray, lens: np.ndarray) -> np.ndarray:
    places, velocities = matches[..., :2], matches[..., 2:]
    points = places - lens[CENTRE] - (places @ lens[SHUTTER])[..., None] * velocities
    squares = np.einsum("...i,...i->...", points, points)[..., None]
    return np.concatenate([points, np.exp(lens[0]) * (1 + (lens[1] + lens[2] * squares) * squares)], -1)


def _essential(matches: np.ndarray, lens: np.ndarray) -> np.ndarray:
    """By the five-point method, which unlike a fundamental matrix keeps the scene in front of the camera."""
    rays = _rays(matches, lens)
    first, second = (rays[..., :2] / rays[..., 2:]).transpose(1, 0, 2)
    pose = relative_pose(second, first, _START_INLIER / np.exp(lens[0]))
    return np.diag([1.0, 1, 0]) if pose is None else np.cross(pose[:3, 3], pose[:3, :3].T).T


def _constraint(at: _Values, matches: np.ndarray, *, with_jacobian: bool) -> tuple[np.ndarray, ...]:
    """Each match's epipolar constraint, its slope by the four coordinates, and by a motion and the lens."""
    rays, bases = _rays(matches, at.lens), np.stack([at.v, at.u], 1)
    turned = rays @ bases
    partner = turned[:, ::-1] * [1, 1, 0]
    constraint, by_ray = np.einsum("pni,pni->pn", turned[:, 0], partner[:, 0]), partner @ bases.swapaxes(2, 3)
    points, by_bend = rays[..., :2], by_ray[..., 2:] * np.exp(at.lens[LOG_FOCAL])
    squares = np.einsum("pvni,pvni->pvn", points, points)[..., None]
    by_point = by_ray[..., :2] + 2 * by_bend * (at.lens[1] + 2 * at.lens[2] * squares) * points
    by_time = -np.einsum("pvni,pvni->pvn", by_point, matches[..., 2:])[..., None]
    slope = by_point + by_time * at.lens[SHUTTER]
    if not with_jacobian:
        return constraint, slope, np.zeros(0)
    by_turn, by_focal = np.cross(partner, turned), by_ray[..., 2:] * rays[..., 2:]
    by_lens = [by_focal, by_bend * squares, by_bend * squares**2, -by_point, by_time * matches[..., :2]]
    columns = [by_turn[:, 1], by_turn[:, 0, :, :2], *(column.sum(1) for column in by_lens)]
    return constraint, slope, np.concatenate(columns, 2)


def _without_motions(normal: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair's Schur complement on the lens, its gradient, and what gives the motion's step back."""
    own, lens = slice(_MOTION), slice(_MOTION, None)
    solved = np.linalg.solve(
        normal[:, own, own], np.concatenate([normal[:, own, lens], gradient[:, own, None]], 2)
    )
    taken = normal[:, lens, own] @ solved
    return normal[:, lens, lens] - taken[..., :-1], gradient[:, lens] - taken[..., -1], solved
