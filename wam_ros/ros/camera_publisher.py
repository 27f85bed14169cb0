"""Publishes frames as a camera's driver would, on the topics that the front end listens to."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import rclpy
from nav_msgs.msg import Odometry
from rclpy.duration import Duration
from rosgraph_msgs.msg import Clock

from wam_ros.core.frame import Frame
from wam_ros.geometry.rigid import make_pose
from wam_ros.ros.interfaces import CAMERA, TF_STATIC
from wam_ros.ros.messages import FACTORY
from wam_ros.ros.process import ros_context

Shot = tuple[Frame, np.ndarray | None]  # with world_from_camera, where it is known
_SETTLE_S = 0.5  # a subscriber learns of a publisher a moment after the publisher learns of it
ROLES = {
    "mono": ("camera_info", "image"),
    "rgbd": ("camera_info", "depth", "image"),
    "stereo": ("camera_info", "right/camera_info", "right/image", "image"),
}


class CameraPublisher:
    def __init__(self, node: Any, mode: str, *, clock: bool = False) -> None:
        self.publishers = {role: CAMERA[role].publisher(node) for role in ROLES[mode]}
        self._node = node
        self._truth = node.create_publisher(Odometry, "ground_truth", 100)
        self._clock = node.create_publisher(Clock, "/clock", 10) if clock else None
        self._static: Any = None
        self._mounts: dict[tuple[str, str], np.ndarray] = {}

    def unheard(self) -> list[str]:
        return [out.topic_name for out in self.publishers.values() if not out.get_subscription_count()]

    def deliver(self) -> None:
        """Waits, for a few seconds at most, until the subscribers have all that was sent."""
        for publisher in filter(None, (self._static, self._truth, *self.publishers.values())):
            publisher.wait_for_all_acked(Duration(seconds=4))

    def mount(self, parent: str, child: str, parent_from_child: np.ndarray) -> None:
        """Adds a transform to /tf_static."""
        if not np.array_equal(self._mounts.get((parent, child), ()), parent_from_child):
            self._mounts[parent, child] = parent_from_child
            self._static = self._static or TF_STATIC.publisher(self._node)
            self._static.publish(FACTORY.tf(0, self._mounts))

    def publish(self, frame: Frame, world_from_camera: np.ndarray | None = None) -> None:
        if self._clock:
            self._clock.publish(Clock(clock=FACTORY.time(frame.stamp_ns)))
        self.send(self.messages(frame))
        if world_from_camera is not None:
            truth = Odometry(header=FACTORY.header(frame.stamp_ns, "world"), child_frame_id=frame.frame_id)
            truth.pose.pose = FACTORY.pose(world_from_camera)
            self._truth.publish(truth)

    def send(self, messages: dict[str, Any]) -> None:
        for role, publisher in self.publishers.items():
            if role in messages:
                publisher.publish(messages[role])

    def messages(self, frame: Frame) -> dict[str, Any]:
        header = FACTORY.header(frame.stamp_ns, frame.frame_id)
        messages = {"image": FACTORY.image(header, frame.image)}
        if frame.calibration:
            messages["camera_info"] = FACTORY.camera_info(header, frame.calibration)
        if frame.depth_m is not None:
            messages["depth"] = FACTORY.image(header, frame.depth_m)
        if frame.right is not None:
            header = FACTORY.header(frame.stamp_ns, f"{frame.frame_id}_right")
            messages["right/image"] = FACTORY.image(header, frame.right)
            baseline_m = self._baseline_m(frame, header.frame_id)
            messages["right/camera_info"] = FACTORY.camera_info(header, frame.right_calibration, baseline_m)
        return messages

    def _baseline_m(self, frame: Frame, right_frame: str) -> float:
        """P can describe only a pair that is side by side; any other needs /tf_static."""
        pose = frame.left_from_right
        if pose is None:
            return 0.0
        if np.allclose(pose, make_pose(np.eye(3), (pose[0, 3], 0, 0))):
            return float(pose[0, 3])
        self.mount(frame.frame_id, right_frame, pose)
        return 0.0


def paced(
    shots: Iterable[Shot], rate: float = 1.0, sleep: Callable[[float], None] = time.sleep
) -> Iterator[Shot]:
    """Yields each shot when its stamp is due. After a long delay time slips, so that no burst follows."""
    due, previous_ns = 0.0, None
    for shot in shots:
        stamp_ns = shot[0].stamp_ns
        due += 0.0 if previous_ns is None else max(stamp_ns - previous_ns, 0) / 1e9 / rate
        now = time.monotonic()
        due, previous_ns = due if due > now - 0.05 else now, stamp_ns
        sleep(max(due - now, 0.0))
        yield shot


def broadcast(
    name: str,
    ros_args: list[str],
    mode: str,
    shots: Iterable[Shot],
    mounts: Mapping[tuple[str, str], np.ndarray],
    rate: float,
    *,
    clock: bool,
    wait: bool,
) -> None:
    """Runs a node that publishes the shots, until they end or a signal comes."""
    with ros_context(ros_args), suppress(KeyboardInterrupt):
        node = rclpy.create_node(name, start_parameter_services=False)
        camera = CameraPublisher(node, mode, clock=clock)
        for (parent, child), pose in mounts.items():
            camera.mount(parent, child, pose)
        while wait and (topics := camera.unheard()):
            node.get_logger().info(f"waiting for a subscriber to {topics[0]}", throttle_duration_sec=10.0)
            time.sleep(0.1)
        time.sleep(_SETTLE_S * wait)
        camera.deliver()
        for frame, truth in paced(shots, rate):
            camera.publish(frame, truth)
        camera.deliver()
