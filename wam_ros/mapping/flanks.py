"""A rig's other cameras in the window. Each adds a view to every keyframe, and is tied to it by its mount.

Their landmarks come from the tracker alone, and stay in the front end. The mounts are estimated with them.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from wam_ros.core.events import Estimated
from wam_ros.estimator.window import SlidingWindow
from wam_ros.geometry.assumptions import USUAL_DEPTH_M
from wam_ros.geometry.rigid import invert, make_pose
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.sensors.frame_set import Mounted

_KEPT = 8  # views of each camera, for the tracker
_STATED_SIGMAS = np.repeat([math.radians(1), 0.02], 3)  # of a mount from a drawing
_RIGID_SIGMAS = np.repeat([1e-4, 2e-4], 3)  # how far a frame flexes, in radians and metres
_USUAL_SPEED = 1.0  # rad/s and m/s, which turns a difference of stamps into one of poses


@dataclass(eq=False)
class FlankView:
    keyframe: MapKeyframe  # its id is negative, and no graph has it
    beside: int  # the keyframe of the leading camera that it was taken with
    beside_from_camera: np.ndarray
    is_rim: bool


class Flanks:
    def __init__(self) -> None:
        self.views: dict[int, FlankView] = {}
        self.cameras: dict[str, deque[int]] = {}  # the latest views of each
        self.mounts: dict[tuple[str, str], Estimated] = {}  # lead_from_camera in the map's units
        self._next = -1

    def begin_segment(self, window: SlidingWindow, *, metric: bool) -> None:
        self.cameras.clear()
        if not metric:  # they are in the last segment's units
            window.forget_mounts(self.mounts)
            self.mounts.clear()

    def add(
        self, window: SlidingWindow, lead: MapKeyframe, seen: Mounted, units: float | None
    ) -> MapKeyframe:
        """`seen` is placed on the lead. Without the map's `units` in a metre, its lever arm is unknown."""
        frame, stated, skew_s = seen.frame, seen.first_from_camera, seen.skew_s
        names, keyframe = (lead.frame.frame_id, frame.frame_id), MapKeyframe(self._next, frame)
        keyframe.expected_inverse_depth = lead.typical_inverse_depth
        gain = units or 1 / (lead.typical_inverse_depth * USUAL_DEPTH_M)
        first, in_units = make_pose(stated[:3, :3], gain * stated[:3, 3]), np.repeat([1.0, gain], 3)
        # Cameras with one centre are views through one lens, and so their mounts are exact.
        covariance = np.diag(((_STATED_SIGMAS if stated[:3, 3].any() else _RIGID_SIGMAS) * in_units) ** 2)
        lever = first[:3, 3] @ first[:3, :3] * (units is None)
        covariance[3:, 3:] += np.outer(lever, lever)
        mount = self.mounts.setdefault(names, Estimated(first, np.sqrt(covariance.diagonal()))).value
        window.add_keyframe(keyframe.id, window.poses[lead.id] @ mount)
        window.join_rigidly(
            (lead.id, keyframe.id),
            names,
            covariance,
            np.hypot(_RIGID_SIGMAS, _USUAL_SPEED * skew_s) * in_units,
        )
        self.views[keyframe.id], self._next = FlankView(keyframe, lead.id, mount, seen.is_rim), self._next - 1
        self.cameras.setdefault(frame.frame_id, deque(maxlen=_KEPT)).append(keyframe.id)
        needed = {*window.poses, *(key for keys in self.cameras.values() for key in keys)}
        self.views = {key: view for key, view in self.views.items() if key in needed}
        return keyframe

    def take_solution(self, window: SlidingWindow, lead: MapKeyframe) -> None:
        for key in window.keyframes:
            if (view := self.views.get(key)) and view.beside in window.poses:
                view.beside_from_camera = invert(window.poses[view.beside]) @ window.poses[key]
                if view.beside == lead.id:
                    sigmas = np.sqrt(window.relative_covariance(lead.id, key).diagonal())
                    names = lead.frame.frame_id, view.keyframe.frame.frame_id
                    self.mounts[names] = Estimated(view.beside_from_camera, sigmas)
