"""Disparity: everywhere by semi-global matching, and at single pixels by Lucas-Kanade on slanted patches.

Real rigs' rows are out of line by up to a pixel, which would shift the disparity of every sloping edge. So
the patches first move up and down too, and a smooth surface through those shifts then sets each one's row.
"""

import cv2
import numpy as np

from wam_ros.core.native import call
from wam_ros.geometry.reprojection import robust_sigma

_STEPS = 3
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


def refine_disparity(
    left: np.ndarray, right: np.ndarray, pixels: np.ndarray, coarse: np.ndarray
) -> np.ndarray:
    """For smoothed, contiguous uint8 images and (N, 2) pixels of the left one. NaN where no patch fits."""
    pixels, shift = np.ascontiguousarray(pixels, np.float32), np.zeros((len(pixels), 4), np.float32)
    shift[:, 0] = coarse  # disparity is a plane over the patch, so its two slopes follow, and then the row

    def settle(free: int, judged: int) -> np.ndarray:
        """Moves the first `free` columns of `shift`. Returns which patches fit, and know column `judged`."""
        quality = np.empty((len(pixels), 2), np.float32)
        call(
            "settle_disparity",
            left,
            right,
            pixels,
            _PRIOR,
            shift,
            quality,
            *left.shape[::-1],
            len(pixels),
            free,
            _STEPS,
            judged,
        )
        return (quality[:, 0] > _MIN_CORRELATION) & (quality[:, 1] < _MAX_SIGMA_PX)

    measured = settle(4, 3)
    shift[:, 3] = _smooth_rows(pixels / max(left.shape), shift[:, 3], measured)
    fits = settle(3, 0)
    return np.where(fits, shift[:, 0], np.nan)


def _smooth_rows(places: np.ndarray, rows: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """A quadratic surface through the measured shifts, at every place."""
    if measured.sum() < _MIN_ROW_SAMPLES:
        return np.zeros(len(rows))
    x, y = (places - places[measured].mean(axis=0)).T
    terms = np.column_stack([np.ones(len(x)), x, y, x * y, x * x, y * y])
    weight = measured.astype(float)
    for _ in range(4):
        smooth = terms @ np.linalg.solve(terms.T * weight @ terms + 1e-4 * np.eye(6), terms.T * weight @ rows)
        weight = measured / (1 + ((rows - smooth) / (robust_sigma((rows - smooth)[measured]) + 1e-3)) ** 2)
    return smooth
