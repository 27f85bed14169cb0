"""Feeds a recording to the system, and keeps what a report needs."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from wam_ros.core.calibration import Calibration
from wam_ros.core.collector import libraries_frozen
from wam_ros.core.config import Config
from wam_ros.core.events import Event, Keyframe, Notice, RelativePose
from wam_ros.core.frame import Frame
from wam_ros.core.motion import MotionSample
from wam_ros.geometry.self_calibration import LensEstimate
from wam_ros.io.source import Source
from wam_ros.io.trajectories import Trajectory
from wam_ros.io.transforms import BODY_FROM_OPTICAL, check_mounting, mount_refusal, named_from_optical
from wam_ros.runner.slam import Slam
from wam_ros.runner.unknown_lens import with_lens

if TYPE_CHECKING:
    from wam_ros.backend.backend import Backend
    from wam_ros.runner.recorder import Recorder
    from wam_ros.runner.viewer import Viewer

FIRST_POSE = "tracking has begun"

_log = logging.getLogger(__name__)


class Replay(Slam):
    """Does for a recording what the two nodes do for a camera, except that no frame is dropped.

    The recording decides the mode and the sensors. `options` are those of Slam.
    """

    def __init__(self, source: Source, config: Config, **options: Any) -> None:
        used = {
            "imu.enabled": source.imu is not None,
            "wheels.enabled": source.wheels,
            "input.masks": source.masks,
        }
        antenna = (source.gnss and source.gnss.antenna) or (0.0, 0.0, 0.0)
        super().__init__(source.mode, config.values() | used, imu=source.imu, gnss_antenna=antenna, **options)
        self.source = source
        self.times_ms: defaultdict[str, list[float]] = defaultdict(list)  # by stage
        self.stamps_ns: list[int] = []  # of every frame read
        self.relative_poses: list[RelativePose] = []
        self.notices: dict[str, str] = {}  # the first of each kind
        self.notice_counts: Counter[str] = Counter()
        self.sample_counts: Counter[type] = Counter()
        self.maps: list[Trajectory] = []  # the trajectories, once it has run
        self.viewer: Viewer | None = None
        self._samples: list[MotionSample] = []  # read since the latest frame
        self._optical_names: dict[str, str] = {}
        self._recorder: Recorder | None = None
        self._calibration: Calibration | None = None  # the latest frame's

    def __enter__(self) -> "Replay":
        return self

    @property
    def refusal(self) -> Notice | None:
        """Why none of the poses can be believed: the recording has refuted its own calibration."""
        return self._watch.refusal(self._calibration)

    def use_lens(self, lens: LensEstimate) -> None:
        super().use_lens(lens)
        self.source = with_lens(self.source, lens.calibration)

    def withdraw_map(self) -> None:
        """Leaves map.save as it was before this run, which must then end."""
        self._unsaved = False
        if self.backend is not None:
            self.backend.withdraw_save()

    def keys_along(self, path: Trajectory) -> list[int]:
        """The keyframes of the part that one of `maps` lies in. An empty path is the loaded map's."""
        if (backend := self.backend) is None:
            return []
        stamps = set(path.stamps_ns.tolist())
        return max(
            backend.maps(),
            key=lambda keys: sum(backend.keyframe(k).stamp_ns in stamps for k in keys),
            default=[],
        )

    def run(self, frames: Iterable[Frame] | None = None) -> None:
        """`frames` are those of `frames()`, which a caller may watch, alter or cut short."""
        self.feed(self.frames() if frames is None else frames)
        self.finish()

    @libraries_frozen()
    def feed(self, frames: Iterable[Frame], recorder: "Recorder | None" = None) -> None:
        self._recorder = recorder
        if (gnss := self.source.gnss) and self.backend is not None:
            for fix in sorted(gnss.fixes, key=lambda fix: fix.stamp_ns):  # each waits for its frames
                self.backend.add(fix)
            if gnss.antenna is None and gnss.unmounted:
                self.hear(Notice("gnss_antenna", gnss.unmounted, "gnss"))
        for frame in frames:
            self.stamps_ns.append(frame.stamp_ns)
            self._calibration = frame.calibration
            if self.refusal:
                return
            if notice := mount_refusal(self.source.transforms.lookup, frame.frame_id, self.config):
                self.hear(notice)
                continue
            if recorder:
                recorder.begin_frame(frame.stamp_ns)
            frame = replace(frame, frame_id=self._locate_camera(frame.frame_id))
            self._sense_all()
            had_poses, pose = bool(self.posed), self._track(frame)
            self.stamps_ns[-1] = self.frontend.taken_ns(frame.stamp_ns)
            if self.posed and not had_poses:
                _log.info("%s, at frame %d", FIRST_POSE, len(self.stamps_ns))
            if self.viewer:
                self.viewer.frame(frame, pose, self.frontend)
            if recorder:
                recorder.end_frame(frame.frame_id, self.frontend)

    @libraries_frozen()
    def finish(self) -> None:
        """If the final adjustment fails, `maps` holds the paths as they stood, and its error is raised."""
        try:
            self._optimise()
        finally:
            self.maps = self._paths()
        for notice in self._watch.finish():
            self.hear(notice)
        if self._recorder and self.backend is not None:
            self._recorder.map_changed(self.backend, final=True)
        self._refine_lens(self.maps)
        if self.viewer and self.backend is not None and self.maps:
            self.viewer.map(self.backend, self.keys_along(self.maps[0]), self.maps[0].positions)

    def frames(self) -> Iterator[Frame]:
        """The source's frames. Its samples are kept for `run`, and what it says is noted."""
        started = time.perf_counter()
        for item in self.source.read():
            if isinstance(item, Notice):
                self.hear(item)
            elif isinstance(item, Frame):
                self.times_ms["reading a frame"].append(1e3 * (time.perf_counter() - started))
                yield item
                started = time.perf_counter()
            else:
                self._samples.append(item)

    def hear(self, notice: Notice) -> None:
        """Counts it for the report, and logs the first of its kind."""
        line = self.source.describe(notice)
        self.notice_counts[notice.key] += 1
        if notice.key not in self.notices:
            self.notices[notice.key] = line
            self._warned.add(notice.key)
            _log.warning("warning: %s", line)
            if self.viewer:
                self.viewer.say(line)
        if self._recorder:
            self._recorder.say(notice.key, line)

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.times_ms[stage].append(1e3 * (time.perf_counter() - started))

    def _sense_all(self) -> None:
        if self._samples:
            with self._timed("front end, a frame's samples"):
                for sample in self._samples:
                    self.sense(sample)
            self.sample_counts.update(map(type, self._samples))
            self._samples.clear()

    def _witness(self, event: Event) -> None:
        if self._recorder:
            self._recorder.event(event, self.robot)
        if isinstance(event, RelativePose):
            self.relative_poses.append(event)
        elif isinstance(event, Keyframe):
            self.times_ms["front end, a keyframe"].append(self.frontend.status().keyframe_ms)

    def _map_changed(self, backend: "Backend") -> None:
        if self._recorder:
            self._recorder.map_changed(backend)
        if self.viewer:
            self.viewer.map_changed(backend)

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
                self.robot.base_frame, mount = named, None if optical == named else BODY_FROM_OPTICAL
            else:
                self.robot.base_frame, mount = base, base_from_named @ named_from_optical(axes)
                if notice := check_mounting(mount, named, axes):
                    self.hear(notice)
            self._mount(mount)
            if self._recorder:
                self._recorder.fix(
                    static.links | ({} if optical == named else {(named, optical): BODY_FROM_OPTICAL})
                )
        return self._optical_names[named]
