"""Depth at a keyframe's pixels."""

from typing import Protocol

import cv2
import numpy as np

from wam_ros.core.config import DepthConfig

# Depth and colour are registered only to a pixel or two, so a point near a depth edge has no depth.
_AROUND = np.array([(x, y) for x in (-2, 0, 2) for y in (-2, 0, 2)])
_MAX_STEP = 0.06
_SQUARE = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])


class DepthSource(Protocol):
    is_measured: (
        bool  # by the camera; otherwise asking for it costs a search, which only keyframes can afford
    )

    @property
    def nbytes(self) -> int: ...

    def at(self, pixels: np.ndarray) -> np.ndarray:
        """(N,) metres at (N, 2) pixels as received; NaN where unknown."""

    def image(self) -> np.ndarray:
        """Metres at every pixel as received; NaN or 0 where unknown."""


class DepthImage:
    """A depth camera's image, registered to a colour image of `size` but perhaps of another resolution."""

    is_measured = True

    def __init__(self, depth_m: np.ndarray, size: tuple[int, int], limits: DepthConfig) -> None:
        self._depth_m, self._size, self._limits = depth_m, size, limits

    @property
    def nbytes(self) -> int:
        return self._depth_m.nbytes

    def at(self, pixels: np.ndarray) -> np.ndarray:
        position = (pixels + 0.5) * np.divide(self._depth_m.shape[::-1], self._size) - 0.5
        around = self._inverse(np.rint(position).astype(int)[:, None] + _AROUND)
        centre = around[:, len(_AROUND) // 2]
        corner = np.floor(position).astype(int)
        weights = (1 - np.abs((position - corner)[:, None] - _SQUARE)).prod(axis=2)
        smooth = (self._inverse(corner[:, None] + _SQUARE) * weights).sum(axis=1)
        on_edge = (np.abs(around / centre[:, None] - 1) > _MAX_STEP).any(axis=1)
        return np.where(on_edge, np.nan, 1 / np.where(np.isfinite(smooth), smooth, centre))

    def image(self) -> np.ndarray:
        depth = self._depth_m
        if depth.shape[::-1] != self._size:
            depth = cv2.resize(depth, self._size, interpolation=cv2.INTER_NEAREST_EXACT)
        return within(depth, self._limits)

    def _inverse(self, pixels: np.ndarray) -> np.ndarray:
        height, width = self._depth_m.shape
        depth = self._depth_m[pixels[..., 1].clip(0, height - 1), pixels[..., 0].clip(0, width - 1)]
        return 1 / within(depth, self._limits).astype(float)


def within(depth_m: np.ndarray, limits: DepthConfig) -> np.ndarray:
    return np.where((depth_m > limits.min_m) & (depth_m <= limits.max_m), depth_m, np.nan)
