"""The front end's own rough map: which old keyframes to try on a new one, and which loops are possible."""

import numpy as np

from wam_ros.core.events import Kind, RelativePose
from wam_ros.frontend.places import Places
from wam_ros.frontend.view import View
from wam_ros.geometry.network import Network
from wam_ros.geometry.rigid import angle_deg
from wam_ros.geometry.similarity import Measurement, rigid_part

_RECENT = 3  # keyframes that are never revisits
_SHARED_TRACKS = 0.15  # nor is one that this share of the new keyframe's tracks still reaches
_MAX_VIEW_DISTANCE = 0.9
_NEW_REGION_LINKS = 60


class Atlas:
    """Poses here are chained and never optimised: they only have to be right near the newest keyframe."""

    def __init__(self, max_bytes: int) -> None:
        self.network, self.places = Network(), Places(max_bytes)

    def add_edge(self, pose: RelativePose) -> None:
        network, first, second = self.network, pose.keyframe0, pose.keyframe1
        measurement = Measurement.of(pose)
        smaller_first = len(network.map_of(first)) < len(network.map_of(second))
        network.link(first, second, measurement, move_first=smaller_first and pose.kind == Kind.LOOP)
        network.poses[second] = network.poses[first] @ measurement.first_from_second

    def allows(self, pose: RelativePose) -> bool:
        """False for a loop that contradicts the way the camera came, as repeated texture does."""
        first, second = pose.keyframe0, pose.keyframe1
        if not self.network.connected(first, second):
            return True
        return self.network.allows(self.network.path(first, second), Measurement.of(pose))

    def candidates(self, view: View, descriptors: np.ndarray, count: int, previous: int | None) -> list[int]:
        """By turns the most alike and the nearest. `previous` is the keyframe before, if its link failed."""
        keys = np.array(self.places.keys, np.int64)
        network, newest = self.network, min(view.oldest_shared(_SHARED_TRACKS), view.id - _RECENT)
        connected = np.array([network.connected(view.id, key) for key in self.places.keys], bool)
        allowed = ~(connected & (keys >= newest) & (keys <= view.id))

        distance = np.full(len(keys), np.inf)
        if connected.any():
            distance[connected] = self._view_distance(view, keys[connected])
        in_view = allowed & (distance < _MAX_VIEW_DISTANCE)
        # Over a few links the poses are sure, so looks cannot overrule them.
        close_by = np.isin(keys, network.nearest([view.id], _NEW_REGION_LINKS))
        alike = self.places.similar(descriptors, allowed & (in_view | ~close_by), count)
        # A link to a keyframe that is few links away teaches less than one to a keyframe far back.
        order = np.argsort(distance + 0.15 * close_by, kind="stable")
        near = [int(key) for key in keys[order[in_view[order]]][: count + 1]]
        if previous is not None:
            near = [
                key for key in network.nearest([previous], 3) if key != previous and key in self.places.keys
            ]

        mixed = [ranked[rank] for rank in range(count + 1) for ranked in (alike, near) if rank < len(ranked)]
        return list(dict.fromkeys(mixed))[:count]

    def _view_distance(self, view: View, keys: np.ndarray) -> np.ndarray:
        """How far each keyframe's line of sight passes from what `view` sees, roughly in radians."""
        relative = np.linalg.inv(self.network.poses[view.id]) @ np.array(
            [self.network.poses[k] for k in keys.tolist()]
        )
        axis = relative[:, :3, 2] / np.linalg.norm(relative[:, :3, 2], axis=1, keepdims=True)
        to_scene = (0, 0, 1) - relative[:, :3, 3] * view.typical_inverse_depth
        reach = np.linalg.norm(to_scene, axis=1) + 1e-9
        off_axis = np.arccos(((axis * to_scene).sum(axis=1) / reach).clip(-1, 1))
        turned = np.arccos((to_scene[:, 2] / reach).clip(-1, 1))
        return off_axis + 0.5 * turned + 0.4 * np.abs(np.log(reach))


def is_duplicate(pose: RelativePose, view: View) -> bool:
    """Whether the new keyframe sees what the old one did, and so adds no place."""
    relative = rigid_part(pose.camera0_from_camera1)
    travel = np.linalg.norm(relative[:3, 3]) / pose.scale_ratio * view.typical_inverse_depth
    return angle_deg(relative) < 6 and bool(travel < 0.06)
