"""Notices that what a keyframe shows has gone, though older keyframes still let the camera be tracked."""

import numpy as np

from wam_ros.geometry.assumptions import FEW_LANDMARKS, OTHER_SURFACE
from wam_ros.geometry.rigid import invert
from wam_ros.mapping.local_map import LocalMap
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.visibility import Projected
from wam_ros.tracking.tracker import Tracked

_SAME_VIEW = 0.5  # a change of view
_GONE_SHARE = 0.3  # of a keyframe's landmarks


class Vanished:
    """Looks at each keyframe once as the camera passes. The back end can retire it only by a newer one."""

    def __init__(self) -> None:
        self._checked: set[int] = set()

    def is_seen(self, frame: CheckedFrame, tracked: Tracked, local_map: LocalMap) -> bool:
        if frame.depth is None or not frame.depth.is_measured:
            return False
        self._checked.intersection_update(local_map.keyframes)
        near = np.flatnonzero(tracked.view_changes < _SAME_VIEW).tolist()
        places = [place for place in near if local_map.keyframes[place] not in self._checked]
        self._checked.update(local_map.keyframes[place] for place in places)
        return any(_sees_through(frame, tracked.pose, local_map, place) for place in places)


def _sees_through(frame: CheckedFrame, pose: np.ndarray, local_map: LocalMap, place: int) -> bool:
    patches = local_map.patches
    own = (patches.keyframe == place) & patches.sharp
    seen = Projected.into(
        frame, invert(pose) @ local_map.poses[place], patches.rays[own, 0], patches.inverse_depth[own]
    )
    gone = np.count_nonzero(seen.depth_ratios(frame.depth_at) > OTHER_SURFACE)
    return bool(gone > max(FEW_LANDMARKS, _GONE_SHARE * seen.visible.sum()))
