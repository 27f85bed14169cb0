"""How robots and cameras usually stand. Nothing else decides between two readings of gravity at rest."""

import math
from dataclasses import dataclass

import numpy as np

from wam_ros.geometry.camera import IMAGE_UP

_CAMERA_SIGMAS = np.radians([5, 20, 20])  # of up along its axes: it is often pitched, and seldom rolled
_BASE_SIGMA = math.radians(3)
_STEEPEST_BASE, _STEEPEST_CAMERA = math.radians(45), math.radians(120)
_ODDS = 3.0  # for the simpler account: that the axes are as stated, and that faults come rather than go


@dataclass(frozen=True, eq=False)
class Upright:
    """Directions are in the first camera's axes."""

    usual: np.ndarray
    sigmas: np.ndarray | float
    least_cosine: float

    @classmethod
    def of(cls, base_from_camera: np.ndarray | None) -> "Upright":
        if base_from_camera is None:
            return cls(IMAGE_UP, _CAMERA_SIGMAS, math.cos(_STEEPEST_CAMERA))
        return cls(base_from_camera[2, :3], _BASE_SIGMA, math.cos(_STEEPEST_BASE))

    def allows(self, up: np.ndarray) -> bool:
        return bool(up @ self.usual > self.least_cosine)

    def is_usual(self, up: np.ndarray) -> bool:
        return bool(up @ self.usual > math.cos(_STEEPEST_BASE))

    def prefers(self, up: np.ndarray, other: np.ndarray) -> bool:
        """Whether `up` is clearly the likelier."""
        misfits = np.square((np.array([up, other]) - self.usual) / self.sigmas).sum(axis=1)
        return bool((misfits[1] - misfits[0]) / 2 > math.log(_ODDS))
