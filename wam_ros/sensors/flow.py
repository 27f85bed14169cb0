"""Sparse optical flow between two frames, from coarse to fine."""

import cv2
import numpy as np

from wam_ros.core.native import call

_LEVELS = 4
_WINDOW_PX = 11


def pyramid(grey: np.ndarray) -> list[np.ndarray]:
    levels = [np.ascontiguousarray(grey)]
    while len(levels) < _LEVELS and min(levels[-1].shape) > 2 * _WINDOW_PX:
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def follow(
    first: list[np.ndarray], second: list[np.ndarray], start: np.ndarray, guess: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where (N, 2) points of the first pyramid went in the second, and which were found."""
    start, end = np.ascontiguousarray(start, np.float32), np.array(guess, np.float32, order="C")
    # Optical flow takes brightness as constant, and exposure is not.
    gain = cv2.mean(second[-1])[0] / max(cv2.mean(first[-1])[0], 1.0)
    found = np.empty(len(start), bool)
    for level in reversed(range(min(len(first), len(second)))):
        images = first[level], second[level]
        call(
            "follow",
            *images,
            start,
            end,
            found,
            *images[0].shape,
            *images[1].shape,
            len(start),
            2.0**level,
            gain,
        )
    return end, found
