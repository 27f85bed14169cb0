"""Puts what the tracking thread knows of a frame into a job for the worker."""

from dataclasses import dataclass, replace

import numpy as np

from wam_ros.frontend.jobs import NewKeyframe, Placed
from wam_ros.geometry.similarity import rigid_part
from wam_ros.mapping.movers import Earlier
from wam_ros.tracking.arbiter import LONGEST_DOUBT_S
from wam_ros.tracking.keyframe_policy import KeyframePolicy
from wam_ros.tracking.lead import Lead
from wam_ros.tracking.odometer import Carried
from wam_ros.tracking.recent import RecentFrames
from wam_ros.tracking.tracker import Tracker

_SMOOTH_S = 0.11  # over a longer step, a jolt of the camera would pass for movers


@dataclass(frozen=True, eq=False)
class Drafter:
    """The poses that it is given are the first camera's, and a job's are the lead's."""

    tracker: Tracker
    lead: Lead
    recent: RecentFrames
    policy: KeyframePolicy

    def completed(self, job: NewKeyframe, carried: Carried | None, *, posed: bool) -> NewKeyframe:
        """With what an IMU or wheels say of its frame, and an earlier frame by which to tell what moves."""
        carried = carried and self.lead.carried(carried)
        is_untested = carried is not None and carried.is_untested and not job.tracked
        job = replace(job, earlier=self._earlier(job, carried, posed))
        job = self._with_carried(job, carried) if carried else job
        earlier, placed = None if is_untested else job.earlier, self._placed(job, posed)
        return replace(job, earlier=earlier, placed=placed, steady=self.tracker.steady.ids)

    def handed_over(self, job: NewKeyframe, last: Carried, known: Carried | None) -> NewKeyframe:
        """For a new lead, whose frame is at a `known` pose, or else somewhere near the `last` one."""
        reference, relative, _ = self.tracker.nearest(self.lead.pose((known or last).pose))
        carried = known and replace(self.lead.carried(known), pose=relative)
        return replace(job, reference=reference, carried=carried)

    def _placed(self, job: NewKeyframe, posed: bool) -> tuple[Placed, ...]:
        if job.reference is None or job.reference not in self.tracker.map.keyframes:
            return ()
        poses = [(self.lead.frame(frames), self.lead.pose(known.pose)) for frames, known in self.recent]
        poses += [(job.frame, job.tracked.pose)] if job.tracked and not posed else []
        reference = self.tracker.map.similarity(job.reference)
        return tuple(Placed(own, rigid_part(np.linalg.solve(reference, pose))) for own, pose in poses if own)

    def _earlier(self, job: NewKeyframe, carried: Carried | None, posed: bool) -> Earlier | None:
        """None unless the frame's pose is sure enough to tell movers by."""
        frame, tracked, pose = job.frame, job.tracked, carried
        if tracked:
            sure = posed or job.vouched or tracked.is_anchored
            pose = Carried(tracked.pose, tracked.covariance) if sure else None
        elif not carried and self.policy.has_passer_by(frame) and self.tracker.unseen_s(frame) < _SMOOTH_S:
            pose = (guess := self.recent.extrapolated(frame.stamp_ns)) and self.lead.carried(guess)
        if pose is None or self.tracker.unseen_s(frame) > LONGEST_DOUBT_S:
            return None
        return self.recent.earlier(
            self.lead, frame, pose, self.tracker.inverse_depth, drifting=pose is carried
        )

    def _with_carried(self, job: NewKeyframe, carried: Carried) -> NewKeyframe:
        """In video, the pose chooses what to match, and the next frame may do better. After a gap, the last
        reference is the surer choice, and the frame is mapped in any case."""
        tracker = self.tracker
        reference, relative, change = tracker.nearest(carried.pose)
        if (
            (job.tracked or job.earlier is None)
            and job.reference is not None
            and job.reference in tracker.map.keyframes
        ):
            reference = job.reference
            relative = rigid_part(np.linalg.solve(tracker.map.similarity(reference), carried.pose))
        must = job.earlier is None or self.policy.must_map_anew(
            job.frame, change, tracker.unseen_s(job.frame)
        )
        return replace(
            job, reference=reference, carried=replace(carried, pose=relative), only_if_matched=not must
        )
