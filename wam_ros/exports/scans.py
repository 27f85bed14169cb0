"""The back end's keyframes as the input of the dense map."""

from typing import TYPE_CHECKING

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.pictures import keyframe_image
from wam_ros.dense.depth_image import THIN_SIDE, DepthImage
from wam_ros.dense.scans import Scans

if TYPE_CHECKING:
    from wam_ros.backend.backend import Backend


def scans_of(backend: "Backend", keys: list[int], max_range_m: float, side: int = THIN_SIDE) -> Scans:
    """With the poses as they are now. Another thread may use the result while the back end goes on."""
    poses = {key: backend.pose(key) for key in keys if backend.keyframe(key).metric}

    def depth_image(key: int) -> DepthImage | None:
        try:
            return DepthImage.of(backend.with_pictures(key), side)
        except WamError:
            if key in backend:
                raise
            return None  # it was retired meanwhile

    return Scans(poses, depth_image, max_range_m)


def keyframe_picture(backend: "Backend", key: int) -> np.ndarray | None:
    return keyframe_image(backend.with_pictures(key))
