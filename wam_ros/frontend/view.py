"""A keyframe as the worker holds it."""

from dataclasses import dataclass, field

import numpy as np

from wam_ros.frontend.shot import Shot
from wam_ros.frontend.tracker import TYPICAL_INVERSE_DEPTH
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.matching.interface import Encoding

_TRACK_BITS = 16


@dataclass(frozen=True, eq=False)
class Features:
    """Where tracks pass through a keyframe."""

    pixels: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.float32))
    track_id: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    depths: InverseDepths = field(default_factory=lambda: InverseDepths.unknown(0))

    def __len__(self) -> int:
        return len(self.track_id)

    def __getitem__(self, index: np.ndarray) -> "Features":
        return Features(self.pixels[index], self.track_id[index], self.depths[index])

    @property
    def sharp(self) -> np.ndarray:
        """Which have a depth worth building on."""
        return self.depths.sigma < 0.3 * self.depths.value

    def updated(self, other: "Features") -> "Features":
        """With `other`'s tracks added, or in place of the same ones."""
        kept = self[~np.isin(self.track_id, other.track_id)]
        depths = InverseDepths(
            np.append(kept.depths.value, other.depths.value), np.append(kept.depths.sigma, other.depths.sigma)
        )
        return Features(
            np.vstack([kept.pixels, other.pixels]), np.append(kept.track_id, other.track_id), depths
        )


@dataclass(eq=False)
class View:
    id: int
    shot: Shot
    features: Features = field(default_factory=Features)
    typical_inverse_depth: float = TYPICAL_INVERSE_DEPTH
    encoding: Encoding | None = None
    # Tracks that loops carried in. They go no further, so that a false loop spoils only its own messages.
    visitors: Features = field(default_factory=Features)
    _tracks_begun: int = 0

    @property
    def nbytes(self) -> int:
        parts = (self.shot.image, self.shot.grey, self.shot.depth, self.encoding)
        return sum(part.nbytes for part in parts if part is not None) + 40 * len(self.features)

    def new_tracks(self, count: int) -> np.ndarray:
        """Ids that no other keyframe makes, in this run or any other."""
        serial = self._tracks_begun + np.arange(count, dtype=np.int64)
        self._tracks_begun += count
        return np.where(serial < 1 << _TRACK_BITS, (self.id << _TRACK_BITS) + serial, -1)

    def oldest_shared(self, share: float) -> int:
        """The first keyframe through which at least `share` of this one's tracks pass."""
        if not len(self.features):
            return self.id
        ids = np.sort(self.features.track_id)
        return int(ids[int(share * len(ids))] >> _TRACK_BITS) - 1
