"""Reduces a camera's pixels to 8 bits."""

import numpy as np

from wam_ros.core.errors import WamError

_SAMPLES = 20_000
_NARROW = 1 / 8  # of the sensor's range: a plain shift would leave 32 grey levels
_FLAT_COUNTS = 16  # less contrast than this is a blank frame's noise
_FOLLOW = 0.1  # the share of a change in the band that each frame takes up


class BitDepth:
    """For one stream. 16-bit images come from 10- or 12-bit sensors, or from thermal ones in a narrow band.

    The depth in use only grows, so that a dark frame is not brightened beside its neighbours. The brightest
    hundredth of the pixels, such as glints, does not count.
    """

    def __init__(self) -> None:
        self._bits = 8
        self._is_wide = False
        self._band: np.ndarray | None = None

    def to_uint8(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype == np.uint8:
            return pixels
        if pixels.dtype.kind == "f":
            if pixels.ndim == 2:
                raise WamError(f"{pixels.dtype} pixels are not a camera image; is this a depth image?")
            pixels = np.nan_to_num(pixels, posinf=0)
            gain = 255 if np.median(pixels) <= 1 else 1  # colour is from 0 to 1, or from 0 to 255
            return np.rint(pixels * gain).clip(0, 255).astype(np.uint8)
        if pixels.dtype == np.int8:
            return (pixels.astype(np.int16) + 128).astype(np.uint8)
        step = max(1, int(np.sqrt(pixels.size / _SAMPLES)))
        sample = pixels[::step, ::step]
        # Rectification leaves a border of zeros.
        sample = sample[(sample != 0) & (sample < np.iinfo(pixels.dtype).max)]
        if not sample.size:
            return pixels.clip(0, 255).astype(np.uint8)
        low, dark, bright, high = np.percentile(sample, [1, 10, 90, 99])
        used = max(int(high), 0).bit_length()
        self._bits = max(self._bits, used + used % 2)
        self._is_wide |= bright - dark > _NARROW * 2**self._bits or (0 <= low < high - low)
        if self._is_wide or high - low < _FLAT_COUNTS:
            return (pixels >> (self._bits - 8)).clip(0, 255).astype(np.uint8)
        return self._stretched(pixels, np.array([low, high]))

    def _stretched(self, pixels: np.ndarray, band: np.ndarray) -> np.ndarray:
        """Follows the band slowly, since tracking compares brightness, but jumps when the sensor does."""
        if self._band is None or not self._band[0] < band.mean() < self._band[1]:
            self._band = band
        self._band = self._band + _FOLLOW * (band - self._band)
        low, high = self._band
        return ((pixels.astype(np.float32) - low) * (224 / (high - low)) + 16).clip(0, 255).astype(np.uint8)
