"""The ground round a camera, spread out from the ground along its path."""

import numpy as np

from wam_ros.dense.ground import SAME_HEIGHT_M, STEEPEST

_STEP_M = 0.2  # the steepest ramp rises by 7 cm in this
_HALVINGS = 8  # of 10 m, to 4 cm
_LONGEST_LEG_M = 3.0  # keyframes that are further apart did not follow each other


class Terrain:
    """The ground at a place is as high as at the nearest point of the path. So a ramp is ground where the
    robot took it, and what lies beside it is above or below the ground."""

    def __init__(self, feet: np.ndarray, reach_m: float) -> None:
        """`feet` is (N, 3): the ground under the keyframes, in their order."""
        from scipy.spatial import cKDTree

        self._feet, self._reach_m = feet, reach_m
        steps = np.diff(feet, axis=0)
        ways_m = np.hypot(*steps[:, :2].T)
        joined = (ways_m < _LONGEST_LEG_M) & (np.abs(steps[:, 2]) < SAME_HEIGHT_M + STEEPEST * ways_m)
        self._along_m = np.append(0, np.cumsum(np.where(joined, ways_m, 4 * reach_m)))
        legs = [
            np.linspace(foot, foot + step * is_joined, int(way_m * is_joined / _STEP_M) + 1, endpoint=False)
            for foot, step, way_m, is_joined in zip(feet, steps, ways_m, joined, strict=False)
        ]
        self._starts = np.cumsum([0, *map(len, legs), 1])
        self._path = np.concatenate([*legs, feet[-1:]])
        self._tree = cKDTree(self._path)

    def around(self, row: int, places: np.ndarray) -> np.ndarray:
        """The ground's height at (N, 2) places in a keyframe's range.

        Only the path just before and after it counts, since another visit may have drifted.
        """
        from scipy.spatial import cKDTree

        first, end = np.searchsorted(self._along_m, self._along_m[row] + np.array([-1, 1]) * self._reach_m)
        path = np.concatenate(
            [self._path[self._starts[first] : self._starts[end]], self._onwards(first, end)]
        )
        side = int(2 * self._reach_m / _STEP_M) + 1
        corner = self._feet[row, :2] - self._reach_m
        squares, square = _distinct(((places - corner) / _STEP_M).astype(int).clip(0, side - 1), side)
        return path[cKDTree(path[:, :2]).query(corner + (squares + 0.5) * _STEP_M)[1], 2][square]

    def crossings(self, row: int, camera: np.ndarray, under: np.ndarray) -> np.ndarray:
        """Where the rays from a keyframe to (N, 3) points under the ground pass through it, within range."""
        if not len(under):
            return under
        lengths_m = np.linalg.norm(under - camera, axis=1)
        rays = (under - camera) / lengths_m[:, None]
        over_m, below_m = np.zeros(len(rays)), np.minimum(lengths_m, 2 * self._reach_m)
        for _ in range(_HALVINGS):
            middle_m = (over_m + below_m) / 2
            places = camera + rays * middle_m[:, None]
            is_over = places[:, 2] > self.around(row, places[:, :2])
            over_m, below_m = np.where(is_over, middle_m, over_m), np.where(is_over, below_m, middle_m)
        return (camera + rays * below_m[:, None])[(over_m > 0) & (below_m < self._reach_m)]

    def heights_over(self, points: np.ndarray) -> np.ndarray:
        """Of (N, 3) points, over the nearest ground of any visit."""
        return points[:, 2] - self._path[self._tree.query(points)[1], 2]

    def _onwards(self, first: int, end: int) -> np.ndarray:
        """Where the path ends on a ramp, the ramp is taken to go on."""
        last = end - 1
        if end < len(self._feet) and self._along_m[end] - self._along_m[last] < _LONGEST_LEG_M:
            return np.zeros((0, 3))
        before = max(first, np.searchsorted(self._along_m, self._along_m[last] - _LONGEST_LEG_M / 2) - 1)
        step = self._feet[last] - self._feet[before]
        if abs(step[2]) < SAME_HEIGHT_M or abs(step[2]) > STEEPEST * (way_m := np.hypot(*step[:2])):
            return np.zeros((0, 3))
        return self._feet[last] + np.arange(0, self._reach_m, _STEP_M)[:, None] * step / way_m


def _distinct(squares: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """As np.unique of (N, 2) rows with its inverse, without the sorting."""
    numbers = squares[:, 0] * side + squares[:, 1]
    used = np.bincount(numbers, minlength=side**2) > 0
    return np.column_stack(np.divmod(np.flatnonzero(used), side)), (np.cumsum(used) - 1)[numbers]
