"""A keyframe's depth, thinned to the detail that a grid can use."""

from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.events import Keyframe
from wam_ros.core.pictures import keyframe_depth
from wam_ros.geometry.camera import homogeneous, project, unproject

THIN_SIDE = 160  # with a 65° lens, neighbouring pixels are 4 cm apart at 5 m


@dataclass(frozen=True, eq=False)
class DepthImage:
    calibration: Calibration  # of the thinned image
    depth_m: np.ndarray  # (H, W) float32, 0 where unknown
    stride: int  # pixels of the keyframe for each of these

    @classmethod
    def of(cls, keyframe: Keyframe, side: int = THIN_SIDE) -> "DepthImage | None":
        """None for a keyframe without depth in metres. The longer side becomes about `side` pixels."""
        full, depth_m = keyframe.calibration, keyframe_depth(keyframe)
        if full is None or depth_m is None or not keyframe.metric or depth_m.shape[::-1] != full.size:
            return None
        stride = max(1, round(max(full.size) / side))
        thin = depth_m[::stride, ::stride].copy()
        intrinsics = {name: getattr(full, name) / stride for name in ("fx", "fy", "cx", "cy")}
        return cls(replace(full, width=thin.shape[1], height=thin.shape[0], **intrinsics), thin, stride)

    def points(self, map_from_camera: np.ndarray, max_range_m: float, step: int = 1) -> np.ndarray:
        """(H, W, 3) in the map, of every `step`th pixel; NaN where the depth is unknown or too far."""
        rays, depth_m = _rays(self.calibration)[::step, ::step], self.depth_m[::step, ::step]
        points = rays * np.where(depth_m > 0, depth_m, np.nan)[..., None]
        points[np.linalg.norm(points, axis=2) > max_range_m] = np.nan
        return points @ map_from_camera[:3, :3].T + map_from_camera[:3, 3]

    def depths_at(self, in_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For (N, 3) points: the depth at each one's pixel, and the least around it. 0 where unknown."""
        own, least = np.zeros((2, len(in_camera)), np.float32)
        # Beyond the image, a lens model can fold back into it.
        widest = np.nanmax(np.abs(_rays(self.calibration)[..., :2]), axis=(0, 1))
        rows = np.flatnonzero((np.abs(in_camera[:, :2]) < widest * in_camera[:, 2:]).all(axis=1))
        pixels = np.rint(project(self.calibration, in_camera[rows, :2] / in_camera[rows, 2:])).astype(int)
        inside = ((pixels >= 0) & (pixels < self.calibration.size)).all(axis=1)
        rows, (x, y) = rows[inside], pixels[inside].T
        holes_afar = np.where(self.depth_m > 0, self.depth_m, np.float32("inf"))
        own[rows], least[rows] = self.depth_m[y, x], cv2.erode(holes_afar, np.ones((3, 3), np.uint8))[y, x]
        return own, np.minimum(own, least)


@lru_cache(maxsize=16)
def _rays(calibration: Calibration) -> np.ndarray:
    """(H, W, 3), each with z = 1."""
    pixels = np.indices(calibration.size[::-1])[::-1].reshape(2, -1).T
    return homogeneous(unproject(calibration, pixels)).reshape(calibration.height, calibration.width, 3)
