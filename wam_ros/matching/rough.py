"""The network's matches that their neighbours support, with a second look at a turned or zoomed image."""

import math
from dataclasses import astuple, dataclass

import cv2
import numpy as np
import torch

from wam_ros.matching.engine import Encoded, Engine
from wam_ros.matching.polish import local_affines
from wam_ros.model.network import CELL_PX

_NEIGHBOURHOOD_PX = 44.0
_FIRM_SUPPORT = 9
_SIMILARITY_TOLERANCE_PX = 24.0  # wide, since parallax is no error here
_MIN_SIMILAR = 12
_MAX_ROLL_DEG = 22.0
_MAX_ZOOM = 1.5
_WEAK = 80.0  # summed confidence


@dataclass(frozen=True)
class Rough:
    """In the pixels that the network saw."""

    points: np.ndarray  # (N, image, xy)
    confidence: np.ndarray  # (N,)
    affines: np.ndarray  # (N, 2, 2), from image 0 to image 1 around each match
    support: np.ndarray  # (N,), the neighbours that move alike

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, index: np.ndarray) -> "Rough":
        return Rough(self.points[index], self.confidence[index], self.affines[index], self.support[index])


def rough_matches(engine: Engine, first: Encoded, second: Encoded, pixels1: np.ndarray) -> Rough:
    """Unrelated images give scattered small clusters. Those count only beside firmly supported ones."""
    found = _look(engine, first, second)
    if engine.rules.second_look:
        found = _second_look(engine, first, pixels1, found)
    related = np.count_nonzero(found.support >= _FIRM_SUPPORT) >= engine.rules.min_firm
    return found[np.full(len(found), related)]


def _look(engine: Engine, first: Encoded, second: Encoded) -> Rough:
    raw = engine.match(first, second)
    with engine.stopwatch("polish"):
        affines, _, support = local_affines(
            raw.points[:, 0], raw.points[:, 1], None, _NEIGHBOURHOOD_PX, torch.get_num_threads()
        )
    return Rough(raw.points, raw.confidence, affines, support)[support >= engine.rules.min_neighbours]


def _second_look(engine: Engine, first: Encoded, pixels1: np.ndarray, found: Rough) -> Rough:
    """If `found` is weak, or shows a strong roll or zoom, undoes that in image 1 and matches again.

    A small network finds few matches under such a change, but enough to measure it.
    """
    similarity = _worth_undoing(found)
    if similarity is None:
        return found
    size = tuple(CELL_PX * side for side in first.valid[::-1])
    fill = (float(pixels1.mean()),) * 3
    upright = cv2.warpAffine(
        pixels1, similarity, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderValue=fill
    )
    again = _look(engine, first, engine.encode(upright.reshape(*size[::-1], -1)))
    linear, points = similarity[:, :2].astype(np.float32), again.points.copy()
    points[:, 1] = points[:, 1] @ linear.T + similarity[:, 2]
    inside = (points[:, 1] >= 0) & (points[:, 1] <= np.subtract(pixels1.shape[1::-1], 1))
    again = Rough(points, again.confidence, linear @ again.affines, again.support)[
        inside[:, 0] & inside[:, 1]
    ]
    return _merged(*sorted((found, again), key=lambda look: -look.confidence.sum()))


def _merged(better: Rough, other: Rough) -> Rough:
    """With the other's matches for the cells of image 0 that the better one lacks."""
    taken, offered = (np.rint(look.points[:, 0] / CELL_PX) @ (1, 1 << 16) for look in (better, other))
    both = better, other[~np.isin(offered, taken)]
    return Rough(*(np.concatenate(field) for field in zip(*map(astuple, both), strict=True)))


def _worth_undoing(found: Rough) -> np.ndarray | None:
    """(2, 3), from image 0 to image 1."""
    if len(found) < _MIN_SIMILAR:
        return None
    points0, points1 = (np.ascontiguousarray(found.points[:, side]) for side in (0, 1))
    similarity, agree = cv2.estimateAffinePartial2D(
        points0, points1, ransacReprojThreshold=_SIMILARITY_TOLERANCE_PX, maxIters=200
    )
    if similarity is None or agree.sum() < _MIN_SIMILAR:
        return None
    zoom, roll = math.hypot(*similarity[:, 0]), math.atan2(similarity[1, 0], similarity[0, 0])
    strong = abs(math.degrees(roll)) > _MAX_ROLL_DEG or not 1 / _MAX_ZOOM < zoom < _MAX_ZOOM
    return similarity if (strong or found.confidence.sum() < _WEAK) and 0.2 < zoom < 5 else None
