"""A rig's other cameras in the window. Each adds a view to every keyframe, and is tied to it by its mount.

Their landmarks come from the tracker alone, and stay in the front end. The mounts are estimated with them.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from wam_ros.core.events import Estimated
from wam_ros.estimator.window import SlidingWindow
from wam_ros.geometry.rigid import invert
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.sensors.checked_frame import CheckedFrame

_KEPT = 8  # views of each camera, for the tracker
_STATED_SIGMAS = np.repeat([math.radians(1), 0.02], 3)  # of a mount from a drawing
_RIGID_SIGMAS = np.repeat([1e-4, 2e-4], 3)  # how far a frame flexes, in radians and metres
_USUAL_SPEED = 1.0  # rad/s and m/s, which turns a difference of stamps into one of poses


@dataclass(eq=False)
class FlankView:
    keyframe: MapKeyframe  # its id is negative, and no graph has it
    beside: int  # the keyframe of the leading camera that it was taken with
    beside_from_camera: np.ndarray


class Flanks:
    def __init__(self) -> None:
        self.views: dict[int, FlankView] = {}
        self.cameras: dict[str, deque[int]] = {}  # the latest views of each
        self.mounts: dict[tuple[str, str], Estimated] = {}  # lead_from_camera, by their optical frames
        self._next = -1

    def add(
        self, window: SlidingWindow, lead: MapKeyframe, frame: CheckedFrame, stated: np.ndarray, skew_s: float
    ) -> MapKeyframe:
        """`stated` is lead_from_camera, and `skew_s` the time between their stamps."""
        names, keyframe = (lead.frame.frame_id, frame.frame_id), MapKeyframe(self._next, frame)
        mount = self.mounts.setdefault(names, Estimated(stated, _STATED_SIGMAS)).value
        window.add_keyframe(keyframe.id, window.poses[lead.id] @ mount)
        window.join_rigidly(
            (lead.id, keyframe.id), names, _STATED_SIGMAS, np.hypot(_RIGID_SIGMAS, _USUAL_SPEED * skew_s)
        )
        self.views[keyframe.id], self._next = FlankView(keyframe, lead.id, mount), self._next - 1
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
