"""How the depths of each kind of camera err, beyond their noise."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class DepthModel:
    share: float  # of an independent measurement, that each depth counts as
    offset_sigma: float  # of what is added to every inverse depth, as a share of the scene's typical one
    least_range: float  # from the nearest depths to the furthest, over which that offset can be measured

    @staticmethod
    def of(mode: str) -> "DepthModel":
        return DEPTH_CAMERA if mode == "rgbd" else STEREO_PAIR

    def shows_offset(self, measured_inverse_depths: np.ndarray) -> bool:
        """An offset can be told from a scale only by being the same for near and far points."""
        known = measured_inverse_depths[np.isfinite(measured_inverse_depths)]
        far, near = np.quantile(known, [0.05, 0.95]) if len(known) else (1.0, 1.0)
        return bool(near > self.least_range * far)


# Its errors are much the same across its image and from view to view. So about one depth in three says
# something new, and over a short range of depths those errors would pass for an offset.
DEPTH_CAMERA = DepthModel(0.3, 0.01, 5.0)
# Its depths come from patches, as the rays do. A pair that has flexed by half a pixel has this offset.
STEREO_PAIR = DepthModel(1.0, 0.03, 1.0)
