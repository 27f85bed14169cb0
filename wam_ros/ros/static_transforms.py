"""/tf_static, as it arrives; and /tf, once /tf_static has been found wanting."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from wam_ros.io.parameter_files import NODES
from wam_ros.io.transforms import TransformTree
from wam_ros.ros.interfaces import TF, TF_STATIC
from wam_ros.ros.spinner import busy_subscription

_PATIENCE_S = 4.0  # Fast DDS can take one heartbeat, 3 s, to hand a latched message to a new subscriber
_TF_PATIENCE_S = 1.5  # a mount on /tf is repeated at 1 Hz or more


class StaticTransforms(TransformTree):
    def __init__(self, node: Any, on_link: Callable[[Any], None] = lambda _: None) -> None:
        """`on_link` is given each TransformStamped of /tf_static too."""
        super().__init__()
        self._on_link = on_link
        self._node, self._heard = node, 0
        self._first_asked: float | None = None
        self._topic = TF_STATIC.subscription(node, self._hear).topic_name
        self._tf: Any = None

    def lookup(self, target: str, source: str) -> np.ndarray | None:
        pose = super().lookup(target, source)
        if pose is None and self._tf is None:  # /tf is busy, so most robots are spared the subscription
            self._tf = busy_subscription(self._node, TF.kind, TF.name, self.add_repeated, TF.qos)
        return pose

    def more_is_due(self) -> bool:
        """Whether a publisher has yet to be heard. After a few seconds of asking, the answer stays no."""
        self._first_asked = self._first_asked or time.monotonic()
        waited_s = time.monotonic() - self._first_asked
        if waited_s < _TF_PATIENCE_S and self._tf is not None:
            publishers = self._node.get_publishers_info_by_topic(self._tf.topic_name)
            if any(publisher.node_name not in (*NODES, self._node.get_name()) for publisher in publishers):
                return True
        return waited_s < _PATIENCE_S and self._heard < self._node.count_publishers(self._topic)

    def _hear(self, message: Any) -> None:
        self._heard += 1
        self.add(message)
        for link in message.transforms:
            self._on_link(link)
