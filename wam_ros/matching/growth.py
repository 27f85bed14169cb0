"""More matches around the aligned ones (Lhuillier and Quan 2002).

The network gives few where the view has changed much. Their neighbourhoods still say where the corners beside
them went, and under which map, which is all that polish needs.
"""

import cv2
import numpy as np

from wam_ros.matching import polish
from wam_ros.matching.rough import NEIGHBOURHOOD_PX

# In the network's pixels. These were chosen on generated validation pairs.
_SPACING_PX, _ASTRAY_PX = 6.0, 3.0
_SUPPORT = 4  # matches that agree on the map at a corner
# Stricter than polish is, as the network has not vouched for these.
_MIN_CORRELATION, _MAX_SIGMA_PX = 0.85, 0.4


def grown(
    levels: list[list[np.ndarray]], points0: np.ndarray, points1: np.ndarray, zoom: float, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """The new matches alone. Each image has its `levels`, and a pixel of the network's is `zoom` wide."""
    spacing = _SPACING_PX * zoom
    taken = np.zeros([int(side / spacing) + 1 for side in levels[0][0].shape], np.uint8)
    taken[tuple((points0[:, ::-1] / spacing).astype(int).T)] = 1
    beside = cv2.dilate(taken, None, iterations=int(NEIGHBOURHOOD_PX / _SPACING_PX / 2)) > taken  # type: ignore[call-overload]
    centres = (np.argwhere(beside)[:, ::-1] + 0.5) * spacing
    corners, distinct = polish.best_corners(levels[0], np.vstack([points0, centres]).astype(np.float32))
    corners = corners[distinct[distinct >= len(points0)]]
    affines, flow, support = polish.local_affines(points0, points1, corners, NEIGHBOURHOOD_PX * zoom, threads)
    corners, guess = corners[held := support >= _SUPPORT], (corners + flow)[held]
    found, correlation, sigma = polish.align_near(
        (levels[0][0], levels[1][0]), corners, guess, affines[held], _ASTRAY_PX / 2 * zoom, threads
    )
    fits = (correlation > _MIN_CORRELATION) & (sigma < _MAX_SIGMA_PX)
    fits &= np.linalg.norm(found - guess, axis=1) < _ASTRAY_PX * zoom
    return corners[fits], found[fits]
