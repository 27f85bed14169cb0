"""What the keyframes' matches and depth say about a measurement that is in dispute."""

from collections.abc import Container
from functools import lru_cache

import numpy as np

from wam_ros.backend.archive import Archive, Ends
from wam_ros.dense.depth_image import DepthImage
from wam_ros.geometry.extent import inlier_points, is_one_board
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.rigid import transform

_WITNESSES = 3  # keyframes to each side of a measurement
_MOST_EXAMINED = 200  # measurements of a path, from its newer end
_BEHIND_SHARE, _BEHIND_M = 0.15, 0.06  # a depth this much greater is another surface
_MIN_IN_VIEW = 0.3


class Evidence:
    def __init__(self, archive: Archive, graph: KeyframeGraph) -> None:
        self._archive, self._graph = archive, graph
        self._depth_image = lru_cache(64)(lambda key: DepthImage.of(archive.with_pictures(key)))
        self._points = lru_cache(256)(self._read_points)
        self._is_flat = lru_cache(256)(lambda ends: self.is_one_board([ends]))

    def is_one_board(self, loops: list[Ends]) -> bool:
        """Whether all that these loops into one map have matched may be one flat thing, which people move
        and print twice."""
        first = loops[0][0]
        points = [transform(self._graph.relative(first, ends[0]), self._points(ends)) for ends in loops]
        return is_one_board(np.concatenate(points), metric=self._archive.keyframes[first].metric)

    def is_flat(self, ends: Ends) -> bool:
        return self._archive.has_correspondences(ends) and self._is_flat(ends)

    def on_movers(self, path: list[int], loaded: Container[int]) -> list[Ends]:
        """The path's measurements that were made on something that moved: a keyframe just before or after
        sees through most of their points."""
        path, found = path[-_MOST_EXAMINED:], []
        for index, ends in enumerate(self._graph.edges_on(path)):
            witnesses = set(path[max(0, index - _WITNESSES) : index + 2 + _WITNESSES]) - set(ends)
            if ends[1] in loaded:  # what has been taken away since was still at the time
                segment = self._archive.keyframes[ends[1]].segment
                witnesses = {key for key in witnesses if self._archive.keyframes[key].segment == segment}
            if len(points := self._points(ends)) and any(
                self._sees_through(key, transform(self._graph.relative(key, ends[0]), points))
                for key in witnesses
            ):
                found.append(ends)
        return found

    def inliers(self, ends: Ends) -> int:
        matches = self._archive.correspondences(ends)
        return 0 if matches is None else int(matches.inlier.sum())

    def is_blind(self, ends: Ends) -> bool:
        """Whether an IMU, wheels or bare surfaces gave the pose. A rig's mount has no matches either."""
        first, second = (self._archive.keyframes[key].stamp_ns for key in ends)
        pose = self._archive.relative_pose(ends)
        return pose is not None and not pose.inliers and first != second

    def _sees_through(self, key: int, points: np.ndarray) -> bool:
        if (image := self._depth_image(key)) is None:
            return False
        least = image.depths_at(points)[1]
        through = least > points[:, 2] * (1 + _BEHIND_SHARE) + _BEHIND_M
        return bool((least > 0).mean() > _MIN_IN_VIEW and through[least > 0].mean() > 0.5)

    def _read_points(self, ends: Ends) -> np.ndarray:
        matches, lens = self._archive.correspondences(ends), self._archive.keyframes[ends[0]].calibration
        return np.zeros((0, 3)) if matches is None or lens is None else inlier_points(matches, lens)
