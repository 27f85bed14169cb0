"""A lens from matches alone: the one with which every pair of views has a rigid motion.

The lens and all the pairs' motions are adjusted together, on Sampson's distance in the pixels as received
(Hartley and Zisserman, Multiple View Geometry, section 11.4.3). The distortion has one term, in the division
model (Fitzgibbon, CVPR 2001), which suits wide lenses better than a polynomial's first term does. The
principal point stays in the middle: left free, it wandered by up to 30 px on real video.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from wam_ros.core.calibration import Calibration

Pair = tuple[np.ndarray, np.ndarray]  # (N, 2) pixels in each of two views

# A lens is the log of its focal length, and the division model's term. Lengths are in units of the image's
# longer side. The guess is a phone's main camera, 64° across.
_GUESS, _GUESS_SIGMA = np.array([np.log(0.8), 0.0]), np.array([0.4, 0.5])
_STARTS = 0.5, 0.8, 1.3  # focal lengths
_LOOSE_INLIER = 0.004  # since the distortion is not yet known
_FEWEST_PAIRS, _FEWEST_MATCHES, _MOST_MATCHES = 4, 30, 300
_STEPS, _DELTA = 40, 1e-6
_CAUCHY_SIGMAS, _SIGMA_PER_MEDIAN = 2.385, 1.4826  # 95% efficient, and unbiased, on Gaussian noise


@dataclass(frozen=True)
class LensEstimate:
    calibration: Calibration
    focal_sigma: float | None  # as a share of the focal length; None if it is only the guess
    pairs: int  # that had a rigid motion


def estimate_lens(pairs: Sequence[Pair], size: tuple[int, int]) -> LensEstimate:
    """Where the motion does not reveal the lens, as when the camera never turns, the result is the guess."""
    side, middle = max(size), (np.array(size) - 1) / 2
    fitted = [found for a, b in pairs if (found := _rigid_matches((a - middle) / side, (b - middle) / side))]
    if len(fitted) >= _FEWEST_PAIRS:
        best = min((_Adjustment(fitted, focal) for focal in _STARTS), key=_Adjustment.solve)
        if (sigma := best.focal_sigma()) < _GUESS_SIGMA[0] / 2:
            return LensEstimate(_as_calibration(best.lens, size), sigma, len(fitted))
    return LensEstimate(_as_calibration(_GUESS, size), None, len(fitted))


def _as_calibration(lens: np.ndarray, size: tuple[int, int]) -> Calibration:
    """With the radial polynomial that comes nearest to the division model, out to the corners."""
    side, focal = max(size), np.exp(lens[0])
    seen = np.linspace(0, np.hypot(*size) / 2 / side, 50)
    rays = seen / (focal * (1 + lens[1] * seen**2))
    k1, k2, k3 = np.linalg.lstsq(rays[:, None] ** np.array([3, 5, 7]), seen / focal - rays, rcond=None)[
        0
    ].round(9)
    return Calibration(
        *size,
        focal * side,
        focal * side,
        (size[0] - 1) / 2,
        (size[1] - 1) / 2,
        "plumb_bob",
        (k1, k2, 0, 0, k3),
    )


def _rigid_matches(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """(N, 2, 2) matches that fit one fundamental matrix, and that matrix."""
    if len(first) < _FEWEST_MATCHES:
        return None
    matrix, fits = cv2.findFundamentalMat(first, second, cv2.FM_RANSAC, _LOOSE_INLIER, 0.999)
    if matrix is None or fits.sum() < max(_FEWEST_MATCHES, len(first) / 2):
        return None
    matches = np.stack([first, second], 1)[fits.ravel() > 0]
    return matches[np.linspace(0, len(matches) - 1, min(len(matches), _MOST_MATCHES)).astype(int)], matrix[:3]


class _Adjustment:
    """A pair's motion is two rotations, U and V, of the essential matrix U diag(1, 1, 0) Vᵀ.

    Turning both about their third axis changes nothing, so V keeps that angle and a motion has five numbers.
    """

    def __init__(self, fitted: Sequence[tuple[np.ndarray, np.ndarray]], focal: float) -> None:
        self.lens = np.append(np.log(focal), _GUESS[1:])
        self._matches = np.concatenate([matches for matches, _ in fitted]).astype(float)
        counts = [len(matches) for matches, _ in fitted]
        self._pair, self._starts = np.repeat(np.arange(len(fitted)), counts), np.cumsum([0, *counts[:-1]])
        camera = np.diag([focal, focal, 1.0])
        u, _, vt = np.linalg.svd(np.array([camera @ matrix @ camera for _, matrix in fitted]))
        self._u, self._v = (m * np.linalg.det(m)[:, None, None] for m in (u, vt.transpose(0, 2, 1)))

    def solve(self) -> float:
        """Levenberg-Marquardt. Returns the mean log error, by which different starts can be compared."""
        damping = 1e-3
        for step in range(_STEPS):
            errors, width = self._errors(self.lens, self._u, self._v), self._width()
            normal, gradient = self._equations(errors, width)
            normal += damping * normal * np.eye(7) + 1e-9 * np.eye(7)
            reduced, pull, solved = _without_motions(normal, gradient)
            prior = _GUESS_SIGMA**-2 * (
                1 if step >= 3 else 1e12
            )  # the motions first settle on the start's lens
            lens_step = -np.linalg.solve(
                reduced.sum(0) + np.diag(prior), pull.sum(0) + (self.lens - _GUESS) / _GUESS_SIGMA**2
            )
            trial = self.lens + lens_step, *self._turned(-solved @ np.append(lens_step, 1))
            before, after = _cost(errors, self.lens, width), _cost(self._errors(*trial), trial[0], width)
            if after < before:
                (self.lens, self._u, self._v), damping = trial, damping / 5
                if step > 3 and before - after < 0.01:
                    break
            else:
                damping *= 10
        return float(np.log(np.abs(self._errors(self.lens, self._u, self._v)) + self._width() / 4).mean())

    def _median_error(self) -> float:
        return float(np.median(np.abs(self._errors(self.lens, self._u, self._v))))

    def focal_sigma(self) -> float:
        """By how far the pairs disagree, since the matches of one pair share their errors."""
        errors = self._errors(self.lens, self._u, self._v)
        normal, gradient = self._equations(errors, self._width())
        reduced, pull, _ = _without_motions(normal + 1e-9 * np.eye(7), gradient)
        information = reduced.sum(0) + np.diag(_GUESS_SIGMA**-2)
        shifts = np.linalg.solve(information - reduced, pull[..., None])[:, 0, 0]  # on leaving each pair out
        return float(np.sqrt(np.linalg.inv(information)[0, 0] + shifts @ shifts))

    def _width(self) -> float:
        return _CAUCHY_SIGMAS * _SIGMA_PER_MEDIAN * max(self._median_error(), 1e-5)

    def _turned(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By (pairs, 5) small angles."""
        turns = steps[:, :3], np.column_stack([steps[:, 3:], np.zeros(len(steps))])
        left, right = (Rotation.from_rotvec(turn).as_matrix() for turn in turns)
        return self._u @ left, self._v @ right

    def _equations(self, errors: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's (7, 7) normal matrix and (7,) gradient, over its motion and then the lens."""
        moved = [
            self._errors(self.lens + step[5:], *self._turned(np.tile(step[:5], (len(self._u), 1))))
            for step in _DELTA * np.eye(7)
        ]
        jacobian = (np.column_stack(moved) - errors[:, None]) / _DELTA
        weighted = jacobian * (_CAUCHY_SIGMAS**2 / (width**2 + errors**2))[:, None]
        normal = np.add.reduceat(weighted[:, :, None] * jacobian[:, None], self._starts)
        return normal, np.add.reduceat(weighted * errors[:, None], self._starts)

    def _errors(self, lens: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        focal, bend = np.exp(lens[0]), lens[1]
        heights = focal * (1 + bend * np.einsum("nvi,nvi->nv", self._matches, self._matches))
        first, second = np.concatenate([self._matches, heights[..., None]], 2).transpose(1, 0, 2)  # rays
        essential = (u[:, :, :2] @ v[:, :, :2].transpose(0, 2, 1))[self._pair]
        line0, line1 = np.einsum("ni,nij->nj", second, essential), np.einsum("nij,nj->ni", essential, first)
        lines = np.stack([line0, line1], 1)
        slope = lines[..., :2] + 2 * focal * bend * lines[..., 2:] * self._matches  # by the four coordinates
        return np.einsum("ni,ni->n", line1, second) / np.sqrt(np.einsum("nvi,nvi->n", slope, slope) + 1e-18)


def _without_motions(normal: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair's Schur complement on the lens, its gradient, and what gives the motion's step back."""
    solved = np.linalg.solve(normal[:, :5, :5], np.concatenate([normal[:, :5, 5:], gradient[:, :5, None]], 2))
    taken = normal[:, 5:, :5] @ solved
    return normal[:, 5:, 5:] - taken[..., :2], gradient[:, 5:] - taken[..., 2], solved


def _cost(errors: np.ndarray, lens: np.ndarray, width: float) -> float:
    prior = (((lens - _GUESS) / _GUESS_SIGMA) ** 2).sum()
    return float(_CAUCHY_SIGMAS**2 * np.log1p((errors / width) ** 2).sum() + prior)
