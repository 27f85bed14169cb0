"""Moves the front end's results from its own axes, the first optical frame, into a robot's (REP 105)."""

from dataclasses import replace

import numpy as np

from wam_ros.core.events import UNKNOWN_VARIANCE, FramePose, GraphEvent, Keyframe, Odometry, Scale
from wam_ros.geometry.rigid import adjoint, invert, make_pose, move_covariance
from wam_ros.io.transforms import BODY_FROM_OPTICAL


class RobotFrames:
    """The odometry frame is where the base stood at the first pose; without a base, the camera, z up.

    `mount` is base_from_camera for the optical frame, or None while it is unknown.

    With `expects_metres`, an IMU or wheels will give one camera its scale. The lever arm then counts from the
    first pose, and so adds no step later.
    """

    def __init__(self, base_frame: str, *, expects_metres: bool = False) -> None:
        self.mount: np.ndarray | None = None
        self.base_frame = base_frame
        self._origin: np.ndarray | None = None
        self._expects_metres = self._began_metric = expects_metres
        self._origin_base = ""  # the frame whose first pose it is
        self._segment: int | None = None

    def child_frame(self, camera_frame: str) -> str:
        return camera_frame if self.mount is None else self.base_frame

    def graph_event(self, event: GraphEvent) -> GraphEvent:
        if not isinstance(event, Keyframe):
            return event
        return replace(event, odom_from_camera=self.in_odom(event.odom_from_camera, event.metric))

    def frame_pose(self, event: Odometry) -> FramePose:
        return FramePose(
            event.stamp_ns, event.frame_id, event.segment, event.keyframe,
            event.keyframe_from_camera, event.keyframe_covariance,
            self.in_odom(event.odom_from_camera, event.scale == Scale.METRIC),
        )  # fmt: skip

    def with_restart_marked(self, event: Odometry) -> Odometry:
        """RTAB-Map starts a new map at a valid pose whose two covariances are both 9999 or more."""
        restarted, self._segment = self._segment not in (None, event.segment), event.segment
        unknown = np.eye(6) * UNKNOWN_VARIANCE
        return replace(event, covariance=unknown, twist_covariance=unknown) if restarted else event

    def odometry(self, event: Odometry) -> Odometry:
        """The same measurement for the base, which then stands in `frame_id` and `odom_from_camera`."""
        metric = event.scale == Scale.METRIC or self._expects_metres
        odom_from_camera = self.in_odom(event.odom_from_camera, metric)
        mount = self._scaled_mount(metric)
        if mount is None:
            return replace(event, odom_from_camera=odom_from_camera)
        return replace(
            event,
            frame_id=self.base_frame,
            odom_from_camera=odom_from_camera @ invert(mount),
            covariance=move_covariance(mount, event.covariance),
            twist=adjoint(mount) @ event.twist,
            twist_covariance=move_covariance(mount, event.twist_covariance),
        )

    def _scaled_mount(self, metric: bool) -> np.ndarray | None:
        """A lever arm in metres means nothing beside one camera's own units."""
        return self.mount if metric or self.mount is None else make_pose(self.mount[:3, :3], (0, 0, 0))

    def in_odom(self, start_from_camera: np.ndarray, metric: bool) -> np.ndarray:
        # A mount that comes late moves the origin to where an early one would have put it.
        if self._origin is None or (self.mount is not None and self._origin_base != self.base_frame):
            self._origin_base = self.child_frame("")
            self._origin = BODY_FROM_OPTICAL if self.mount is None else self.mount
            self._began_metric = metric or self._expects_metres
        # One camera's first keyframes are in its own units, even where an IMU or wheels make odometry metric.
        origin = self._origin if metric or self._began_metric else make_pose(self._origin[:3, :3], (0, 0, 0))
        return origin @ start_from_camera
