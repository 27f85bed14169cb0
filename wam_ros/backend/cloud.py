"""The map's point cloud."""

from collections.abc import Mapping

import numpy as np

from wam_ros.backend.archive import Archive, Ends
from wam_ros.core.events import Correspondences, Keyframe
from wam_ros.core.pictures import keyframe_image
from wam_ros.geometry.camera import homogeneous, unproject
from wam_ros.geometry.rigid import transform

_POINTS_A_KEYFRAME = 250


class Cloud:
    """Keeps each keyframe's points in its own frame, so that a correction costs no decoding."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._points: dict[Ends, tuple[np.ndarray, np.ndarray]] = {}

    def gather(
        self, edges: list[Ends], poses: Mapping[int, np.ndarray], most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        # A stride that only doubles keeps choosing the same keyframes as the map grows.
        stride = 1 << max(0, (len(edges) * _POINTS_A_KEYFRAME - 1) // max(most, 1)).bit_length()
        known, self._points = self._points, {}
        for ends in edges[::stride]:
            if ends in known:
                self._points[ends] = known[ends]
            elif matches := self._archive.correspondences(ends):
                self._points[ends] = _keyframe_points(
                    self._archive.with_pictures(ends[1]), matches, _POINTS_A_KEYFRAME
                )
        positions = [transform(poses[key], points) for (_, key), (points, _) in self._points.items()]
        colours = [colour for _, colour in self._points.values()]
        return (
            np.concatenate([np.zeros((0, 3)), *positions])[:most].astype(np.float32),
            np.concatenate([np.zeros((0, 3), np.uint8), *colours])[:most],
        )


def _keyframe_points(
    keyframe: Keyframe, matches: Correspondences, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) float32 points in the frame of `matches`' keyframe 1, and their (N, 3) uint8 colours."""
    index = np.flatnonzero(matches.inlier & (matches.depth1 > 0) & np.isfinite(matches.depth1))
    if keyframe.calibration is None or not len(index):
        return np.zeros((0, 3), np.float32), np.zeros((0, 3), np.uint8)
    index = np.random.default_rng(0).permutation(index)[:most]
    points = (
        homogeneous(unproject(keyframe.calibration, matches.points1[index])) * matches.depth1[index, None]
    )
    finite = np.isfinite(points).all(axis=1)
    colours = np.full((finite.sum(), 3), 200, np.uint8)
    if (image := keyframe_image(keyframe)) is not None:
        x, y = np.rint(matches.points1[index][finite]).astype(int).T
        colours[:] = image[y.clip(0, image.shape[0] - 1), x.clip(0, image.shape[1] - 1)].reshape(
            len(x), -1 if len(x) else 1
        )
    return points[finite].astype(np.float32), colours
