"""The similarity that takes a path onto its fixes, some of which are wrong."""

import numpy as np

from wam_ros.geometry.rigid import make_pose, transform
from wam_ros.geometry.statistics import OUTLYING, median_length

_TRIALS, _ROUNDS = 24, 4  # with a third of the fixes wrong, all trials fail once in 5,000 times


def cauchy(misfits: np.ndarray, *, widened: bool = False) -> np.ndarray:
    """Each fix's weight. `widened` is for a path that may still be far from most of them."""
    width = max(OUTLYING, 2 * float(np.median(misfits))) if widened else OUTLYING
    return 1 / (1 + (misfits / width) ** 2)


def noise_factor(errors: np.ndarray) -> float:
    """How much noisier the fixes are than they claim, from (N, 3) errors in sigmas, in the order of time.

    Drift changes little from one fix to the next, so their differences show the noise alone.
    """
    steps = np.linalg.norm(np.diff(errors, axis=0), axis=1) / np.sqrt(2)
    return max(1.0, float(np.median(steps)) / median_length(3)) if len(steps) else 1.0


def similarity(
    points: np.ndarray, targets: np.ndarray, weights: np.ndarray, pull: np.ndarray | float = 0.0
) -> np.ndarray:
    """Weighted least squares (Umeyama, PAMI 1991).

    `pull` is a direction among the targets, times the transposed one among the points that should turn into
    it, over that belief's variance. It settles the roll about a straight path.
    """
    centre, target = weights @ points / weights.sum(), weights @ targets / weights.sum()
    own, other = points - centre, targets - target
    spread = max(float(weights @ (own**2).sum(axis=1)), 1e-18)
    moments = (other.T * weights) @ own
    left, _, right = np.linalg.svd(moments * np.linalg.norm(moments) / spread + pull)
    rotation = left * [1, 1, np.linalg.det(left @ right)] @ right
    block = max(float((rotation * moments).sum()) / spread, 1e-9) * rotation
    return make_pose(block, target - block @ centre)


def robust_similarity(
    points: np.ndarray,
    targets: np.ndarray,
    sigmas: np.ndarray,
    pull: np.ndarray | float = 0.0,
    trials: int = _TRIALS,
) -> tuple[np.ndarray, np.ndarray]:
    """The similarity, and each point's misfit in sigmas: the least median of some trials, reweighted."""

    def fitted(rows: np.ndarray | slice, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = similarity(points[rows], targets[rows], weights[rows], pull)
        return found, np.linalg.norm(transform(found, points) - targets, axis=1) / sigmas

    triples = np.random.default_rng(0).integers(len(points), size=(trials, 3)) if trials else ()
    best = min(
        (fitted(rows, sigmas**-2) for rows in (slice(None), *triples)), key=lambda own: np.median(own[1])
    )
    for _ in range(_ROUNDS):
        best = fitted(slice(None), cauchy(best[1], widened=True) / sigmas**2)
    return best
