"""The image in which landmarks' patches are aligned."""

from dataclasses import dataclass

import numpy as np

from wam_ros.core.smoothing import smoothed
from wam_ros.matching.polish import align, reshape


@dataclass(frozen=True, eq=False)
class PatchImage:
    grey: np.ndarray
    step: int  # the frame's pixels between two of these

    @classmethod
    def of(cls, grey: np.ndarray, step: int = 1) -> "PatchImage":
        return cls(smoothed(grey), step)

    def find(
        self, other: "PatchImage", pixels: np.ndarray, guesses: np.ndarray, affines: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where these patches lie in the other image, and their correlation. All is in the frames' pixels."""
        affines = affines * (self.step / other.step)
        found, correlation = align(self.grey, other.grey, pixels / self.step, guesses / other.step, affines)
        return found * other.step, correlation

    def reshape(
        self,
        other: "PatchImage",
        pixels: np.ndarray,
        guesses: np.ndarray,
        affines: np.ndarray,
        banded: bool = False,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `polish.reshape`, in the frames' pixels."""
        greys, affines = (self.grey, other.grey), affines * (self.step / other.step)
        found, correlation, sigma = reshape(greys, pixels / self.step, guesses / other.step, affines, banded)
        return found * other.step, correlation, sigma * other.step
