"""Drop-offs: where the ground ends, as at a stairwell, a loading dock or the side of a ramp."""

import numpy as np

_MIN_RAYS = 3  # fewer are stray depths
_GROUND_SHARE = 0.1  # a shiny floor mirrors most rays, and a hole returns none
_WARY_M = 1.0
_MOST_DRIFT_M = 0.5  # between two visits. A smaller step counts only if a view from above showed it.
_EDGE_M = 0.15  # how far a drop is taken to reach, which closes the gaps between the rays of distant views


def before_far_side(camera: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Places just short of (N, 3) points on a drop's far side, which rays reach too flatly to show it."""
    rays = points - camera
    return points - _EDGE_M * rays / np.linalg.norm(rays, axis=1, keepdims=True)


class Drops:
    """Counts, for each cell of a grid, the rays that ended on the ground and those that went through it."""

    def __init__(self, shape: tuple[int, int], resolution_m: float) -> None:
        self._resolution_m = resolution_m
        self._grounded, self._fallen = np.zeros((2, *shape), np.float32)
        self._top_m = np.full(shape, -np.inf, np.float32)

    def add_ground(self, cells: tuple[np.ndarray, ...], heights_m: np.ndarray, rays: np.ndarray) -> None:
        np.add.at(self._grounded, cells, rays)
        np.maximum.at(self._top_m, cells, heights_m)

    def add_fallen(self, cells: tuple[np.ndarray, ...], rays: np.ndarray) -> None:
        np.add.at(self._fallen, cells, rays)

    def find(self, step_m: float) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the drops, and of the unseen cells that may belong to them."""
        from scipy import ndimage

        fallen = self._fallen >= _MIN_RAYS
        ground = self._grounded > _GROUND_SHARE * self._fallen
        hole = fallen & ~ground
        away, nearest = ndimage.distance_transform_edt(~(ground | hole), return_indices=True)
        void, reach = hole[tuple(nearest)], max(1, round(_EDGE_M / self._resolution_m))
        drop = void & (away <= reach)
        # Near a drop, ground that nobody has seen may well be more of it.
        wary = ndimage.maximum_filter(hole, 2 * round(_WARY_M / self._resolution_m) + 1)
        void |= wary & ~ndimage.maximum_filter(ground, 3)
        # Where the robot has also been on the lower ground, only the step between the two is a drop.
        top_m = np.where(void | (away > reach), -np.inf, self._top_m[tuple(nearest)])
        seen, top_m = np.isfinite(top_m), ndimage.grey_closing(top_m, 2 * reach + 1)  # the floor under a deck
        least_m = np.where(ndimage.maximum_filter(fallen, 2 * reach + 1), step_m, _MOST_DRIFT_M)
        step = seen & (ndimage.maximum_filter(top_m, 3) > top_m + least_m)
        return drop | step, void
