"""A keyframe as the front end's map holds it."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from wam_ros.core.table import Table, rows_of
from wam_ros.geometry.assumptions import FEW_LANDMARKS
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.geometry.statistics import median
from wam_ros.matching.interface import Encoding
from wam_ros.sensors.checked_frame import CheckedFrame

FIRST_INVERSE_DEPTH = 0.5  # one camera's unit is set so that its first scene is about 2 away
LEAST_DEPTH_SIGMA = 0.005  # as a share of a depth, which also has the poses' errors that its own sigma lacks


@dataclass(frozen=True, eq=False)
class Features(Table):
    """Where a keyframe sees landmarks. Keyframes that list the same landmark are covisible."""

    landmark: np.ndarray  # (N,) int64, the messages' track id
    pixels: np.ndarray  # (N, 2) float32. A landmark never gets another pixel in the same keyframe.
    inverse_depth: np.ndarray  # (N,): the landmark's latest estimate, in this keyframe and its units
    sigma: np.ndarray  # (N,), inf while there is no estimate
    views: np.ndarray  # (N,) int: the keyframes that had seen the landmark when this one did, itself included
    trusted: np.ndarray  # (N,) bool. An outlier, or a feature of a doubted loop, only keeps its pixel.

    @classmethod
    def of(
        cls, landmark: np.ndarray, pixels: np.ndarray, depths: InverseDepths, views: np.ndarray | int
    ) -> "Features":
        count = len(landmark)
        pixels, counts = pixels.astype(np.float32), np.zeros(count, int) + views
        return cls(landmark, pixels, depths.value, depths.sigma, counts, np.ones(count, bool))

    @classmethod
    def none(cls) -> "Features":
        return cls.of(np.zeros(0, np.int64), np.zeros((0, 2)), InverseDepths.unknown(0), 0)

    @property
    def depths(self) -> InverseDepths:
        return InverseDepths(self.inverse_depth, self.sigma)

    @property
    def sharp(self) -> np.ndarray:
        return self.trusted & self.depths.sharp

    def depths_of(self, landmarks: np.ndarray) -> InverseDepths:
        """Unknown for a landmark that is not here."""
        depths, rows = InverseDepths.unknown(len(landmarks)), rows_of(landmarks, self.landmark)
        depths.value[rows >= 0], depths.sigma[rows >= 0] = (
            self.inverse_depth[rows[rows >= 0]],
            self.sigma[rows[rows >= 0]],
        )
        return depths

    def extended(self, other: "Features") -> "Features":
        """With those of `other`'s landmarks that it lacks."""
        return Features.joined([self, other[rows_of(other.landmark, self.landmark) < 0]])


@dataclass(eq=False)
class MapKeyframe:
    id: int
    frame: CheckedFrame
    features: Features = field(default_factory=Features.none)
    encoding: Encoding | None = None
    skew: np.ndarray = field(default_factory=lambda: np.zeros(3))  # of its rolling shutter
    expected_inverse_depth: float = FIRST_INVERSE_DEPTH  # until its features have depths
    unit_variance: float = 0.0  # of the logarithm of one camera's unit here, over that of its reference
    is_provisional: bool = False  # as mapping/provisional.py explains
    _measured: tuple[Features, float | None] | None = None  # the features, and their typical inverse depth

    @property
    def typical_inverse_depth(self) -> float:
        return self._measured_inverse_depth() or self.expected_inverse_depth

    @property
    def has_depths(self) -> bool:
        return self._measured_inverse_depth() is not None

    @property
    def nbytes(self) -> int:
        frame = self.frame
        parts = (frame.image, frame.grey, frame.depth, self.encoding, self.features)
        derived = frame.grey.nbytes + 5 * frame.small.nbytes  # the smooth and small images, and the corners
        return derived + sum(part.nbytes for part in parts if part is not None)

    def strength_at(self, pixels: np.ndarray) -> np.ndarray:
        """The image's gradient in its weakest direction, which says how well a patch there can be aligned."""
        x, y = np.rint(self.frame.to_small(pixels)).astype(int).T
        return np.sqrt(
            np.abs(
                self.cornerness[
                    y.clip(0, self.cornerness.shape[0] - 1), x.clip(0, self.cornerness.shape[1] - 1)
                ]
            )
        )

    @cached_property
    def cornerness(self) -> np.ndarray:
        """Shi and Tomasi's measure (1994), on the small image."""
        return cv2.cornerMinEigenVal(self.frame.small, 5)

    def _measured_inverse_depth(self) -> float | None:
        if self._measured is None or self._measured[0] is not self.features:
            sharp = self.features.inverse_depth[self.features.sharp]
            self._measured = self.features, median(sharp) if len(sharp) >= FEW_LANDMARKS else None
        return self._measured[1]
