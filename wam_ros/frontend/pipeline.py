"""The front end: frames in, events out. The ROS node and the offline runner both drive this class."""

import secrets
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import (
    Correspondences,
    Event,
    GraphEvent,
    Keyframe,
    Lost,
    Notice,
    Odometry,
    RelativePose,
    Status,
    TrackingState,
)
from wam_ros.core.frame import Frame
from wam_ros.formats.map_file import MapFile
from wam_ros.frontend.configured_matcher import configured_matcher
from wam_ros.frontend.drawing import draw_tracking
from wam_ros.frontend.intake import Intake
from wam_ros.frontend.jobs import Failed, Job, Linked, Result
from wam_ros.frontend.mapper import Mapper
from wam_ros.frontend.odometer import Odometer, Step
from wam_ros.frontend.shot import Shot
from wam_ros.frontend.store import Store
from wam_ros.frontend.tracker import Tracked, Tracker, is_blank, shrink
from wam_ros.frontend.view import Features, View
from wam_ros.frontend.worker import DelayedWorker, ThreadWorker, Worker
from wam_ros.matching.interface import PairMatcher

_COUNTS = (
    "frames",
    "posed",
    "lost",
    "refused",
    "repeated",
    "dropped",
    "keyframes",
    "loops",
    "segments",
    "worker_errors",
)


