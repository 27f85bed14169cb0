"""How much of a camera's view other keyframes have seen, from their poses alone."""

from functools import lru_cache

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import KeyframeConfig
from wam_ros.geometry.camera import homogeneous, unproject

_SAMPLES = 10  # along each side of the image


def view_change(
    poses: np.ndarray, pose: np.ndarray, lens: Calibration, inverse_depth: float, limits: KeyframeConfig
) -> np.ndarray:
    """For each of (K, 4, 4) keyframe poses, how far the view from `pose` is from its own.

    The view is taken as a wall at `inverse_depth`. At 1, either the parallax between the two or the share of
    the view that the keyframe lacks has reached its limit.
    """
    rays, low, high = _field_of_view(lens)
    travel = (pose[:3, 3] - poses[:, :3, 3]) * inverse_depth
    seen = (rays @ pose[:3, :3].T + travel[:, None]) @ poses[:, :3, :3]
    seen = seen[..., :2] / np.maximum(seen[..., 2:], 1e-9)
    # A sample fades out over its own width, so that the share has no steps.
    inside = (np.minimum(seen - low, high - seen) * (_SAMPLES / (high - low)) + 0.5).clip(0, 1)
    overlap = (inside[..., 0] * inside[..., 1]).mean(axis=1)
    parallax_deg = np.degrees(np.linalg.norm(travel, axis=1))
    return np.maximum(parallax_deg / limits.max_parallax_deg, (1 - overlap) / (1 - limits.min_overlap))


@lru_cache(maxsize=4)
def _field_of_view(lens: Calibration) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample rays (N, 3), and the corners of the box of rays that they fill."""
    steps = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    across = unproject(lens, np.column_stack([steps * lens.width, np.full(_SAMPLES, lens.cy)]))[:, 0]
    down = unproject(lens, np.column_stack([np.full(_SAMPLES, lens.cx), steps * lens.height]))[:, 1]
    first, last = (np.array([end(across), end(down)]) for end in (np.nanmin, np.nanmax))
    grid = np.stack(np.meshgrid(*np.linspace(first, last, _SAMPLES).T), axis=-1).reshape(-1, 2)
    half_step = (last - first) / (2 * _SAMPLES - 2)
    return homogeneous(grid), first - half_step, last + half_step
