"""Disparity: everywhere by semi-global matching, and at single pixels by Lucas-Kanade on slanted patches.

Real rigs' rows are out of line by up to a pixel, which would shift the disparity of every sloping edge. So
a grid of patches first moves up and down too, and a smooth surface through its shifts sets every other's row.
"""

import cv2
import numpy as np

from wam_ros.core.native import call
from wam_ros.geometry.statistics import robust_sigma

_STEPS = 4
_PRIOR = np.array([1e-2, 2e3, 5e2, 1e1], np.float32)  # on disparity, its two slopes, and the row
_MIN_CORRELATION = 0.85
_MAX_SIGMA_PX = 0.25
_MIN_ROW_SAMPLES = 30
_SPECKLE_PIXELS, _SPECKLE_STEP = 140, 2  # a smaller island, bounded by larger steps, is a chance match


def search_disparity(left: np.ndarray, right: np.ndarray, count: int) -> np.ndarray:
    """In sixteenths of a pixel, and not above zero where unknown. `count` is a multiple of 16."""
    sixteenths = np.empty(left.shape, np.int16)
    call("semi_global", left, right, sixteenths, *left.shape, count)
    return cv2.filterSpeckles(cv2.medianBlur(sixteenths, 3), -1, _SPECKLE_PIXELS, 16 * _SPECKLE_STEP)[0]


def row_surface(left: np.ndarray, right: np.ndarray, pixels: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """(6,): a quadratic for how much lower the right image shows a place. Takes what the next one does."""
    shift, measured = _settle(left, right, pixels, coarse, np.zeros(len(pixels)), free=4, judged=3)
    terms, rows, surface = _terms(pixels[measured], left.shape), shift[measured, 3], np.zeros(6)
    weight = np.ones(len(rows))
    for _ in range(4 if len(rows) >= _MIN_ROW_SAMPLES else 0):
        surface = np.linalg.solve(terms.T * weight @ terms + 1e-3 * np.eye(6), terms.T * weight @ rows)
        misfit = rows - terms @ surface
        weight = 1 / (1 + (misfit / (robust_sigma(misfit) + 1e-3)) ** 2)
    return surface


def refine_disparity(
    left: np.ndarray, right: np.ndarray, pixels: np.ndarray, coarse: np.ndarray, surface: np.ndarray
) -> np.ndarray:
    """For smoothed, contiguous uint8 images and (N, 2) pixels of the left one. NaN where no patch fits."""
    shift, fits = _settle(left, right, pixels, coarse, _terms(pixels, left.shape) @ surface, free=3, judged=0)
    return np.where(fits, shift[:, 0], np.nan)


def _settle(
    left: np.ndarray,
    right: np.ndarray,
    pixels: np.ndarray,
    coarse: np.ndarray,
    rows: np.ndarray,
    *,
    free: int,
    judged: int,
) -> tuple[np.ndarray, np.ndarray]:
    """(N, 4): each patch's disparity, its two slopes and its row, of which the first `free` have moved.

    Also gives which patches fit, and know the column `judged`.
    """
    shift, quality = np.zeros((len(pixels), 4), np.float32), np.empty((len(pixels), 2), np.float32)
    shift[:, 0], shift[:, 3] = coarse, rows
    call(
        "settle_disparity", left, right, np.ascontiguousarray(pixels, np.float32), _PRIOR, shift, quality,
        *left.shape[::-1], len(pixels), free, _STEPS, judged,
    )  # fmt: skip
    return shift, (quality[:, 0] > _MIN_CORRELATION) & (quality[:, 1] < _MAX_SIGMA_PX)


def _terms(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    x, y = ((pixels - np.divide(shape[::-1], 2)) / max(shape)).T
    return np.array([np.ones(len(x)), x, y, x * y, x * x, y * y]).T
