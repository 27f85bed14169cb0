"""Publishes the back end's map for planners and RViz."""

import math
import time
from typing import TYPE_CHECKING, Any

from wam_ros.core.ros_config import RosConfig
from wam_ros.exports.map_messages import MAP_VIEWS, map_message
from wam_ros.ros.interfaces import BACKEND_TOPICS
from wam_ros.ros.messages import FACTORY

if TYPE_CHECKING:
    from wam_ros.backend.backend import Backend


class MapViews:
    """Views cost time in proportion to the map, so they are made only when stale and subscribed to."""

    def __init__(self, node: Any) -> None:
        self._publishers = {name: BACKEND_TOPICS[name].publisher(node) for name in MAP_VIEWS}
        self._stale: set[str] = set()
        self._rest_until = dict.fromkeys(MAP_VIEWS, -math.inf)

    def invalidate(self) -> None:
        self._stale = set(MAP_VIEWS)

    def publish(self, backend: "Backend", config: RosConfig) -> None:
        for name in sorted(self._stale):
            began = time.monotonic()
            if began < self._rest_until[name] or not self._publishers[name].get_subscription_count():
                continue
            self._stale.remove(name)
            if (message := map_message(FACTORY, name, backend, config)) is not None:
                self._publishers[name].publish(message)
            # Each view gets at most a tenth of the time.
            self._rest_until[name] = began + 10 * (time.monotonic() - began)
