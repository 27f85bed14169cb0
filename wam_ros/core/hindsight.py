"""What the front end has said of frames after it gave out their odometry."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from wam_ros.core.events import Event, Odometry, Revision, Withdrawn


class Hindsight:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._revisions: dict[tuple[int, int], np.ndarray] = {}  # by keyframe and stamp
        self._withdrawn_ns: dict[int, int] = {}  # by segment
        for event in events:
            self.hear(event)

    def hear(self, event: Event) -> None:
        if isinstance(event, Revision):
            self._revisions[event.keyframe, event.stamp_ns] = event.keyframe_from_camera
        elif isinstance(event, Withdrawn):
            self._withdrawn_ns[event.segment] = event.after_ns

    def applied(self, odometry: Iterable[Odometry]) -> Iterator[Odometry]:
        for event in odometry:
            if event.stamp_ns <= self._withdrawn_ns.get(event.segment, event.stamp_ns):
                better = self._revisions.get((event.keyframe, event.stamp_ns))
                yield event if better is None else replace(event, keyframe_from_camera=better)
