"""Which old keyframes to try on a new one, and whether a match with one is a loop."""

from dataclasses import dataclass

import numpy as np

from wam_ros.core.map_config import LoopConfig
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.geometry.rigid import angle_deg
from wam_ros.geometry.similarity import rigid_part
from wam_ros.loops.places import Places
from wam_ros.loops.verification import is_trustworthy
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.mapping.pair_pose import (
    UNKNOWN_LOG_SCALE_VARIANCE,
    estimate_pair,
    log_scale_variance,
    scale_between,
)
from wam_ros.mapping.pairs import Pair

_MAX_VIEW_DISTANCE = 0.9
_NEAR_LINKS = 60
_RIVALS, _AS_ALIKE = 4, 0.7
_LOST_CANDIDATES = 3  # times as many, while the camera is not in the main map


@dataclass(frozen=True, eq=False)
class Loop:
    pair: Pair
    estimate: PoseEstimate  # in the old keyframe's units
    scale_ratio: float  # the old keyframe's units for each of the new one's
    log_scale_variance: float

    @property
    def ends(self) -> tuple[int, int]:
        return self.pair.keyframe0.id, self.pair.keyframe1.id

    @property
    def depths1(self) -> InverseDepths:
        """In the new keyframe's units."""
        found = self.estimate.depths1
        return InverseDepths(found.value * self.scale_ratio, found.sigma * self.scale_ratio)

    @property
    def adds_no_place(self) -> bool:
        relative = rigid_part(self.estimate.camera0_from_camera1)
        travel = (
            np.linalg.norm(relative[:3, 3]) / self.scale_ratio * self.pair.keyframe1.typical_inverse_depth
        )
        return angle_deg(relative) < 6 and bool(travel < 0.06)


class LoopDetector:
    def __init__(self, graph: KeyframeGraph, max_bytes: int, directory: str = "") -> None:
        self._graph, self.places = graph, Places(max_bytes, directory)
        self._home: int | None = None  # a keyframe of the loaded map, or else of the largest
        self._loaded = False
        self._left_at: int | None = None  # where tracking was last lost in the main map

    def set_home(self, key: int) -> None:
        if not self._loaded:
            self._home, self._loaded = key, True

    def candidates(
        self,
        keyframe: MapKeyframe,
        descriptors: np.ndarray,
        covisible: set[int],
        config: LoopConfig,
        lost_at: int | None,
    ) -> list[int]:
        """By turns the most alike and the nearest, apart from those that are `covisible` already.

        `lost_at` is the keyframe that tracking was lost at, if this one begins a segment for that reason.
        """
        graph, keys = self._graph, np.array(self.places.keys, np.int64)
        size = len(graph.map_of(keyframe.id))
        if (
            self._home is None
            or self._home not in graph.poses
            or (not self._loaded and size > len(graph.map_of(self._home)))
        ):
            self._home = keyframe.id
        lost = lost_at is not None or not graph.connected(keyframe.id, self._home)
        if lost_at is not None and (self._left_at is None or graph.connected(lost_at, self._home)):
            self._left_at = lost_at
        count = config.candidates * (_LOST_CANDIDATES if lost else 1)

        connected = np.isin(keys, graph.map_of(keyframe.id))
        allowed, distance = ~np.isin(keys, list(covisible)), np.full(len(keys), np.inf)
        if connected.any():
            distance[connected] = self._view_distance(keyframe, keys[connected])
        in_view = allowed & (distance < _MAX_VIEW_DISTANCE)
        # Over a few links the poses are mostly sure, so a keyframe that they put out of view is worth a match
        # only if it looks about as much like this one as any does.
        close_by = np.isin(keys, graph.nearest([keyframe.id], _NEAR_LINKS))
        alike = list(self.places.similar(descriptors, allowed & (in_view | ~close_by), count))
        unexpected = set(keys[allowed & close_by & ~in_view].tolist())
        scores = self.places.similar(descriptors, close_by, _RIVALS) if unexpected else {}
        least = _AS_ALIKE * max(scores.values(), default=0.0)
        surprises = [key for key, score in scores.items() if key in unexpected and score >= least][:1]
        # A link to a keyframe that is few links away teaches less than one to a keyframe far back.
        order = np.argsort(distance + 0.15 * close_by, kind="stable")
        near = [int(key) for key in keys[order[in_view[order]]][: count + 1]]
        if lost_at is not None:
            near = [key for key in graph.nearest([lost_at], 3) if key != lost_at and key in self.places]
        left = self._left_at if self._left_at in graph.poses else None
        if left is not None and left != lost_at and not graph.connected(left, keyframe.id):
            # What hid the view may have gone, with the camera still there.
            near = [*(key for key in graph.nearest([left], 2)[:2] if key in self.places), *near]

        mixed = [ranked[rank] for rank in range(count + 1) for ranked in (alike, near) if rank < len(ranked)]
        return [*dict.fromkeys(mixed)][:count] + [key for key in surprises if key not in mixed]

    def _view_distance(self, keyframe: MapKeyframe, keys: np.ndarray) -> np.ndarray:
        """How far each keyframe's line of sight passes from what `keyframe` sees, roughly in radians."""
        poses = self._graph.poses
        relative = np.linalg.inv(poses[keyframe.id]) @ np.array([poses[key] for key in keys.tolist()])
        axis = relative[:, :3, 2] / np.linalg.norm(relative[:, :3, 2], axis=1, keepdims=True)
        to_scene = (0, 0, 1) - relative[:, :3, 3] * keyframe.typical_inverse_depth
        reach = np.linalg.norm(to_scene, axis=1) + 1e-9
        off_axis = np.arccos(((axis * to_scene).sum(axis=1) / reach).clip(-1, 1))
        turned = np.arccos((to_scene[:, 2] / reach).clip(-1, 1))
        return off_axis + 0.5 * turned + 0.4 * np.abs(np.log(reach))


def verify_loop(pair: Pair, min_inliers: int) -> Loop | None:
    """By geometry and appearance alone. Whether it fits the way that the camera came is for the back end."""
    old, new = pair.keyframe0, pair.keyframe1
    has_units = old.frame.metric or (not new.frame.metric and pair.known0.sharp.sum() >= 15)
    estimate = estimate_pair(pair.unskewed(), min_inliers) if len(pair) >= min_inliers and has_units else None
    if estimate is None or not is_trustworthy(pair, estimate):
        return None
    if new.frame.metric:
        return Loop(pair, estimate, 1.0, 0.0)
    if not new.has_depths:  # it has no units yet, so it takes the old keyframe's
        return Loop(pair, estimate, 1.0, log_scale_variance(estimate, pair.known0))
    guess = new.typical_inverse_depth / old.typical_inverse_depth, UNKNOWN_LOG_SCALE_VARIANCE
    return Loop(pair, estimate, *(scale_between(pair, estimate) or guess))
