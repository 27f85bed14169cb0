"""Fuses points into voxels, and keeps the voxels that later and earlier views do not see through."""

import numpy as np

from wam_ros.dense.scans import Scans

_AXIS_BITS = 21  # three voxel indices fill one int64
_PENDING_ROWS = 1_000_000
# A surface is where a view puts it, to within the poses' error and a share of the depth.
# More would keep the noise in front of a wall. Less costs no wall, since nothing sees through its far side.
_TOLERANCE_M, _TOLERANCE_SHARE = 0.04, 0.01
_MOST_VOTES = 2


class Voxels:
    """The mean of the rows that fall into each voxel. A row is a position, and then any other values."""

    def __init__(self, side_m: float, columns: int = 3) -> None:
        self._side_m = side_m
        self._keys, self._sums = [np.zeros(0, np.int64)], [np.zeros((0, columns + 1))]
        self._pending = 0

    def add(self, rows: np.ndarray) -> None:
        index = np.floor(rows[:, :3] / self._side_m).astype(np.int64) & ((1 << _AXIS_BITS) - 1)
        self._keys.append((index[:, 0] << 2 * _AXIS_BITS) | (index[:, 1] << _AXIS_BITS) | index[:, 2])
        self._sums.append(np.column_stack([rows, np.ones(len(rows))]))
        self._pending += len(rows)
        if self._pending > max(_PENDING_ROWS, len(self._keys[0])):
            self._merge()

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """Each voxel's mean row, and its number of rows."""
        self._merge()
        return self._sums[0][:, :-1] / self._sums[0][:, -1:], self._sums[0][:, -1]

    def _merge(self) -> None:
        keys, voxel = np.unique(np.concatenate(self._keys), return_inverse=True)
        sums = [np.bincount(voxel, column, len(keys)) for column in np.concatenate(self._sums).T]
        self._keys, self._sums, self._pending = [keys], [np.column_stack(sums)], 0


def still_there(points: np.ndarray, scans: Scans) -> np.ndarray:
    """Which of the (N, 3) points lie on a surface, rather than where something passed or once stood.

    Each view in turn votes for the points that it sees, and against those that it sees through. The sum is
    clamped, as in OctoMap (Hornung et al., 2013), so that a few new views outvote any number of old ones.
    """
    votes, order = np.zeros(len(points), np.int8), np.argsort(points[:, 0])
    xs, ys = points[order, :2].T.copy()
    for pose, image in scans:
        (x, y), reach = pose[:2, 3], scans.max_range_m
        strip = slice(*np.searchsorted(xs, [x - reach, x + reach]))
        near = order[strip][np.abs(ys[strip] - y) < reach]
        in_camera = (points[near] - pose[:3, 3]) @ pose[:3, :3]
        wanted = (in_camera[:, 2] > 0) & (np.einsum("ni,ni->n", in_camera, in_camera) < reach**2)
        near, in_camera = near[wanted], in_camera[wanted]
        (own, least), depth_m = image.depths_at(in_camera), in_camera[:, 2]
        tolerance_m = _TOLERANCE_M + _TOLERANCE_SHARE * depth_m
        seen = (own > 0) & (np.abs(own - depth_m) < tolerance_m)
        seen_through = (least > 0) & (least > depth_m + tolerance_m)
        votes[near] = np.clip(votes[near] + seen - seen_through, -_MOST_VOTES, _MOST_VOTES)
    return votes > 0
