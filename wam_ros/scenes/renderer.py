"""Renders solids on the CPU with the compiled ray caster."""

import numpy as np

from wam_ros.core.native import call

FAR_M = 1e4  # the depth where nothing is hit
Intrinsics = tuple[float, float, float, float]  # fx, fy, cx, cy


def resampled(intrinsics: Intrinsics, factor: float) -> Intrinsics:
    """The same camera with `factor` times as many pixels along each side."""
    fx, fy, cx, cy = intrinsics
    return fx * factor, fy * factor, (cx + 0.5) * factor - 0.5, (cy + 0.5) * factor - 0.5


def _cast(solids: np.ndarray, camera: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    width, height = size[0] + -size[0] % 16, size[1]
    depth, hit = np.empty((height, width), np.float32), np.empty((height, width), np.int32)
    call("cast", solids, camera, depth, hit, len(solids), width, height)
    return depth, hit


def cast(solids: np.ndarray, intrinsics: Intrinsics, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's depth and solid (-1 for none). `solids` comes from `Solids.seen_from`; size is (w, h)."""
    depth, hit = _cast(solids, np.array(intrinsics, np.float32), size)
    return depth[:, : size[0]], hit[:, : size[0]]


def shade(
    solids: np.ndarray,
    materials: np.ndarray,
    textures: np.ndarray,
    light: np.ndarray,
    intrinsics: Intrinsics,
    size: tuple[int, int],
) -> np.ndarray:
    """Each pixel's brightness, about 0 to 1, from one ray through its centre."""
    camera = np.array(intrinsics, np.float32)
    depth, hit = _cast(solids, camera, size)
    image = np.empty_like(depth)
    call("shade", solids, materials, textures, light, camera, depth, hit, image, *image.shape[::-1])
    return image[:, : size[0]]
