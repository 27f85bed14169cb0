"""A coloured cloud of every surface that the keyframes' depth shows."""

from collections.abc import Callable

import numpy as np

from wam_ros.dense.scans import Scans
from wam_ros.dense.surfaces import Voxels, still_there

_VOXEL_M = 0.02
_NO_COLOUR = 200


def dense_cloud(scans: Scans, picture: Callable[[int], np.ndarray | None]) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) float32 positions and (N, 3) uint8 colours. `picture` gives a keyframe's grey or RGB image."""
    voxels = Voxels(_VOXEL_M, columns=6)
    for key, pose in scans.poses.items():
        if image := scans.depth_image(key):
            rows = np.full((*image.depth_m.shape, 6), float(_NO_COLOUR))
            rows[..., :3] = image.points(pose, scans.max_range_m)
            if (pixels := picture(key)) is not None:
                thin = np.atleast_3d(pixels[:: image.stride, :: image.stride])
                if thin.shape[:2] == image.depth_m.shape:
                    rows[..., 3:] = thin
            voxels.add(rows[np.isfinite(rows).all(axis=2)])
    rows = voxels.means()[0]
    rows = rows[still_there(rows[:, :3], scans)]
    return rows[:, :3].astype(np.float32), np.rint(rows[:, 3:]).astype(np.uint8)