class Frontend:
    """Call its methods from one thread. When `live`, matching runs on another, which calls `on_ready`
    whenever `poll` has something to give. Otherwise results come `worker_delay` frames late, and repeat."""

    def __init__(
        self,
        config: Config,
        matcher: PairMatcher | None = None,
        *,
        live: bool = False,
        worker_delay: int = 0,
        on_ready: Callable[[], None] | None = None,
    ) -> None:
        if config.map.localise_only and not config.map.load:
            raise WamError("map.localise_only needs a map: set map.load")
        self._config, self._intake = config, Intake(config)
        saved = MapFile(config.map.load) if config.map.load else None
        self._matcher = matcher or configured_matcher(config.matcher, live)
        self._tracker, self._odometer = Tracker(config.tracker), Odometer()
        self._store = Store(config, self._matcher.encode)
        self._mapper = Mapper(config, self._matcher, self._store)
        self._worker: Worker = (
            ThreadWorker(self._mapper, on_ready) if live else DelayedWorker(self._mapper, worker_delay)
        )
        # A random start keeps ids apart across restarts and robots, even where the clock starts from zero.
        self._live, self._next_id = live, ((1 + secrets.randbelow(1 << 24)) << 22) + 1 if live else 1
        self._reference: Job | None = None
        self._latest: Shot | None = None
        self._state, self._counts = TrackingState.WAITING, Counter[str]()
        self._tracked: Tracked | None = None  # the latest frame
        self._keyframe_inliers = 0
        self._track_ms = self._keyframe_ms = 0.0
        if saved:
            self._load(saved)

    def __enter__(self) -> "Frontend":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def process(self, frame: Frame) -> list[Event]:
        """Bad input gives a Notice, never an exception."""
        started = time.perf_counter()
        self._worker.tick()
        events = self.poll()
        verdict = self._intake.check(frame)
        self._counts.update(
            frames=1, repeated=verdict.repeated, refused=not (verdict.shot or verdict.repeated)
        )
        events += verdict.notices
        if verdict.restart:
            self._restart()
        if verdict.shot:
            outcome = self._follow(verdict.shot)
            self._track_ms = 1e3 * (time.perf_counter() - started)
            if isinstance(outcome, Job):
                self._worker.submit(outcome)
            elif outcome:
                events.append(outcome)
        return events + self.poll()

    def poll(self) -> list[Event]:
        return self._publish(self._worker.collect())

    def finish(self) -> list[Event]:
        """Waits for the worker, as at the end of a recording."""
        return self._publish(self._worker.collect(wait=True))

    def reset(self) -> list[Event]:
        """The next frame begins a new segment. The map stays, so that the two can be joined."""
        self._restart()
        return self.poll()

    def close(self) -> None:
        self._worker.close()
        self._store.close()

    def configure(self, config: Config) -> None:
        """Takes the settings that may change at run time."""
        self._config = self._intake.config = self._mapper.config = config
        self._tracker.config = config.tracker

    def load_map(self, path: str | Path) -> int:
        """Returns the number of keyframes. The map is encoded now, which takes a matcher step for each."""
        return self._load(MapFile(path))

    def graph(self, start: int, count: int) -> tuple[list[GraphEvent], int]:
        """A page of the graph events given out so far, and how many there are in all."""
        return self._store.page(start, count)

    def match_keyframes(self, id0: int, id1: int) -> tuple[Correspondences, RelativePose | None]:
        def find(key: int) -> View:
            view = self._store.view(key)
            if view is None:
                raise WamError(f"keyframe {key} is unknown, or its image was not kept")
            return view

        return self._worker.call(lambda: self._mapper.match(find(id0), find(id1)))

    def match_images(
        self,
        image0: np.ndarray,
        image1: np.ndarray,
        calib0: Calibration | None = None,
        calib1: Calibration | None = None,
    ) -> tuple[Correspondences, RelativePose | None]:
        views = []
        for image, calibration in ((image0, calib0), (image1, calib1)):
            verdict = Intake(Config()).check(Frame(0, image, calibration))
            if verdict.shot is None or (calibration and not verdict.shot.calibrated):
                raise WamError(verdict.notices[0].message)
            views.append(View(0, verdict.shot))
        return self._worker.call(lambda: self._mapper.match(*views))

    def status(self) -> Status:
        bridging = self._odometer.waiting and self._state == TrackingState.TRACKING
        return Status(
            TrackingState.BRIDGING if bridging else self._state,
            **{name: int(self._counts[name]) for name in _COUNTS},
            tracker_inliers=self._tracked.inliers if self._tracked else 0,
            keyframe_inliers=self._keyframe_inliers,
            track_ms=self._track_ms, keyframe_ms=self._keyframe_ms,
        )  # fmt: skip

    def describe(self) -> dict[str, str]:
        return self._matcher.describe()

    def draw(self) -> np.ndarray | None:
        trails = self._tracked.trails if self._tracked else np.zeros((0, 2, 2))
        return None if self._latest is None else draw_tracking(self._latest.image, trails, self.status())

    def _follow(self, shot: Shot) -> Job | Notice | None:
        """Tracks the frame, and makes it a keyframe if the view has changed enough or the tracker failed."""
        self._latest, small = shot, shrink(shot.grey)
        if is_blank(small):
            self._lose(shot)
            return Notice("blank", "the image is blank: check the lens cap, the light and the exposure")
        tracked = self._tracked = self._tracker.track(shot, small)
        if tracked and not self._wants_keyframe(tracked):
            self._add_step(shot, tracked)
        elif not tracked and self._tracker.shows_nothing_new(small):
            self._lose(shot)
        else:
            return self._take_keyframe(shot, small, tracked)
        return None

    def _wants_keyframe(self, tracked: Tracked) -> bool:
        limits = self._config.keyframe
        if self._worker.busy:
            return tracked.overlap < 0.6 * limits.min_overlap and not self._worker.full
        return tracked.overlap < limits.min_overlap or tracked.parallax_deg > limits.max_parallax_deg

    def _take_keyframe(self, shot: Shot, small: np.ndarray, tracked: Tracked | None) -> Job | Notice | None:
        if self._worker.full:
            self._counts["dropped"] += 1
            return None
        if tracked is None and shot.depth and np.count_nonzero(shot.depth.image()[::4, ::4] > 0) < 20:
            self._lose(shot)
            limits, stream = self._config.depth, "depth" if self._config.mode == "rgbd" else "right"
            message = (
                f"no depth between {limits.min_m:g} and {limits.max_m:g} m: check its units and calibration"
            )
            return Notice("empty_depth", message, stream)
        before, before_ns = (
            (self._reference.id, self._reference.shot.stamp_ns) if self._reference else (None, 0)
        )
        job = Job(self._next_id, shot, before, before_ns, tracked, time.perf_counter())
        self._next_id += 1
        self._add_step(shot, tracked, job)
        self._reference = job
        self._tracker.start(shot, small)
        return job

    def _add_step(self, shot: Shot, tracked: Tracked | None, job: Job | None = None) -> None:
        if shot.calibrated:
            reference = self._reference.id if self._reference else None
            # A tracker that lost most of its corners at once is often centimetres off.
            unsure = tracked is None or tracked.overlap < 0.5 * self._config.keyframe.min_overlap
            waiting = job is not None and unsure and reference is not None
            self._odometer.add(
                Step(
                    shot.stamp_ns,
                    shot.frame_id,
                    shot.metric,
                    reference,
                    tracked,
                    job.id if job else None,
                    waiting,
                )
            )

    def _lose(self, shot: Shot) -> None:
        self._tracked = None
        self._odometer.add(Step(shot.stamp_ns, shot.frame_id, shot.metric, None, None))

    def _restart(self) -> None:
        self._tracker.forget()
        self._reference, self._state = None, TrackingState.WAITING

    def _load(self, saved: MapFile) -> int:
        count = self._worker.call(lambda: self._mapper.load(saved))
        if not self._live:
            self._next_id = max(self._next_id, max(saved.poses, default=0) + 1)
        return count

    def _publish(self, results: list[Result]) -> list[Event]:
        events: list[Event] = []
        for result in results:
            if isinstance(result, Failed):
                self._counts["worker_errors"] += 1
                events.append(Notice("worker", f"matching a keyframe failed ({result.message}): carrying on"))
                continue
            graph: list[GraphEvent | None] = [result.correspondences, result.pose]
            if isinstance(result, Linked):
                self._odometer.settle(result.job.id, result.pose)
                events += self._release()
                graph.insert(0, self._keyframe(result))
                self._reanchor(result.job.id, result.features)
            else:
                self._counts["loops"] += 1
                self._reanchor(result.pose.keyframe1, result.features)
            events += self._record(
                [event for event in graph if event is not None], isinstance(result, Linked)
            )
        return events + self._release()

    def _release(self) -> list[Odometry | Lost]:
        events = self._odometer.release()
        for event in events:
            posed = isinstance(event, Odometry)
            self._counts["posed" if posed else "lost"] += 1
            self._state = TrackingState.TRACKING if posed else TrackingState.LOST
        return events

    def _keyframe(self, linked: Linked) -> Keyframe:
        job, shot = linked.job, linked.job.shot
        anchor = self._odometer.anchors.get(job.id)
        self._odometer.forget_before(job.id)
        segment, pose = (anchor.segment, anchor.published) if anchor else (job.id, np.eye(4))
        self._counts.update(keyframes=1, segments=segment == job.id and shot.calibrated)
        self._keyframe_inliers = linked.pose.inliers if linked.pose else 0
        self._keyframe_ms = 1e3 * (time.perf_counter() - job.submitted_s)
        calibration = shot.calibration if shot.calibrated else None
        return Keyframe(
            shot.stamp_ns,
            shot.frame_id,
            job.id,
            segment,
            shot.metric,
            pose,
            calibration,
            linked.image,
            linked.depth,
        )

    def _reanchor(self, keyframe: int, features: Features | None) -> None:
        if features is not None and self._reference and self._reference.id == keyframe:
            self._tracker.borrow_depths(features.pixels, features.depths)

    def _record(self, graph: list[GraphEvent], sequential: bool) -> list[Event]:
        try:
            for event in graph:
                self._store.record(event, sequential=sequential)
        except WamError as error:
            return [*graph, Notice("scratch", str(error))]
        if self._store.full:
            return [
                *graph,
                Notice(
                    "scratch",
                    "the scratch file is full, so new places are forgotten: raise memory.max_disk_mb",
                ),
            ]
        return [*graph]
