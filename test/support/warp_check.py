"""Whether two posed images agree with their depth, intrinsics and poses."""

import cv2
import numpy as np


def photometric_error(first, second):
    """The median grey difference after warping the second image onto the first, and the share in view."""
    (fx, fy, cx, cy), (rows, columns) = first.intrinsics, np.indices(first.depth_m.shape)
    points = (
        np.stack([(columns - cx) / fx, (rows - cy) / fy, np.ones(rows.shape)], -1) * first.depth_m[..., None]
    )
    motion = np.linalg.inv(second.world_from_camera) @ first.world_from_camera
    moved = points @ motion[:3, :3].T + motion[:3, 3]
    pixels = moved[..., :2] / np.maximum(moved[..., 2:], 1e-6) * second.intrinsics[:2] + second.intrinsics[2:]
    grey0, grey1 = (np.atleast_3d(view.image).mean(axis=2, dtype=np.float32) for view in (first, second))
    warped = cv2.remap(grey1, pixels.astype(np.float32), None, cv2.INTER_LINEAR, borderValue=np.nan)
    seen = (first.depth_m > 0) & np.isfinite(warped)
    edges = np.abs(cv2.Laplacian(grey0, cv2.CV_32F, ksize=3)) > 30  # flat parts would agree anyway
    return np.median(np.abs(warped - grey0)[seen & edges]), seen.mean()
