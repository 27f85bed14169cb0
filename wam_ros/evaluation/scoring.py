"""Scores a matcher on pairs with ground truth."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from wam_ros.evaluation import pair_errors
from wam_ros.evaluation.degradations import Degradation
from wam_ros.evaluation.pairs import Pair, PosePair, pixels
from wam_ros.matching.interface import Encoding, Matches, PairMatcher


@dataclass(frozen=True)
class Scores:
    """Errors are degrees for poses and pixels for homographies."""

    set_names: np.ndarray  # (pairs,)
    errors: np.ndarray  # (pairs, RANSAC seeds)
    matches: np.ndarray  # (pairs,)

    @property
    def sets(self) -> list[str]:
        return list(dict.fromkeys(self.set_names.tolist()))

    def auc(self, threshold: float = 10, set_name: str | None = None) -> float:
        """In percent, averaged over the seeds. With no set named, the mean of the sets."""
        if set_name is None:
            return float(np.mean([self.auc(threshold, name) for name in self.sets]))
        by_seed = self.errors[self.set_names == set_name].T
        return float(np.mean([pair_errors.auc(errors, threshold) for errors in by_seed]))


def score_pairs(
    matcher: PairMatcher, pairs: Iterable[Pair], seeds: int = 3, degradation: Degradation | None = None
) -> Scores:
    """Matches each pair once and estimates its geometry once for each RANSAC seed."""
    encode_file = lru_cache(maxsize=4)(lambda path: matcher.encode(pixels(path)))

    def encode(image: np.ndarray | Path) -> Encoding:
        return encode_file(image) if isinstance(image, Path) else matcher.encode(image)

    names, errors, counts = [], [], []
    for index, pair in enumerate(pairs):
        if degradation is None:
            matches = matcher.match(encode(pair.image0), encode(pair.image1))
        else:
            degraded = degradation.apply(pixels(pair.image1), seed=index)
            matches = degradation.restore(
                matcher.match(encode(pair.image0), encode(degraded)), degraded.shape
            )
        names.append(pair.set_name)
        errors.append(_errors(pair, matches, seeds))
        counts.append(len(matches))
    return Scores(np.array(names), np.array(errors), np.array(counts))


def count_unrelated_matches(matcher: PairMatcher, first: Sequence[Pair], second: Sequence[Pair]) -> list[int]:
    """Matches the first images of two sets that share no scene; a perfect matcher finds nothing."""
    return [len(matcher(pixels(a.image0), pixels(b.image0))) for a, b in zip(first, second, strict=False)]


def _errors(pair: Pair, matches: Matches, seeds: int) -> list[float]:
    if isinstance(pair, PosePair):
        return [pair_errors.pose_error_deg(pair, matches, seed) for seed in range(seeds)]
    shape = pixels(pair.image0).shape
    estimates = [pair_errors.estimate_homography(matches, seed) for seed in range(seeds)]
    return [pair_errors.corner_error_px(estimate, pair.image1_from_image0, shape) for estimate in estimates]
