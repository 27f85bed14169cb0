"""/tf_static, as it arrives."""

import time
from typing import Any

from wam_ros.io.transforms import TransformTree
from wam_ros.ros.interfaces import TF_STATIC

_PATIENCE_S = 4.0  # Fast DDS can take one heartbeat, 3 s, to hand a latched message to a new subscriber


class StaticTransforms(TransformTree):
    def __init__(self, node: Any) -> None:
        super().__init__()
        self._node, self._heard = node, 0
        self._first_asked: float | None = None
        self._topic = TF_STATIC.subscription(node, self._hear).topic_name

    def more_is_due(self) -> bool:
        """Whether a publisher has yet to be heard. After a few seconds of asking, the answer stays no."""
        self._first_asked = self._first_asked or time.monotonic()
        patient = time.monotonic() - self._first_asked < _PATIENCE_S
        return patient and self._heard < self._node.count_publishers(self._topic)

    def _hear(self, message: Any) -> None:
        self._heard += 1
        self.add(message)
