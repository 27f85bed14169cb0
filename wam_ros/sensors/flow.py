"""Sparse optical flow between two frames, from coarse to fine."""

import cv2
import numpy as np

from wam_ros.core.native import call
from wam_ros.geometry.statistics import median_length

_LEVELS = 4
_WINDOW_PX = 11
_UNEVEN = 0.1  # the spread of the points' gains. In steady light, real video has 0.03 to 0.05.
_DARK = 8  # grey levels, below which a ratio would be mostly noise


def pyramid(grey: np.ndarray) -> list[np.ndarray]:
    levels = [np.ascontiguousarray(grey)]
    while len(levels) < _LEVELS and min(levels[-1].shape) > 2 * _WINDOW_PX:
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def evenly_lit(levels: list[np.ndarray]) -> list[np.ndarray]:
    """Each pixel over the mean of its neighbours in the row. Under a flickering lamp, a rolling shutter
    gives each row its own exposure."""
    means = (cv2.add(cv2.blur(level, (2 * _WINDOW_PX - 1, 1)), (_DARK,)) for level in levels)
    return [cv2.divide(level, mean, scale=128) for level, mean in zip(levels, means, strict=True)]


def flickers(first: list[np.ndarray], second: list[np.ndarray], start: np.ndarray, end: np.ndarray) -> bool:
    """Whether no one gain relates the brightness at (N, 2) points to that where they went."""
    level = min(len(first), len(second), 2) - 1
    images, deviation = (first[level], second[level]), np.empty(1)
    places = (np.ascontiguousarray(own, np.float32) for own in (start, end))
    sizes = *images[0].shape, *images[1].shape, len(start)
    call("gain_deviation", *images, *places, deviation, *sizes, 2.0**level, _DARK)
    return bool(deviation[0] > _UNEVEN * median_length(1))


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
