"""Sub-pixel photometric alignment of matches, under the affine map that their neighbours suggest."""

import cv2
import numpy as np

from wam_ros.core.native import call
from wam_ros.core.smoothing import smoothed

GUESS_SIGMA_PX = 4.0  # holds a patch on an edge near its guess

_FAR_AWAY = 1e12
_MIN_CORRELATION = 0.7
_MAX_MOVE = 4.0  # in the network's pixels
_ENOUGH = 100  # with fewer sharp matches, rougher ones help more than they harm
_ENOUGH_SHARE = 0.2  # of the matches; so few that align sharply are a sign of blur
_MAX_SIGMA_PX, _MAX_RESHAPE_PX = 0.6, 1.5
_MAP_SIGMA = 0.1  # how far a surface's own slant takes a patch's map from that of its neighbours


def _floats(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.float32)


def local_affines(
    points0: np.ndarray, points1: np.ndarray, at: np.ndarray | None, radius_px: float, threads: int = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Robust affine maps from image 0 to image 1, each fitted to the matches around one point.

    Gives their linear parts (M, 2, 2), the flow at each point (M, 2), and how many matches agree (M,).
    With `at=None` there is one map through each match, and the match itself is not counted.
    """
    rows = np.full((4, len(points0) + -len(points0) % 16), _FAR_AWAY, np.float32)
    rows[:2, : len(points0)], rows[2:, : len(points0)] = points0.T, points1.T
    queries = _floats(points0 if at is None else at)
    out = np.empty((len(queries), 7), np.float32)
    call(
        "local_affines",
        rows,
        queries,
        out,
        rows.shape[1],
        len(queries),
        float(radius_px),
        at is None,
        threads,
    )
    return out[:, :4].reshape(-1, 2, 2), out[:, 4:6], out[:, 6].astype(int)


def align_near(
    greys: tuple[np.ndarray, np.ndarray],
    points0: np.ndarray,
    guess1: np.ndarray,
    affines: np.ndarray,
    trust_px: float,
    threads: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `align`, for guesses that are trusted to so many pixels. Also gives the sigmas."""
    grey0, grey1 = (np.ascontiguousarray(grey, np.uint8) for grey in greys)
    points1, quality = np.array(guess1, np.float32, order="C"), np.empty((len(guess1), 2), np.float32)
    arrays = grey0, grey1, _floats(points0), points1, _floats(affines), quality
    call("align", *arrays, *grey0.shape, *grey1.shape, len(points1), trust_px, threads)
    return points1, quality[:, 0], quality[:, 1]


def align(
    grey0: np.ndarray,
    grey1: np.ndarray,
    points0: np.ndarray,
    guess1: np.ndarray,
    affines: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Where the 13×13 patches at `points0` lie in image 1, and their correlation (0 near an edge).

    The images are uint8, and the guesses within about two pixels.
    """
    maps = np.broadcast_to(np.eye(2), (len(points0), 2, 2)) if affines is None else affines
    return align_near((grey0, grey1), points0, guess1, maps, GUESS_SIGMA_PX, 1)[:2]


def reshape(
    greys: tuple[np.ndarray, np.ndarray],
    points0: np.ndarray,
    guess1: np.ndarray,
    affines: np.ndarray,
    banded: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `align`, at twice the cost, with each patch's affine map refined too. Also gives the sigmas.

    If the images are `banded` by a flickering lamp, it is blind to light that changes down a patch.
    """
    starts, found, maps = (np.array(each, np.float32, order="C") for each in (points0, guess1, affines))
    quality = np.empty((len(found), 2), np.float32)
    call(
        "reshape", *greys, starts, found, maps, quality,
        *greys[0].shape, *greys[1].shape, len(found), GUESS_SIGMA_PX, _MAP_SIGMA, banded,
    )  # fmt: skip
    return found, quality[:, 0], quality[:, 1]


def reshaped(
    greys: tuple[np.ndarray, np.ndarray], points0: np.ndarray, points1: np.ndarray, radius_px: float
) -> np.ndarray:
    """Aligned matches' `points1` once more. The maps that they first had came from rough neighbours."""
    affines, _, support = local_affines(points0, points1, None, radius_px)
    found, correlation, _ = reshape(greys, points0, points1, affines)
    fits = (correlation > _MIN_CORRELATION) & (np.linalg.norm(found - points1, axis=1) < _MAX_RESHAPE_PX)
    return np.where((fits & (support >= 3))[:, None], found, points1)


def pyramid(grey: np.ndarray, zoom: float) -> list[np.ndarray]:
    """Levels for `polish`, down to one below the network's resolution. Its pixel is `zoom` pixels wide."""
    levels = [smoothed(grey), cv2.pyrDown(grey)]
    while zoom > 1.7 * 2 ** (len(levels) - 2):
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def best_corners(levels: list[np.ndarray], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best corner in each point's cell, and the first point of each corner."""
    grey, shrink = levels[-1], 2 ** (len(levels) - 1)
    corners = np.rint(points / shrink).astype(np.int32, order="C")
    call("best_corners", grey, corners, *grey.shape, len(corners))
    distinct = np.sort(np.unique(corners[:, 0] + (corners[:, 1] << 16), return_index=True)[1])
    return (shrink * corners).astype(points.dtype), distinct


def at_corners(
    levels0: list[np.ndarray], points0: np.ndarray, points1: np.ndarray, affines: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Slides each match to the best corner of its cell in image 0. Also gives one match of each corner."""
    moved, distinct = best_corners(levels0, points0)
    return moved, points1 + np.einsum("nij,nj->ni", affines, moved - points0), distinct


def polish(
    levels0: list[np.ndarray],
    levels1: list[np.ndarray],
    points0: np.ndarray,
    points1: np.ndarray,
    affines: np.ndarray,
    zoom: float,
    threads: int = 1,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Moves points0 to whole pixels and aligns points1 to them. Also gives which matches to keep."""
    whole = np.rint(points0)
    start = points1 + (affines * (whole - points0)[:, None]).sum(-1)

    def at_level(
        level: int, guess: np.ndarray, rows: np.ndarray | slice
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        greys, shrink = (levels0[level], levels1[level]), 2**level
        found, correlation, sigma = align_near(
            greys, whole[rows] / shrink, guess[rows] / shrink, affines[rows], 1.5 * zoom / shrink, threads
        )
        near = np.linalg.norm(found * shrink - start[rows], axis=1) < _MAX_MOVE * zoom
        return found * shrink, near & (correlation > _MIN_CORRELATION), sigma * shrink

    coarsest, refined = min(len(levels0), len(levels1)) - 1, start
    for level in reversed(range(coarsest)):
        found, keep, sigma = at_level(level, refined, slice(None))
        refined = np.where(keep[:, None], found, refined)
    sharp = keep & (sigma < _MAX_SIGMA_PX)
    if sharp.sum() >= max(_ENOUGH, _ENOUGH_SHARE * len(sharp)):
        return whole, refined, sharp
    # Blur, noise and bare walls: a larger, smoother patch still finds something.
    rest = np.flatnonzero(~sharp)
    found, good, wide_sigma = at_level(coarsest, refined, rest)
    better = good & (~keep[rest] | (wide_sigma < sigma[rest]))
    refined[rest[better]], keep[rest[better]] = found[better], True
    return whole, refined, keep
