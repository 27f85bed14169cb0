"""What passes between the pipeline and its worker."""

from dataclasses import dataclass

from wam_ros.core.events import Correspondences, Kind, RelativePose
from wam_ros.frontend.scale import UNKNOWN_LOG_SCALE_VARIANCE
from wam_ros.frontend.shot import Shot
from wam_ros.frontend.tracker import Tracked
from wam_ros.frontend.view import Features


@dataclass(frozen=True, eq=False)
class Job:
    """A new keyframe."""

    id: int
    shot: Shot
    reference: int | None  # the keyframe before; None at the start of a segment
    reference_stamp_ns: int
    tracked: Tracked | None  # None: the tracker lost it, and the matcher must bridge the gap
    submitted_s: float

    def tracked_pose(self) -> RelativePose | None:
        """The tracker's pose, to stand in when the matcher has none."""
        shot, tracked = self.shot, self.tracked
        if tracked is None or self.reference is None or not shot.calibrated:
            return None
        return RelativePose(
            shot.stamp_ns, shot.frame_id, self.reference_stamp_ns, self.reference, self.id,
            Kind.SEQUENTIAL, tracked.scale, tracked.keyframe_from_camera, tracked.covariance * 4,
            1.0, 0.0 if shot.metric else UNKNOWN_LOG_SCALE_VARIANCE,
        )  # fmt: skip


@dataclass(frozen=True, eq=False)
class Linked:
    """A job's first result. Without a pose, its keyframe begins a segment."""

    job: Job
    correspondences: Correspondences | None = None
    pose: RelativePose | None = None
    features: Features | None = None
    image: bytes = b""
    depth: bytes = b""


@dataclass(frozen=True, eq=False)
class Revisited:
    correspondences: Correspondences
    pose: RelativePose
    features: Features | None = None  # set when the loop gave the new keyframe its first depths


@dataclass(frozen=True, eq=False)
class Failed:
    message: str


Result = Linked | Revisited | Failed
