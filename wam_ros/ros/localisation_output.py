"""The robot's pose in the map for every frame, and whether it is localised."""

from typing import Any

from wam_ros.backend.localisation import Localiser
from wam_ros.core.events import Localisation, LocalisationState
from wam_ros.geometry.rigid import covariance_to_ros, invert, move_covariance
from wam_ros.io.event_messages import localisation_message
from wam_ros.ros.health import Health
from wam_ros.ros.interfaces import BACKEND_TOPICS, FRONTEND_TOPICS
from wam_ros.ros.map_transform import MapTransform
from wam_ros.ros.messages import FACTORY, frame_pose

_WARNINGS = {
    LocalisationState.SEARCHING: "not localised: the camera has not been found in {map} yet",
    LocalisationState.LOST: "not localised: tracking broke, and the camera has not seen the map since",
}


class LocalisationOutput:
    def __init__(self, node: Any, health: Health, localiser: Localiser, transform: MapTransform) -> None:
        self._health, self._localiser, self._transform = health, localiser, transform
        self._poses, self._states = (
            BACKEND_TOPICS[name].publisher(node) for name in ("pose", "localisation")
        )
        self._said: Localisation | None = None
        self._clock = node.get_clock()
        self._heard_ns: int | None = None
        frames = FRONTEND_TOPICS["frame_pose"]
        node.create_subscription(frames.kind, "wam_frontend/frame_pose", self._hear, frames.qos)

    def update(self) -> None:
        status = self._localiser.status(self._silent_s())
        if status.map and status.state in _WARNINGS:
            self._health.say("not_localised", _WARNINGS[status.state].format(map=status.map))
        else:
            self._health.mend("not_localised")
        if status != self._said:
            self._said = status
            self._states.publish(localisation_message(FACTORY, status, self._transform.config.map_frame))

    def _silent_s(self) -> float:
        """In whole seconds, so that an unchanged state is not published at every update."""
        return (
            0 if self._heard_ns is None else max(self._clock.now().nanoseconds - self._heard_ns, 0) // 10**9
        )

    def _hear(self, message: Any) -> None:
        frame, self._heard_ns = frame_pose(message), self._clock.now().nanoseconds
        if (placed := self._localiser.note(frame)) is None:
            return
        pose, covariance = placed.map_from_camera, placed.covariance
        if (mount := self._transform.base_from(frame.frame_id)) is not None and self._localiser.metric:
            pose, covariance = pose @ invert(mount), move_covariance(mount, covariance)
        self._poses.publish(
            FACTORY.make(
                "geometry_msgs/PoseWithCovarianceStamped",
                header=FACTORY.header(frame.stamp_ns, self._transform.config.map_frame),
                pose=FACTORY.pose_with_covariance(pose, covariance_to_ros(pose, covariance)),
            )
        )
