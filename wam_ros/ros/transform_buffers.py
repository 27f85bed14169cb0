"""The transform between any two frames at a given time: by tf2 where ROS has it, and else by tf2's rules."""

from bisect import bisect_left
from importlib.util import find_spec
from operator import itemgetter
from typing import Any, Protocol

import numpy as np
from rclpy.time import Time

from wam_ros.geometry import rigid
from wam_ros.io.transforms import pose_from_message
from wam_ros.ros.messages import nanoseconds

_KEPT_NS = 10 * 10**9  # as tf2 keeps
_MOST_KEPT = 10_000  # of one frame, should its clock stand still


class TransformBuffer(Protocol):
    def add(self, link: Any, *, static: bool) -> None:
        """Takes a TransformStamped."""

    def lookup(self, target: str, source: str, stamp_ns: int) -> np.ndarray | None:
        """target_from_source, if every link between the two is known at that time. None is extrapolated."""

    def clear(self) -> None:
        """Forgets the moving links."""


def transform_buffer() -> TransformBuffer:
    """The ROS wheels have no tf2."""
    return Tf2Buffer() if find_spec("tf2_ros") else OwnBuffer()


class Tf2Buffer:
    def __init__(self) -> None:
        import tf2_ros

        self._buffer, self._failure = tf2_ros.Buffer(), tf2_ros.TransformException

    def add(self, link: Any, *, static: bool) -> None:
        (self._buffer.set_transform_static if static else self._buffer.set_transform)(link, "wam_backend")

    def lookup(self, target: str, source: str, stamp_ns: int) -> np.ndarray | None:
        try:
            found = self._buffer.lookup_transform(
                target.lstrip("/"), source.lstrip("/"), Time(nanoseconds=stamp_ns)
            )
        except self._failure:
            return None
        return pose_from_message(found.transform.translation, found.transform.rotation)

    def clear(self) -> None:
        self._buffer.clear()


class OwnBuffer:
    def __init__(self) -> None:
        # By child: the stamp, the parent and the Transform, in time order. Only those that are used are read.
        self._links: dict[str, list[tuple[int, str, Any]]] = {}
        self._static: set[str] = set()

    def add(self, link: Any, *, static: bool) -> None:
        child = link.child_frame_id.lstrip("/")
        entry = nanoseconds(link.header.stamp), link.header.frame_id.lstrip("/"), link.transform
        if static or child in self._static or child not in self._links:
            self._links[child] = [entry]
            (self._static.add if static else self._static.discard)(child)
            return
        history = self._links[child]
        history.insert(bisect_left(history, entry[0], key=itemgetter(0)), entry)
        while history[0][0] < history[-1][0] - _KEPT_NS or len(history) > _MOST_KEPT:
            del history[0]

    def lookup(self, target: str, source: str, stamp_ns: int) -> np.ndarray | None:
        above_target = self._ancestors(target, stamp_ns)
        for name, ancestor_from_source in self._ancestors(source, stamp_ns).items():
            if name in above_target:
                return rigid.invert(above_target[name]) @ ancestor_from_source
        return None

    def clear(self) -> None:
        self._links = {child: self._links[child] for child in self._static}

    def _ancestors(self, frame: str, stamp_ns: int) -> dict[str, np.ndarray]:
        """ancestor_from_frame, nearest first, as far as the links are known. Stops at a cycle."""
        found = {(name := frame.lstrip("/")): np.eye(4)}
        while (step := self._parent(name, stamp_ns)) and step[0] not in found:
            found[step[0]], name = step[1] @ found[name], step[0]
        return found

    def _parent(self, child: str, stamp_ns: int) -> tuple[str, np.ndarray] | None:
        history = self._links.get(child, [])
        after = 0 if child in self._static else bisect_left(history, stamp_ns, key=itemgetter(0))
        if after == len(history):
            return None
        before = after if child in self._static or history[after][0] == stamp_ns else after - 1
        if before < 0:
            return None
        (first_ns, parent, _), (last_ns, later_parent, _) = ends = history[before], history[after]
        first, last = (pose_from_message(own.translation, own.rotation) for _, _, own in ends)
        if first is None or last is None:
            return None
        if before == after or parent != later_parent:
            return parent, first
        # The position and the rotation are interpolated apart.
        share, step = (stamp_ns - first_ns) / (last_ns - first_ns), rigid.invert(first) @ last
        turn = rigid.from_vector(share * rigid.to_vector(step))[:3, :3]
        return parent, first @ rigid.make_pose(turn, share * step[:3, 3])
