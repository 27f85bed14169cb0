"""Where points of another view lie in a frame, and whether the frame sees through them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wam_ros.geometry.camera import project
from wam_ros.geometry.reprojection import reproject_rays
from wam_ros.sensors.checked_frame import CheckedFrame

_BEYOND_ANY_LENS = 9.0  # the tangent of an angle off the axis


@dataclass(frozen=True, eq=False)
class Projected:
    pixels: np.ndarray  # (N, 2), finite
    inverse_depth: np.ndarray  # (N,), in the frame
    visible: np.ndarray  # (N,) bool: ahead, in the image and not masked

    @classmethod
    def into(
        cls,
        frame: CheckedFrame,
        frame_from_host: np.ndarray,
        rays: np.ndarray,
        inverse_depth: np.ndarray,
        margin_px: float = 0.0,
    ) -> "Projected":
        """A point whose ray or inverse depth in the host is NaN is not visible."""
        known = np.isfinite(rays[:, 0] + inverse_depth)
        view = reproject_rays(frame_from_host, np.nan_to_num(rays), np.where(known, inverse_depth, 1.0))
        pixels = project(frame.calibration, view.seen[:, :2].clip(-_BEYOND_ANY_LENS, _BEYOND_ANY_LENS))
        return cls(pixels, view.seen[:, 2], known & view.in_front & frame.sees(pixels, margin_px))

    def depth_ratios(self, depth_at: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """(N,): how many times as far as each point the frame sees there. NaN where that is unknown."""
        ratios = np.full(len(self.pixels), np.nan)
        if self.visible.any():
            ratios[self.visible] = depth_at(self.pixels[self.visible]) * self.inverse_depth[self.visible]
        return ratios
