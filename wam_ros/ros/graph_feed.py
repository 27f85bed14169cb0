"""The front end's graph as the back end receives it: from topics, and from pages of what they missed."""

import time
from collections.abc import Callable
from typing import Any

from wam_ros.ros.health import Health, steady_timer
from wam_ros.ros.interfaces import GRAPH
from wam_ros.srv import GetGraph

_RECHECK_S = 10.0
_REPLY_TIMEOUT_S = 5.0
_PATIENCE_S = 4.0


class GraphFeed:
    """`receive` gets every graph message at least once, also after either node restarts or stalls."""

    def __init__(self, node: Any, health: Health, receive: Callable[[Any], None]) -> None:
        self.behind = False
        self._node, self._health, self._receive = node, health, receive
        for name, topic in GRAPH.items():
            node.create_subscription(topic.kind, f"wam_frontend/{name}", receive, topic.qos)
        self._client = node.create_client(GetGraph, "wam_frontend/get_graph")
        self._session = self._cursor = 0
        self._request: Any = None
        self._due = 0.0
        self._heard = time.monotonic()
        steady_timer(node, 0.5, self._ask_if_due)

    def _ask_if_due(self) -> None:
        now, ready = time.monotonic(), self._client.service_is_ready()
        if not ready:
            self._due = 0.0
        elif now >= self._due:
            self._ask()
        topic = self._node.resolve_topic_name("wam_frontend/keyframes")
        if ready or self._node.count_publishers(topic):
            self._heard = now
            self._health.mend("silent")
        elif now - self._heard > _PATIENCE_S:
            self._health.say("silent", f"{topic}: nobody publishes it; start wam_frontend in this namespace")

    def _ask(self) -> None:
        if self._request is not None:
            self._client.remove_pending_request(self._request)
        self._due = time.monotonic() + _REPLY_TIMEOUT_S
        self._request = self._client.call_async(GetGraph.Request(cursor=self._cursor))
        self._request.add_done_callback(self._take_page)

    def _take_page(self, request: Any) -> None:
        page, self._request = request.result(), None
        restarted = page.session != self._session and self._cursor > 0
        self._session, self._cursor = page.session, 0 if restarted else page.cursor
        for message in (*page.keyframes, *page.correspondences, *page.relative_poses):
            self._receive(message)
        self.behind = page.more or restarted
        if self.behind:
            self._ask()
        else:
            self._due = time.monotonic() + _RECHECK_S
