"""Depth at a keyframe's pixels."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from wam_ros.core.config import DepthConfig
from wam_ros.core.native import call

# Depth and colour are registered only to a pixel or two, so a point near a depth edge has no depth.
MAX_STEP = 0.06


@dataclass(frozen=True)
class DepthError:
    """A camera reads the inverse depth q as q / gain + offset."""

    gain: float = 1.0
    offset: float = 0.0  # per metre

    def undone(self, inverse_depths: np.ndarray) -> np.ndarray:
        return (inverse_depths - self.offset) * self.gain

    def then(self, further: "DepthError") -> "DepthError":
        """With the error that is left once this one is undone."""
        return DepthError(self.gain * further.gain, self.offset + further.offset / self.gain)


NO_ERROR = DepthError()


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

    def roughly_at(self, pixels: np.ndarray) -> np.ndarray:
        """What `image` holds nearest to (N, 2) pixels, of which there is at least one."""

    def samples(self) -> np.ndarray:
        """Metres at every fourth pixel, each way."""

    def corrected(self, error: DepthError) -> "DepthSource":
        """With the error undone, before the limits apply."""


class DepthImage:
    """A depth camera's image, registered to a colour image of `size` but perhaps of another resolution."""

    is_measured = True

    def __init__(self, depth_m: np.ndarray, size: tuple[int, int], limits: DepthConfig) -> None:
        self.metres, self._size, self._limits = np.ascontiguousarray(depth_m, np.float32), size, limits

    @property
    def nbytes(self) -> int:
        return self.metres.nbytes

    def at(self, pixels: np.ndarray) -> np.ndarray:
        (height, width), limits, metres = self.metres.shape, self._limits, np.empty(len(pixels))
        places = np.ascontiguousarray((pixels + 0.5) * np.divide((width, height), self._size) - 0.5, float)
        call(
            "depth_at", self.metres, places, metres, width, height, len(pixels),
            float(limits.min_m), float(limits.max_m), MAX_STEP,
        )  # fmt: skip
        return metres

    def image(self) -> np.ndarray:
        depth = self.metres
        if depth.shape[::-1] != self._size:
            depth = cv2.resize(depth, self._size, interpolation=cv2.INTER_NEAREST_EXACT)
        return within(depth, self._limits)

    def roughly_at(self, pixels: np.ndarray) -> np.ndarray:
        size = self.metres.shape[::-1]
        x, y = nearest_pixels((pixels + 0.5) * np.divide(size, self._size) - 0.5, size)
        return within(self.metres[y, x], self._limits)

    def samples(self) -> np.ndarray:
        step = max(4 * self.metres.shape[1] // self._size[0], 1)
        return within(self.metres[::step, ::step], self._limits)

    def corrected(self, error: DepthError) -> "DepthImage":
        with np.errstate(divide="ignore"):
            inverse = 1 / self.metres
            return self.with_metres(1 / error.undone(np.where(inverse > 0, inverse, np.nan)))

    def with_metres(self, metres: np.ndarray) -> "DepthImage":
        return DepthImage(metres, self._size, self._limits)


def nearest_pixels(places: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The columns and rows of an image of (width, height) for (N, 2) finite places."""
    x, y = np.rint(places).astype(int).T
    return x.clip(0, size[0] - 1), y.clip(0, size[1] - 1)


def within(depth_m: np.ndarray, limits: DepthConfig) -> np.ndarray:
    """NaN beyond the limits. An image of float32 stays so."""
    if depth_m.dtype != np.float32:
        return np.where((depth_m > limits.min_m) & (depth_m <= limits.max_m), depth_m, np.nan)
    kept = np.empty(depth_m.shape, np.float32)
    call("within", np.ascontiguousarray(depth_m), kept, kept.size, limits.min_m, limits.max_m)
    return kept
