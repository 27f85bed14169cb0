"""How much of a camera's view other keyframes have seen, from their poses alone."""

import math
from functools import lru_cache

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import KeyframeConfig
from wam_ros.core.native import call
from wam_ros.geometry.camera import unproject

_SAMPLES = 10  # along each side of the image


def view_change(
    poses: np.ndarray,
    pose: np.ndarray,
    lens: Calibration,
    inverse_depth: float,
    limits: KeyframeConfig,
    travel_weights: tuple[float, float] = (1.0, 1.0),
) -> np.ndarray:
    """For each of (K, 4, 4) keyframe poses, how far the view from `pose` is from its own.

    The view is taken as a wall at `inverse_depth`. At 1, either the parallax between the two or the share of
    the view that the keyframe lacks has reached its limit. Travel across the optical axis and along it counts
    by the `travel_weights`.
    """
    poses, measures = np.ascontiguousarray(poses, float), np.empty((2, len(poses)))
    call(
        "view_change", poses, np.ascontiguousarray(pose, float), _field_of_view(lens), measures,
        len(poses), _SAMPLES, float(inverse_depth), *travel_weights,
    )  # fmt: skip
    overlap, parallax = measures
    return np.maximum(
        parallax / math.radians(limits.max_parallax_deg), (1 - overlap) / (1 - limits.min_overlap)
    )


@lru_cache(maxsize=8)
def _field_of_view(lens: Calibration) -> np.ndarray:
    """(2, 2): the least and the greatest corner of the box that the view's rays fill."""
    steps = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    across = unproject(lens, np.column_stack([steps * lens.width, np.full(_SAMPLES, lens.cy)]))[:, 0]
    down = unproject(lens, np.column_stack([np.full(_SAMPLES, lens.cx), steps * lens.height]))[:, 1]
    first, last = (np.array([end(across), end(down)]) for end in (np.nanmin, np.nanmax))
    half_step = (last - first) / (2 * _SAMPLES - 2)
    return np.array([first - half_step, last + half_step])
