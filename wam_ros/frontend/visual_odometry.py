"""The tracking thread's half of the front end: frames become poses, and some become the worker's jobs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wam_ros.core.config import Config
from wam_ros.core.events import Event, Keyframe, Lost, Notice, Odometry, Scale
from wam_ros.core.motion import ImuSample
from wam_ros.estimator.footing import Footing
from wam_ros.estimator.motion_state import Sighting
from wam_ros.frontend.backlog import Backlog
from wam_ros.frontend.corrections import Corrections
from wam_ros.frontend.drafts import Drafter
from wam_ros.frontend.jobs import Discarded, Displaced, Inserted, Job, NewKeyframe, Refused
from wam_ros.frontend.output import Output
from wam_ros.frontend.probation import Probation
from wam_ros.frontend.requests import Purpose, Request, Requests
from wam_ros.frontend.vanished import Vanished
from wam_ros.geometry.rigid import invert
from wam_ros.mapping.local_map import LocalMap
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.frame_set import FrameSet
from wam_ros.sensors.motion_sensors import MotionSensors
from wam_ros.tracking.arbiter import Arbiter
from wam_ros.tracking.depth_trust import DepthTrust
from wam_ros.tracking.first_frames import FirstFrames
from wam_ros.tracking.keyframe_policy import KeyframePolicy
from wam_ros.tracking.lateness import Lateness
from wam_ros.tracking.lead import Lead
from wam_ros.tracking.odometer import Carried, Fix, Odometer
from wam_ros.tracking.prediction import Predictor
from wam_ros.tracking.recent import RecentFrames
from wam_ros.tracking.rig import RigTracker
from wam_ros.tracking.tracker import Tracked, Tracker

_REVISIONS_A_FRAME = 4
_VOUCHES_RAD = 0.015
_BLANK = Notice("blank", "the image is blank: check the lens cap, the light and the exposure")
_BLURRED = Notice("blurred", "the image is blurred: check the lens for mist or dirt, and its focus")


class VisualOdometry:
    """While the worker has a keyframe, frames are tracked against the map as it was. A frame that cannot be
    is taken over by another camera, carried by an IMU or wheels, or placed by the matcher."""

    def __init__(
        self, config: Config, sensors: MotionSensors, first_id: int, submit: Callable[[Job], None]
    ) -> None:
        self.config, self.requests = config, Requests(first_id, submit)
        self.backlog, self._predictor, self._submit = Backlog(), Predictor(sensors, submit), submit
        self._output, self._arbiter = Output(self._predictor), Arbiter(self._predictor)
        self.tracked: Tracked | None = None  # the latest frame
        self._tracker: Tracker | None = None  # None between segments
        self._odometer, self._policy, self._first_frames = Odometer(), KeyframePolicy(), FirstFrames()
        self.lead, self._recent, self.lateness = Lead(), RecentFrames(), Lateness(self._predictor)
        self._vanished, self._rig, self.depths = Vanished(), RigTracker(), DepthTrust()
        self.probation = Probation()
        self._corrections = Corrections(self._odometer, self._recent, self._predictor)
        self._carried_over = 0.0  # the inverse depth of a view with which one segment goes on from another
        self._stalled = self._bridged = False
        self._stretch = self._reference = self._first_keyframe = 0

    @property
    def is_waiting(self) -> bool:
        """Whether a frame waits for the worker."""
        pending = self.requests.pending
        return pending is not None and (self._stalled or pending.purpose is not Purpose.MAP)

    @property
    def has_work(self) -> bool:
        return len(self.backlog) > 0 and not self.is_waiting

    def step(self) -> list[Event]:
        """Tracks the backlog's first frame, gives out its pose, and decides whether it is a keyframe."""
        frames, stretch = self.backlog.first()
        try:
            if (events := self._step(frames, stretch)) is None:
                return self.step()
            return [*events, *self._rig.notices, *self.depths.notices, *self.lateness.notices]
        except Exception:
            if len(self.backlog) and self.backlog.first()[0] is frames:
                self.backlog.pop()  # or every later frame would wait behind this one
            raise

    def extrapolate(self, sample: ImuSample) -> list[Event]:
        return self._output.extrapolate(sample)

    def give(self, events: list[Event]) -> list[Event]:
        """Events in the map's frame, as they are to be given out."""
        return self._output.give(events, self._tracker.map if self._tracker else None)

    def take_map(self, local_map: LocalMap) -> None:
        tracker = self._tracker
        if tracker is None or local_map.segment != tracker.map.segment:
            return
        self.requests.centre = local_map.keyframes[0]
        if self._reference not in local_map.keyframes:
            self._reference = local_map.keyframes[0]
        self._corrections.take_map(tracker, local_map, self._reference)

    def take_footing(self, footing: Footing) -> None:
        if self._tracker is None:
            return
        self._predictor.take_footing(footing, self._tracker.map)
        self._corrections.take_footing(self.lead)
        if self.config.mode == "mono" and self.lead.name and np.isfinite(footing.log_units_sigma):
            before, self.lead = self.lead, self.lead.in_units(footing.units)
            lever = before.place @ invert(self.lead.place)
            self._odometer.remount(lever)
            self._output.remount(lever)
        if (footing.rides or footing.depth_gain != 1) and self._stretch >= 0:
            self.depths.gain *= footing.depth_gain
            so_far = range(self._first_keyframe, self.requests.next_id)
            self._submit(Displaced(tuple(self._tracker.map.keyframes if footing.rides else so_far)))
            self._stretch = -1  # so the next frame begins a segment
        if discarded := self.probation.judge(footing, self._predictor.node_ns, self.requests.next_id):
            self._submit(Discarded(discarded))
            self._stretch = -1

    def take_keyframe(self, inserted: Inserted) -> list[Event]:
        """The keyframe's own event, after its frame's pose if that was waiting."""
        request, self._stalled = self.requests.answered(), False
        job, frame, local_map, tracker = request.job, request.job.frame, inserted.local_map, self._tracker
        earlier, events = list[Event](), list[Event]()
        if inserted.fix is None or tracker is None:
            earlier, events = (
                self._output.begin_segment(metric=frame.metric),
                [self._begin(request, local_map)],
            )
        elif request.purpose is Purpose.MAP and job.tracked:
            correction = inserted.fix.pose @ invert(job.tracked.pose_in(tracker.map))
            self._corrections.apply(tracker, local_map, correction)
        else:
            self.take_map(local_map)
            self._corrections.take_match(tracker, local_map, job, inserted.fix, self.lead)
            tracker.take_map(local_map, np.eye(4))
            tracker.jump_to(frame)
            events = self._go_on_from(request, inserted.fix, local_map)
        self.take_footing(inserted.footing)
        if inserted.passing:
            self._policy.saw_passer_by(frame)
        self._reference = self.requests.centre = job.id
        self._bridged = request.purpose is Purpose.PLACE
        keyframe = Keyframe(
            frame.stamp_ns, frame.frame_id, job.id, local_map.segment, frame.metric,
            self.lead.pose(self._odometer.published) if self._bridged else job.odom_from_camera,
            frame.calibration if frame.calibrated else None, inserted.image, inserted.depth,
        )  # fmt: skip
        is_blind = inserted.fix and not (job.tracked or inserted.fix.inliers)
        if is_blind and job.carried and job.carried.is_untested:
            self.probation.begin(keyframe, self._predictor.seen_ns, job.carried.carriers)
        return earlier + self.give([*(events if frame.calibrated else ()), keyframe])

    def doubt(self) -> None:
        self._policy.doubt()

    def take_refusal(self, refused: Refused) -> list[Event]:
        request, self._stalled = self.requests.answered(), False
        if refused.notice.key == "worker" or request.purpose is Purpose.HAND_OVER:
            self._tracker = None  # the map is in doubt, so the next frame begins a segment
        if refused.passing:
            self._policy.saw_passer_by(request.job.frame)
        if request.purpose is not Purpose.PLACE:
            return [refused.notice]
        carried = self._predictor.carried(request.frames.first.stamp_ns, self.lead)
        return self.give([refused.notice, self._coast(request.frames, carried)])

    def finish(self) -> list[Event]:
        self.probation.end()
        return self.give(self._revisions(len(self._first_frames))) + self._output.release()

    def _step(self, received: FrameSet, stretch: int) -> list[Event] | None:
        """None if a stream has just been found at fault, so that the frame must be taken again."""
        if stretch != self._stretch:
            self.lateness.restart(received.first.stamp_ns)
        if (frames := self.lateness.restamped(received)) is None:
            self.backlog.pop()
            return []
        frames = self._rig.without_faulty(self.depths.corrected(frames))
        if self._tracker and stretch == self._stretch:
            return self._track(self._tracker, frames)
        if not self.requests.pending:
            self._carry_over(frames)
            self.lead = self._lead_at_start(frames)
        return self._recover(None, frames, None, None)

    def _track(self, tracker: Tracker, frames: FrameSet) -> list[Event] | None:
        """Predicts the pose, tracks the lead camera, checks its streams, and adds the rig's other cameras."""
        tracker.config, tracker.is_doubted = self.config, self._policy.is_doubted
        if self._recent.ends_before_gap(frames.first.stamp_ns):
            self._predictor.note_blindness(frames.first)
        carried = self._predictor.carried(frames.first.stamp_ns, self.lead)
        if (frame := self.lead.frame(frames)) is None:
            return self._recover(tracker, frames, None, carried)
        if carried and tracker.has_blurred(frame):
            if self.requests.pending or not self._recent.latest or not (sharp := frames.sharp_lead):
                return self.give([_BLURRED, self._pass_blind(frames, carried)])
            self._hand_over(tracker, sharp, frames, carried)
            return [_BLURRED]

        tracked = self._arbiter.track(tracker, frame, self.lead, carried, self._policy.has_passer_by(frame))
        agrees, may_be_late = self._arbiter.agrees, carried and self.lead.name is None
        if may_be_late and self.lateness.measure(tracker, frames, tracked if agrees else None):
            return None
        if self._arbiter.is_stale and not agrees and self._rig.drop_if_frozen(frame, frames):
            return None
        if tracked and self.depths.objects(frame, tracker.map, tracked):
            return None
        vouched = self._vouches(carried)
        if not tracked or self._policy.is_unsure(frame, tracked, self.config.keyframe, vouched=vouched):
            return self._recover(tracker, frames, tracked, carried)

        foreseen = self.lead.pose(carried.pose) if carried else tracker.coasted(frame)
        refined = self._rig.refine(frames, frame, tracker, tracked, foreseen)
        return self.give(self._follow(tracker, frames, frame, refined, carried)) if refined else None

    def _recover(
        self, tracker: Tracker | None, frames: FrameSet, tracked: Tracked | None, carried: Carried | None
    ) -> list[Event]:
        """For a frame without a sure pose. It goes to another camera, the other sensors or the matcher."""
        frame = self.lead.frame(frames)
        successor = self._successor(frames) if tracker and not (tracked and tracked.needs_depths) else None
        if not tracked and not successor:
            if not (frame and (frame.is_frozen or self._arbiter.is_stale)):
                self.lateness.note_hidden()
            if frame is None or frame.is_blank:
                return self.give([_BLANK, self._pass_blind(frames, carried)])
            if frame.is_frozen or (tracker and self._arbiter.is_stale):
                return self.give([self._pass_blind(frames, carried)])
            if self._can_wait(tracker, frame, carried):
                return self.give([self._pass_over(frames, carried)])
        if self.requests.pending:
            self._stalled = True
        elif tracker and successor:
            self._hand_over(tracker, successor, frames, carried)
        elif frame:
            self._tracker, self._stretch, self.tracked = tracker, self.backlog.first()[1], tracked
            self.backlog.pop()
            if self._bridged:
                self.backlog.catch_up()
            self._ask(Purpose.PLACE, frames, frame, tracked, carried)
        return []

    def _follow(
        self,
        tracker: Tracker,
        frames: FrameSet,
        frame: CheckedFrame,
        tracked: Tracked,
        carried: Carried | None,
    ) -> list[Event]:
        self.backlog.pop()
        tracker.accept(frame, tracked)
        self.tracked, self._reference, self._bridged = tracked, tracked.reference, False
        sighting = tracked.sighting(self.lead.mount)
        pose = self._predictor.fuse(frame, tracked.pose, sighting, self.lead)
        fix = Fix.against(tracker.map, tracked.reference, pose, tracked.covariance, tracked.scale)
        fix = self.lead.first_fix(replace(fix, inliers=len(tracked.inliers)))
        odometry = self._advance(frames, fix, carried, self._rig.tracked | {frame.frame_id: tracked})
        wanted = self._policy.wants_keyframe(
            frame, tracked, self.config.keyframe, vouched=self._vouches(carried)
        )
        if not (wanted or self.requests.pending or self.config.map.localise_only):
            wanted = self._vanished.is_seen(frame, tracked, tracker.map)
        if wanted and not self.requests.pending:
            own = self.lead.first_pose(np.eye(4))
            odometry = replace(odometry, keyframe=self.requests.next_id, keyframe_from_camera=own)
            frames = self.depths.settled(frames)
            self._ask(Purpose.MAP, frames, frames.cameras[frame.frame_id].frame, tracked, carried)
        else:
            self._first_frames.note(frame, tracked)
            self._predictor.note(frame, replace(sighting, checked=not self._arbiter.is_suspect))
            self.requests.recentre(self._reference)
        return [odometry, *self._revisions(_REVISIONS_A_FRAME)] if frame.calibrated else []

    def _vouches(self, carried: Carried | None) -> bool:
        """Whether the other sensors are sure enough for their agreement to mean something."""
        tracker = self._tracker
        return bool(
            tracker
            and carried
            and not carried.is_untested
            and carried.position_sigma * tracker.inverse_depth < _VOUCHES_RAD
        )

    def _can_wait(self, tracker: Tracker | None, frame: CheckedFrame, carried: Carried | None) -> bool:
        """Whether an untracked frame is not worth the matcher's time. A single one may be corrupt."""
        if self.tracked and self._vouches(carried):
            return True
        if carried:
            return self.requests.pending is not None or not self._policy.may_retry(frame)
        return tracker is not None and self.requests.pending is None and tracker.shows_nothing_new(frame)

    def _pass_blind(self, frames: FrameSet, carried: Carried | None) -> Event:
        self._predictor.note_blindness(frames.first)
        return self._pass_over(frames, carried)

    def _pass_over(self, frames: FrameSet, carried: Carried | None) -> Event:
        self.backlog.pop()
        return self._coast(frames, carried)

    def _coast(self, frames: FrameSet, carried: Carried | None) -> Event:
        """For a frame that the camera cannot place. It is lost, unless the other sensors carry it."""
        self.tracked, first, tracker = None, frames.first, self._tracker
        if carried is None or tracker is None:
            return Lost(first.stamp_ns, first.frame_id)
        self._predictor.coast(first, self.lead)
        self._reference = tracker.nearest(self.lead.pose(carried.pose))[0]
        self.requests.recentre(self._reference)
        scale = Scale.METRIC if first.metric else Scale.RELATIVE
        fix = Fix.against(tracker.map, self._reference, carried.pose, carried.covariance, scale)
        odometry = self._advance(frames, fix)
        return Lost(first.stamp_ns, first.frame_id) if carried.is_vague else odometry

    def _begin(self, request: Request, local_map: LocalMap) -> Event:
        job, first = request.job, request.frames.first
        self._first_keyframe, self._carried_over = self._first_keyframe or job.id, 0.0
        self._tracker, self._first_frames = Tracker(self.config, local_map, job.frame), FirstFrames()
        began = replace(
            self._odometer.begin(first, job.id), keyframe_from_camera=self.lead.first_pose(np.eye(4))
        )
        self._predictor.restart(first)
        self.depths.restart()
        self._arbiter = Arbiter(self._predictor)
        self._recent.clear()
        self._recent.add(request.frames, began.odom_from_camera, began.covariance)
        # After a failed bridge, the pose that the segment begins at is no measurement.
        return began if job.reference is None else Lost(first.stamp_ns, first.frame_id)

    def _go_on_from(self, request: Request, fix: Fix, local_map: LocalMap) -> list[Event]:
        """From a keyframe whose pose the matcher gave, or else the other sensors or cameras."""
        if request.purpose is Purpose.HAND_OVER:
            self._recent.clear()
            return []
        first = request.frames.first
        carried = self._predictor.carried(first.stamp_ns, self.lead)
        if fix.inliers or request.job.tracked:
            seen = Sighting.of(
                fix.keyframe,
                np.eye(4),
                fix.own_covariance,
                local_map.typical_inverse_depth,
                fix.scale,
                self.lead.mount,
            )
            self._predictor.fuse(first, fix.pose, seen, self.lead)  # for the twist
        self._predictor.note_keyframe(first)
        odometry = self._advance(request.frames, self.lead.first_fix(fix), carried)
        is_guess = carried and carried.is_vague and not (fix.inliers or request.job.tracked)
        return [Lost(first.stamp_ns, first.frame_id) if is_guess else odometry]

    def _advance(
        self,
        frames: FrameSet,
        fix: Fix,
        carried: Carried | None = None,
        tracked: dict[str, Tracked] | None = None,
    ) -> Odometry:
        """Unless a camera was `tracked`, the fix is the matcher's, which is rough for one frame's motion."""
        self._corrections.take_fix(fix, carried, outweighs=not tracked and self._vouches(carried))
        is_seen = not self._corrections.has_coasted
        self._recent.add(frames, fix.pose, fix.own_covariance, is_seen=is_seen)
        self.lateness.note(frames.first, fix.pose, is_seen=is_seen)
        tracker = self._tracker
        assert tracker is not None
        odometry = self._odometer.advance(
            frames.first, fix, tracker.inverse_depth, self._predictor.footing, tracker.map.focal_sigma
        )
        self.depths.note(frames, odometry.odom_from_camera, tracked or {})
        return odometry

    def _revisions(self, most: int) -> list[Event]:
        revisions = self._first_frames.revise(self._tracker.map, most) if self._tracker else []
        for revision in revisions if self._predictor.sensors else ():
            self._submit(revision)
        return [self.lead.first_revision(revision) for revision in revisions]

    def _ask(
        self,
        purpose: Purpose,
        frames: FrameSet,
        frame: CheckedFrame,
        tracked: Tracked | None,
        carried: Carried | None,
    ) -> None:
        tracker, lead, key = self._tracker, self.lead, self.requests.next_id
        reference = tracked.reference if tracked else self._reference if tracker else None
        job = NewKeyframe(
            key, frame, reference, tracked, lead.pose(self._odometer.published), first_from_camera=lead.mount
        )
        if tracker:
            job = Drafter(tracker, lead, self._recent, self._policy).completed(
                replace(job, vouched=self._vouches(carried)), carried,
                posed=purpose is Purpose.MAP,
            )  # fmt: skip
        elif self._carried_over:
            job = replace(job, inverse_depth=self._carried_over)
        if purpose is Purpose.MAP:
            self._predictor.note_keyframe(frame)
        self._policy.asked_for_keyframe(frame)
        self.requests.ask(job, purpose, frames, self._rig.tracked if purpose is Purpose.MAP else None)

    def _carry_over(self, frames: FrameSet) -> None:
        """A segment that the sensors have asked for begins where the motion has taken the last one."""
        stamp_ns, latest = frames.first.stamp_ns, self._recent.latest
        if self._stretch >= 0 or self._tracker is None or latest is None:
            return
        self._carried_over = self._tracker.inverse_depth
        if now := self._predictor.carried(stamp_ns, self.lead) or self._recent.extrapolated(stamp_ns):
            self._odometer.skip(invert(latest[1].pose) @ now.pose)
            self._recent.clear()

    def _lead_at_start(self, frames: FrameSet) -> Lead:
        if len(frames.cameras) == 1:
            return Lead()
        seeing = (name for name in frames.may_lead if frames.seeing(name))
        return Lead.named(next(seeing, frames.first.frame_id), frames, float(frames.first.metric))

    def _successor(self, frames: FrameSet) -> str | None:
        latest = self._recent.latest
        is_rig = len(frames.cameras) > 1 or self.lead.name is not None
        return self.lead.successor(latest[0], frames) if latest and is_rig else None

    def _hand_over(self, tracker: Tracker, name: str, now: FrameSet, carried: Carried | None) -> None:
        """What that camera saw at the last pose becomes a keyframe, to track the waiting frame against.

        If it has only just been uncovered, the waiting frame itself does, where the motion so far puts it.
        """
        assert self._recent.latest is not None
        (frames, placed), footing, purpose = self._recent.latest, self._predictor.footing, Purpose.HAND_OVER
        known: Carried | None = placed
        if not frames.seeing(name):
            frames, known, purpose = (
                now,
                carried or self._recent.extrapolated(now.first.stamp_ns),
                Purpose.PLACE,
            )
            self.backlog.pop()
        units, flank = footing.units * np.isfinite(footing.log_units_sigma), tracker.map.flanks.get(name)
        lead = Lead.named(name, frames, 1.0 if frames.first.metric else units)
        if flank and lead.name and not (frames.first.metric or units):  # only the window knows the lever arm
            lead = replace(lead, first_from_lead=self.lead.place @ flank.mount.value)
        self.lead, seen = lead, self._rig.tracked.get(name) if purpose is Purpose.HAND_OVER else None
        self._first_frames = FirstFrames()
        frame, start = frames.cameras[name].frame, lead.pose(self._odometer.published)
        job = NewKeyframe(self.requests.next_id, frame, None, None, start, first_from_camera=lead.mount)
        job = Drafter(tracker, lead, self._recent, self._policy).handed_over(job, placed, known)
        self.requests.ask(replace(job, is_seen=purpose is Purpose.HAND_OVER, as_flank=seen), purpose, frames)
