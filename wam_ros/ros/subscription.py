"""A sensor's subscription that takes its type and QoS from whoever publishes."""

from collections.abc import Callable
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from wam_ros.ros.interfaces import Interface
from wam_ros.ros.spinner import BUSY, POLLED, take

_IMAGE_TYPES = {"sensor_msgs/msg/Image": Image, "sensor_msgs/msg/CompressedImage": CompressedImage}


class CameraSubscription:
    """Reliable where every publisher is: best effort suits all of them, but loses most large images.

    If it is `polled`, its messages come only through `take`.
    """

    def __init__(
        self,
        node: Any,
        topic: Interface,
        reliability: str,
        receive: Callable[[Any], None],
        polled: bool = False,
    ) -> None:
        self._group = POLLED if polled else BUSY
        self.name: str = node.resolve_topic_name(topic.name)
        self._publisher_types: set[str] = set()
        self.missed = 0  # overwritten in the queue or lost in transport, where the middleware can tell
        self._node = node
        self._topic = topic
        self._reliability = reliability
        self._receive = receive
        self._subscription: Any = None
        self._last_sequence = 0
        self._publishers = 0
        self._choice: tuple[Any, bool, bool] | None = None
        self.follow_publishers()

    def explain_silence(self) -> str:
        kind = self._topic.kind
        expected = (
            set(_IMAGE_TYPES) if kind is Image else {f"{kind.__module__.split('.')[0]}/msg/{kind.__name__}"}
        )
        if wrong := sorted(self._publisher_types - expected):
            return f"it carries {wrong[0]}, not {self._topic.kind.__name__}"
        return "it has a publisher" if self._publishers else "nobody publishes it"

    def follow_publishers(self) -> None:
        publishers = self._node.get_publishers_info_by_topic(self.name)
        self._publisher_types = {publisher.topic_type for publisher in publishers}
        self._publishers = len(publishers)
        if self._subscription and not publishers:
            return
        choice = self._choose([publisher.qos_profile for publisher in publishers])
        if choice == self._choice:
            return
        self.close()
        self._choice = kind, reliable, latched = choice
        qos = QoSProfile(
            depth=self._topic.depth,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        self._last_sequence = 0
        # rclpy would warn of a publisher whose QoS the next call follows.
        quiet = SubscriptionEventCallbacks(use_default_callbacks=self._reliability != "auto")
        self._subscription = self._node.create_subscription(
            kind,
            self._topic.name,
            self._count_and_receive,
            qos,
            callback_group=self._group,
            event_callbacks=quiet,
        )
        how = "reliable" if reliable else "best effort"
        self._node.get_logger().info(f"listening to {self.name} ({kind.__name__}, {how})")

    def take(self) -> Any:
        """A message that is already waiting, or None."""
        if taken := take(self._subscription):
            self._count(taken[1])
        return taken[0] if taken else None

    def close(self) -> None:
        if self._subscription:
            self._node.destroy_subscription(self._subscription)

    def _count_and_receive(self, message: Any, info: dict[str, Any]) -> None:
        self._count(info)
        self._receive(message)

    def _count(self, info: dict[str, Any]) -> None:
        sequence = info.get("publication_sequence_number") or 0  # Humble gives none
        if self._publishers == 1 and 0 < self._last_sequence < sequence:
            self.missed += sequence - self._last_sequence - 1
        self._last_sequence = sequence

    def _choose(self, offered: list[QoSProfile]) -> tuple[Any, bool, bool]:
        reliable = all(qos.reliability != ReliabilityPolicy.BEST_EFFORT for qos in offered)
        if self._reliability != "auto":
            reliable = self._reliability == "reliable"
        if self._topic.kind is CameraInfo:
            latched = bool(offered) and all(q.durability == DurabilityPolicy.TRANSIENT_LOCAL for q in offered)
            return CameraInfo, reliable, latched
        if self._topic.kind is not Image:
            return self._topic.kind, reliable, False
        by_name = CompressedImage if self.name.endswith(("/compressed", "/compressedDepth")) else Image
        published = [kind for name, kind in _IMAGE_TYPES.items() if name in self._publisher_types]
        return published[0] if published else by_name, reliable, False
