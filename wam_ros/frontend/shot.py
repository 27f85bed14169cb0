"""A frame that has passed the checks, in the forms that the front end works with."""

from dataclasses import dataclass

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.frontend.depth import DepthSource


@dataclass(frozen=True, eq=False)
class Shot:
    stamp_ns: int
    frame_id: str
    image: np.ndarray  # as received: grey or RGB
    grey: np.ndarray
    calibration: Calibration  # a guess, good only for choosing keyframes, unless `calibrated`
    calibrated: bool
    depth: DepthSource | None
    mask: np.ndarray | None = None  # uint8, the image's size, 0 where pixels are ignored

    @property
    def metric(self) -> bool:
        return self.depth is not None

    @property
    def max_error_px(self) -> float:
        """How far from its prediction a good match may lie. Large images are rarely sharp to the pixel."""
        return 1.5 * max(1.0, float(np.sqrt(self.grey.size)) / 700)

    def sees(self, pixels: np.ndarray, margin: float = 0.0) -> np.ndarray:
        """Which pixels are in the image and not masked."""
        within = (pixels >= margin) & (pixels <= np.subtract(self.calibration.size, 1 + margin))
        inside = within[:, 0] & within[:, 1]
        if self.mask is not None:
            x, y = np.rint(pixels[inside]).astype(int).T
            inside[inside] = self.mask[y, x] > 0
        return inside

    def depth_at(self, pixels: np.ndarray) -> np.ndarray:
        return self.depth.at(pixels) if self.depth else np.full(len(pixels), np.nan)


def guessed_calibration(width: int, height: int) -> Calibration:
    focal = 0.8 * max(width, height)
    return Calibration(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)
