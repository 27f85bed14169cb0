"""Notices that what a keyframe shows has gone, though older keyframes still let the camera be tracked."""

import numpy as np

from wam_ros.geometry.camera import project
from wam_ros.geometry.reprojection import reproject_rays
from wam_ros.geometry.rigid import invert
from wam_ros.mapping.local_map import LocalMap
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.tracking.tracker import Tracked

_SAME_VIEW = 0.5  # a change of view
_BEHIND = 1.2  # a depth this many times greater is another surface
_GONE_SHARE, _LEAST_GONE = 0.3, 15  # of a keyframe's landmarks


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
    view = reproject_rays(
        invert(pose) @ local_map.poses[place], patches.rays[own, 0], patches.inverse_depth[own]
    )
    pixels = project(frame.calibration, view.seen[:, :2].clip(-9, 9))
    visible = view.in_front & frame.sees(pixels)
    gone = np.count_nonzero(frame.depth_at(pixels[visible]) * view.seen[visible, 2] > _BEHIND)
    return bool(gone > max(_LEAST_GONE, _GONE_SHARE * visible.sum()))
