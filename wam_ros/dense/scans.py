"""Depth images at their places in the map."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from wam_ros.dense.depth_image import DepthImage


@dataclass(frozen=True)
class Scans:
    """Each pass fetches the images again, so that a large map need not fit in memory."""

    poses: Mapping[int, np.ndarray]  # map_from_camera by keyframe, oldest first
    depth_image: Callable[[int], DepthImage | None]
    max_range_m: float

    def __iter__(self) -> Iterator[tuple[np.ndarray, DepthImage]]:
        return ((pose, image) for key, pose in self.poses.items() if (image := self.depth_image(key)))
