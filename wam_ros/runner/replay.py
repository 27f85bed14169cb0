"""Feeds a recording through the front end and the back end, and keeps what a report needs."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from wam_ros.core.config import Config
from wam_ros.core.events import (
    Alignment,
    Event,
    GraphEvent,
    Keyframe,
    Notice,
    Odometry,
    RelativePose,
    Revision,
    Scale,
)
from wam_ros.core.frame import Frame
from wam_ros.frontend.pipeline import Frontend
from wam_ros.io.robot_frames import RobotFrames
from wam_ros.io.source import Source
from wam_ros.io.trajectories import Trajectory
from wam_ros.io.transforms import BODY_FROM_OPTICAL, check_mounting, named_from_optical

if TYPE_CHECKING:
    from wam_ros.backend.backend import Backend
    from wam_ros.runner.recorder import Recorder

_log = logging.getLogger(__name__)


class Replay:
    """Does for a recording what the two nodes do for a camera, except that no frame is dropped."""

    def __init__(
        self,
        source: Source,
        config: Config,
        frontend: Frontend,
        backend: "Backend | None",
        recorder: "Recorder | None" = None,
    ) -> None:
        self.source, self.config, self.frontend, self.backend = source, config, frontend, backend
        self.stamps_ns: list[int] = []  # of every frame read
        self.relative_poses: list[RelativePose] = []
        self.notices: dict[str, str] = {}  # the first of each kind
        self.notice_counts: Counter[str] = Counter()
        self.times_ms: defaultdict[str, list[float]] = defaultdict(list)  # by stage
        self.posed: list[Odometry] = []  # as they came out
        self._revisions: dict[tuple[int, int], np.ndarray] = {}  # by keyframe and stamp
        self._robot = RobotFrames(config.ros.base_frame)
        self._optical_names: dict[str, str] = {}
        self._recorder = recorder

    def run(self, frames: Iterable[Frame]) -> None:
        for frame in frames:
            self.stamps_ns.append(frame.stamp_ns)
            if self._recorder:
                self._recorder.begin_frame(frame.stamp_ns)
            frame = replace(frame, frame_id=self._locate_camera(frame.frame_id))
            with self._timed("front end, a frame"):
                events = self.frontend.process(frame)
            self._deliver(events)
            if self._recorder:
                self._recorder.end_frame(frame.frame_id, self.frontend)
        self._deliver(self.frontend.finish())
        if self.backend is not None:
            with self._timed("back end, the final adjustment"):
                self.backend.finish()
            if self._recorder:
                self._recorder.map_changed(self.backend, final=True)

    def frames(self) -> Iterator[Frame]:
        """The source's frames. What it says about the others is noted."""
        started = time.perf_counter()
        for item in self.source.read():
            if isinstance(item, Notice):
                self.hear(item)
            else:
                self.times_ms["reading a frame"].append(1e3 * (time.perf_counter() - started))
                yield item
                started = time.perf_counter()

    def odometry(self) -> Trajectory:
        """The camera's poses in the odometry frame, as they came out."""
        return self._in_odom(self.posed)

    def maps(self) -> list[Trajectory]:
        """The final poses in each connected map. The loaded map comes first, or else the longest."""
        if self.backend is not None:
            revised = (
                replace(
                    e,
                    keyframe_from_camera=self._revisions.get(
                        (e.keyframe, e.stamp_ns), e.keyframe_from_camera
                    ),
                )
                for e in self.posed
            )
            return [Trajectory.from_poses(path) for path in self.backend.trajectories(revised)]
        segments = defaultdict(list)
        for event in self.posed:
            segments[event.segment].append(event)
        return sorted(map(self._in_odom, segments.values()), key=len, reverse=True)

    def _deliver(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, GraphEvent):
                event = self._robot.graph_event(event)
            if self.backend is not None:
                self.backend.add(event)
            if isinstance(event, Notice):
                self.hear(event)
            elif self._recorder:
                self._recorder.event(event, self._robot)
            if isinstance(event, Odometry):
                self.posed.append(event)
            elif isinstance(event, Revision):
                self._revisions[event.keyframe, event.stamp_ns] = event.keyframe_from_camera
            elif isinstance(event, RelativePose):
                self.relative_poses.append(event)
            elif isinstance(event, Keyframe):
                self.times_ms["front end, a keyframe"].append(self.frontend.status().keyframe_ms)
        if self.backend is not None and any(isinstance(event, GraphEvent | Alignment) for event in events):
            with self._timed("back end, an update"):
                self.backend.update()
            for verdict in self.backend.verdicts():
                self.frontend.hear(verdict)
            if self._recorder:
                self._recorder.map_changed(self.backend)

    def _locate_camera(self, named: str) -> str:
        """Finds how the frame that the images name is mounted, and returns the optical frame's name."""
        if named not in self._optical_names:
            axes, base, static = (
                self.config.input.frame_axes,
                self.config.ros.base_frame,
                self.source.transforms,
            )
            optical = self._optical_names[named] = named if axes == "optical" else f"{named}_optical"
            if (base_from_named := static.lookup(base, named)) is None:
                self._robot.base_frame, self._robot.mount = (
                    named,
                    None if optical == named else BODY_FROM_OPTICAL,
                )
            else:
                self._robot.base_frame, self._robot.mount = base, base_from_named @ named_from_optical(axes)
                if notice := check_mounting(self._robot.mount, named, axes):
                    self.hear(notice)
            if self._recorder:
                self._recorder.fix(
                    static.links | ({} if optical == named else {(named, optical): BODY_FROM_OPTICAL})
                )
        return self._optical_names[named]

    def hear(self, notice: Notice) -> None:
        """Counts it for the report, and logs the first of its kind."""
        line = self.source.describe(notice)
        self.notice_counts[notice.key] += 1
        if notice.key not in self.notices:
            self.notices[notice.key] = line
            _log.warning("warning: %s", line)
        if self._recorder:
            self._recorder.say(notice.key, line)

    def _in_odom(self, events: list[Odometry]) -> Trajectory:
        return Trajectory.from_poses(
            (event.stamp_ns, self._robot.in_odom(event.odom_from_camera, event.scale == Scale.METRIC))
            for event in events
        )

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.times_ms[stage].append(1e3 * (time.perf_counter() - started))
