"""A depth image that was taken a moment before or after the image, as it would have been at that instant."""

from functools import cached_property

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.native import call
from wam_ros.sensors.depth import MAX_STEP, DepthError, DepthImage


class MovedDepth:
    """Only what is asked for is looked up, since most frames need a few hundred depths."""

    is_measured = True

    def __init__(self, taken: DepthImage, calibration: Calibration, then_from_now: np.ndarray) -> None:
        self._taken, self._calibration = taken, calibration
        self._motion = then_from_now.astype(np.float32)
        self._shrinking = np.divide(taken.metres.shape[::-1], calibration.size)
        focal, centre = np.reshape(calibration.intrinsics, (2, 2))
        self._lens = np.append(focal * self._shrinking, self._places(centre)).astype(np.float32)

    @property
    def nbytes(self) -> int:
        return 2 * self._taken.nbytes

    def at(self, pixels: np.ndarray) -> np.ndarray:
        metres, places = self._taken.metres, np.ascontiguousarray(self._places(pixels), np.float32)
        slants = np.empty(len(pixels), np.float32)
        call(
            "depth_sources", metres, self._lens, self._motion, places, slants,
            *metres.shape[::-1], len(pixels), MAX_STEP,
        )  # fmt: skip
        return (self._taken.at((places + 0.5) / self._shrinking - 0.5) - self._motion[2, 3]) / slants

    def image(self) -> np.ndarray:
        return self._whole.image()

    def roughly_at(self, pixels: np.ndarray) -> np.ndarray:
        return self._whole.roughly_at(pixels)

    def samples(self) -> np.ndarray:
        return self._taken.samples()

    def corrected(self, error: DepthError) -> "MovedDepth":
        return MovedDepth(self._taken.corrected(error), self._calibration, self._motion)

    @cached_property
    def _whole(self) -> DepthImage:
        metres = self._taken.metres
        moved = np.empty(metres.shape, np.float32)
        call("moved_depth", metres, self._lens, self._motion, moved, *metres.shape[::-1], MAX_STEP)
        return self._taken.with_metres(moved)

    def _places(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels + 0.5) * self._shrinking - 0.5
