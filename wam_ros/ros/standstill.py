"""Tells a filter to stop while there is no odometry. It would otherwise go on at its last speed for ever."""

from typing import Any

import numpy as np

from wam_ros.core.events import Odometry
from wam_ros.ros.health import steady_timer
from wam_ros.ros.messages import FACTORY

_PERIOD_S = 0.1
_SILENCE_NS = 250_000_000  # longer than the gaps of a camera at 5 Hz
_SIGMA = 0.1  # m/s and rad/s. With robot_localization's process noise, its speed then halves every 0.15 s.


class Standstill:
    def __init__(self, node: Any, publisher: Any) -> None:
        self._node, self._publisher = node, publisher
        self._latest: tuple[Odometry, int] | None = None  # and when it went out, by the node's clock
        self._timer = steady_timer(node, _PERIOD_S, self._publish)

    def hear(self, event: Odometry) -> None:
        self._latest = event, self._node.get_clock().now().nanoseconds

    def close(self) -> None:
        self._node.destroy_timer(self._timer)

    def _publish(self) -> None:
        if not self._latest:
            return
        event, heard_ns = self._latest
        if (silent_ns := self._node.get_clock().now().nanoseconds - heard_ns) > _SILENCE_NS:
            message = self._publisher.msg_type(
                header=FACTORY.header(event.stamp_ns + silent_ns, event.frame_id)
            )
            message.twist.covariance = np.eye(6).ravel() * _SIGMA**2
            self._publisher.publish(message)
