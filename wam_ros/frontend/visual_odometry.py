"""The tracking thread's half of the front end: frames become poses, and some become the worker's jobs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.config import Config
from wam_ros.core.events import Event, Keyframe, Lost, Notice, Odometry
from wam_ros.frontend.backlog import Backlog
from wam_ros.frontend.jobs import Inserted, Job, NewKeyframe, Recentre, Refused
from wam_ros.geometry.rigid import invert, move_covariance
from wam_ros.geometry.similarity import rigid_part
from wam_ros.mapping.local_map import LocalMap
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.tracking.first_frames import FirstFrames
from wam_ros.tracking.keyframe_policy import KeyframePolicy, is_unsure
from wam_ros.tracking.odometer import Fix, Odometer
from wam_ros.tracking.tracker import Tracked, Tracker

_REVISIONS_A_FRAME = 4


@dataclass(frozen=True, eq=False)
class _Pending:
    job: NewKeyframe
    posed: bool  # whether its frame's odometry is out already; otherwise later frames wait behind it


class VisualOdometry:
    """One keyframe is with the worker at a time. Meanwhile frames are tracked against the map as it was, or
    wait in the backlog if that fails."""

    def __init__(self, config: Config, first_id: int, submit: Callable[[Job], None]) -> None:
        self.config, self.next_id, self._submit = config, first_id, submit
        self.backlog = Backlog()
        self.tracked: Tracked | None = None  # the latest frame
        self._tracker: Tracker | None = None  # None between segments
        self._odometer, self._policy, self._first_frames = Odometer(), KeyframePolicy(), FirstFrames()
        self._pending: _Pending | None = None
        self._stalled = self._bridged = False
        self._stretch = self._reference = self._centre = 0

    @property
    def is_waiting(self) -> bool:
        """Whether a frame waits for the worker."""
        return self._pending is not None and (self._stalled or not self._pending.posed)

    @property
    def has_work(self) -> bool:
        return len(self.backlog) > 0 and not self.is_waiting

    def step(self) -> list[Event]:
        """Tracks the backlog's first frame, gives out its pose, and decides whether it is a keyframe."""
        frame, stretch = self.backlog.first()
        tracker = self._tracker if stretch == self._stretch else None
        if tracker:
            tracker.config = self.config
        try:
            tracked = tracker.track(frame) if tracker else None
        except Exception:
            self.backlog.pop()  # or every later frame would wait behind this one
            raise
        if not tracked and frame.is_blank:
            notice = Notice("blank", "the image is blank: check the lens cap, the light and the exposure")
            return [notice, *self._lose(frame)]
        if tracker and tracked and not is_unsure(tracked, self.config.keyframe):
            return self._follow(tracker, frame, tracked)
        if self._pending:
            self._stalled = True
        elif tracker and not tracked and tracker.shows_nothing_new(frame):
            return self._lose(frame)
        else:
            self.backlog.pop()
            if self._bridged:
                self.backlog.catch_up()
            self._tracker, self._stretch, self.tracked = tracker, stretch, tracked
            self._ask_for_keyframe(frame, tracked, posed=False)
        return []

    def take_map(self, local_map: LocalMap) -> None:
        tracker = self._tracker
        if tracker is None or local_map.segment != tracker.map.segment:
            return
        self._centre = local_map.keyframes[0]
        if self._reference not in local_map.keyframes:
            self._reference = self._centre
        for key in (self._reference, *local_map.keyframes):
            if key in local_map.keyframes and key in tracker.map.keyframes:
                self._correct(
                    tracker, local_map, local_map.similarity(key) @ np.linalg.inv(tracker.map.similarity(key))
                )
                return

    def take_keyframe(self, inserted: Inserted) -> list[Event]:
        """The keyframe's own event, after its frame's pose if that was waiting."""
        job, posed = self._answered()
        frame, local_map, tracker, events = job.frame, inserted.local_map, self._tracker, list[Event]()
        if inserted.fix is None or tracker is None:
            self._tracker, self._first_frames = Tracker(self.config, local_map, frame), FirstFrames()
            began = self._odometer.begin(frame, job.id)
            # After a failed bridge, the pose that the segment begins at is no measurement.
            events.append(began if job.reference is None else Lost(frame.stamp_ns, frame.frame_id))
        elif posed and job.tracked:
            known = job.tracked.reference in tracker.map.keyframes
            reference = tracker.map.similarity(job.tracked.reference) if known else None
            before = (
                job.tracked.pose
                if reference is None
                else rigid_part(reference @ job.tracked.reference_from_camera)
            )
            self._correct(tracker, local_map, inserted.fix.pose @ invert(before))
        else:
            self.take_map(local_map)
            tracker.take_map(local_map, np.eye(4))
            tracker.jump_to(frame)
            events.append(self._odometer.advance(frame, inserted.fix))
        self._reference = self._centre = job.id
        self._bridged = not posed
        keyframe = Keyframe(
            frame.stamp_ns, frame.frame_id, job.id, local_map.segment, frame.metric,
            job.odom_from_camera if posed else self._odometer.published,
            frame.calibration if frame.calibrated else None, inserted.image, inserted.depth,
        )  # fmt: skip
        return [*(events if frame.calibrated else ()), keyframe]

    def take_refusal(self, refused: Refused) -> list[Event]:
        job, posed = self._answered()
        if refused.notice.key == "worker":  # the map is in doubt, so the next frame begins a segment
            self._tracker = None
        return [refused.notice] if posed else [refused.notice, Lost(job.frame.stamp_ns, job.frame.frame_id)]

    def finish(self) -> list[Event]:
        return (
            [*self._first_frames.revise(self._tracker.map, len(self._first_frames))] if self._tracker else []
        )

    def _follow(self, tracker: Tracker, frame: CheckedFrame, tracked: Tracked) -> list[Event]:
        self.backlog.pop()
        tracker.accept(frame, tracked)
        self.tracked, self._reference, self._bridged = tracked, tracked.reference, False
        place = tracker.map.keyframes.index(tracked.reference)
        map_covariance = move_covariance(
            invert(tracked.pose) @ tracker.map.poses[place], tracker.map.covariances[place]
        )
        fix = Fix(
            tracked.pose, tracked.covariance, map_covariance, tracked.scale,
            tracked.reference, tracked.reference_from_camera, len(tracked.inliers),
        )  # fmt: skip
        odometry: Odometry = self._odometer.advance(frame, fix)
        if self._policy.wants_keyframe(tracked, self.config.keyframe) and not self._pending:
            odometry = replace(odometry, keyframe=self.next_id, keyframe_from_camera=np.eye(4))
            self._ask_for_keyframe(frame, tracked, posed=True)
        else:
            self._first_frames.note(frame, tracked)
            if tracked.reference != self._centre and not self._pending:
                self._centre = tracked.reference
                self._submit(Recentre(tracked.reference))
        return (
            [odometry, *self._first_frames.revise(tracker.map, _REVISIONS_A_FRAME)]
            if frame.calibrated
            else []
        )

    def _lose(self, frame: CheckedFrame) -> list[Event]:
        self.backlog.pop()
        self.tracked = None
        return [Lost(frame.stamp_ns, frame.frame_id)]

    def _ask_for_keyframe(self, frame: CheckedFrame, tracked: Tracked | None, *, posed: bool) -> None:
        reference = tracked.reference if tracked else self._reference if self._tracker else None
        job = NewKeyframe(self.next_id, frame, reference, tracked, self._odometer.published)
        self._pending, self.next_id = _Pending(job, posed), self.next_id + 1
        self._policy.took_keyframe()
        self._submit(job)

    def _answered(self) -> tuple[NewKeyframe, bool]:
        assert self._pending is not None
        pending, self._pending, self._stalled = self._pending, None, False
        return pending.job, pending.posed

    def _correct(self, tracker: Tracker, local_map: LocalMap, correction: np.ndarray) -> None:
        tracker.take_map(local_map, correction)
        self._odometer.correct(correction)
