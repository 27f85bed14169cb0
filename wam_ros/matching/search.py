"""Further looks at a pair whose first is weak: at quarter turns, at a larger size, and without slant."""

from dataclasses import dataclass

import cv2
import numpy as np

from wam_ros.matching import preparation, rough
from wam_ros.matching.engine import Encoded, Engine
from wam_ros.matching.rough import Rough

# Levels of `Rough.evidence`, chosen on generated validation pairs.
_STRONG = 120.0
_UPRIGHT = 40.0  # a look at a wrongly turned image is hardly ever stronger
_CHANCE = 8.0  # nine in ten looks at unrelated images are weaker
_MARGIN = 1.5  # by which a look must beat the one that is usually better
_ENLARGEMENT = 10 / 7  # from 448 to 640 px
_MAX_ENLARGED_SIDE = 1280  # coarse matching grows with the fourth power of the side
_GUIDE_SUPPORT = 5  # of the matches that a warp is fitted to
_AFFINE_TOLERANCE_PX = 16.0
_MAX_SLANT = 2.5  # the ratio of an affine map's two stretches


@dataclass(frozen=True)
class Picture:
    """One image of a pair."""

    source: np.ndarray  # at its own resolution, with the network's channels
    pixels: np.ndarray  # what the network saw at the first look
    encoded: Encoded


def is_strong(found: Rough) -> bool:
    """Whether further looks would add little."""
    return found.evidence >= _STRONG


def search(engine: Engine, first: Picture, second: Picture, found: Rough) -> Rough:
    """Improves on `found`. Points stay in the pixels of the first look."""
    back = np.eye(3)
    if found.evidence < _UPRIGHT:
        second, found, back = _best_turn(engine, first, second, found)
    side = _ENLARGEMENT * max(*first.pixels.shape, *second.pixels.shape)
    if not is_strong(found) and side <= _MAX_ENLARGED_SIDE:
        larger = _larger_looks(engine, first, second, found)
        found = found if found.evidence > _MARGIN * larger.evidence else larger
    return found.moved(1, back)


def _best_turn(
    engine: Engine, first: Picture, second: Picture, upright: Rough
) -> tuple[Picture, Rough, np.ndarray]:
    """The second image the way up that matches best, those matches, and the (3, 3) map back from its pixels.

    The network bears 45° of roll well enough to measure it, so four directions cover the circle.
    """
    best, to_beat = None, max(_CHANCE, _MARGIN * upright.evidence)
    for quarters in (1, 3, 2):
        pixels = np.ascontiguousarray(np.rot90(second.pixels, quarters))
        turned = Picture(np.rot90(second.source, quarters), pixels, engine.encode(pixels))
        found = rough.look(engine, first.encoded, turned.encoded)
        if found.evidence > to_beat:
            best, to_beat = (turned, found, quarters), found.evidence
        if is_strong(found):
            break
    if best is None:
        return second, upright, np.eye(3)
    turned, found, quarters = best
    found = rough.second_look(engine, first.encoded, turned.pixels, found)
    return turned, found, _unturn(second.pixels.shape, quarters)


def _unturn(shape: tuple[int, ...], quarters: int) -> np.ndarray:
    """(3, 3), from the pixels of `np.rot90(image, quarters)` to those of an image of this shape."""
    back = np.eye(3)
    for step in range(quarters):
        back = back @ [[0, -1, shape[1 - step % 2] - 1], [1, 0, 0], [0, 0, 1]]
    return back


def _larger_looks(engine: Engine, first: Picture, second: Picture, found: Rough) -> Rough:
    """One with a strong roll or zoom undone, and one under the affine map that the matches then show."""
    (pixels0, back0), (pixels1, back1) = _enlarged(engine, first), _enlarged(engine, second)
    encoded0 = engine.encode(pixels0)

    def look(warp: np.ndarray | None) -> Rough:
        if warp is None:
            seen = rough.look(engine, encoded0, engine.encode(pixels1))
        else:
            between = np.linalg.inv(back1) @ np.vstack([warp, (0, 0, 1)]) @ back0
            seen = rough.warped_look(engine, encoded0, pixels1, between[:2])
        return seen.moved(0, back0).moved(1, back1)

    similarity = rough.fit_similarity(_guides(found))
    larger = look(similarity if similarity is not None and rough.is_large(similarity) else None)
    affine = _fit_affine(_guides(max(found, larger, key=lambda own: own.evidence)))
    return larger if affine is None else rough.merged(larger, look(affine))


def _guides(found: Rough) -> Rough:
    """The matches to fit a warp to: none, if chance explains them."""
    return found[(found.support >= _GUIDE_SUPPORT) & (found.evidence > _CHANCE)]


def _fit_affine(found: Rough) -> np.ndarray | None:
    """(2, 3), from image 0 to image 1. A similarity stands in for a map that mirrors or slants too much."""
    similarity = rough.fit_similarity(found)
    if similarity is None:
        return None
    affine, _ = cv2.estimateAffine2D(*found.sides, ransacReprojThreshold=_AFFINE_TOLERANCE_PX, maxIters=300)
    plausible = (
        affine is not None and np.linalg.det(affine[:, :2]) > 0 and np.linalg.cond(affine[:, :2]) < _MAX_SLANT
    )
    return affine if plausible else similarity


def _enlarged(engine: Engine, picture: Picture) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, and the (3, 3) map from them to those of the first look."""
    size = preparation.network_size(picture.source.shape, round(_ENLARGEMENT * max(picture.pixels.shape)))
    x, y = np.divide(picture.pixels.shape[1::-1], size)
    back = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
    return preparation.resized(np.ascontiguousarray(picture.source), size, engine.rules.as_released), back
