"""What passes between the pipeline and its worker."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from wam_ros.core.events import (
    Alignment,
    Correspondences,
    Estimated,
    GraphEvent,
    Keyframe,
    LoopVerdict,
    Notice,
    RelativePose,
    Revision,
)
from wam_ros.estimator.footing import Footing
from wam_ros.estimator.motion_state import Moment
from wam_ros.loops.detector import Loop
from wam_ros.mapping.keyframe import FIRST_INVERSE_DEPTH
from wam_ros.mapping.local_map import LocalMap
from wam_ros.mapping.movers import Earlier
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.frame_set import Mounted
from wam_ros.tracking.odometer import Carried, Fix
from wam_ros.tracking.tracker import Tracked


@dataclass(frozen=True, eq=False)
class SideView:
    """What another camera of the rig saw. It becomes a keyframe too, so that loops can join it."""

    id: int
    frame: CheckedFrame
    keyframe_from_camera: np.ndarray


@dataclass(frozen=True, eq=False)
class Flanking:
    """What another camera of the rig saw, for the window."""

    seen: Mounted  # with the keyframe's camera as the first
    tracked: Tracked | None


@dataclass(frozen=True, eq=False)
class Placed:
    frame: CheckedFrame
    reference_from_camera: np.ndarray


@dataclass(frozen=True, eq=False)
class NewKeyframe:
    id: int
    frame: CheckedFrame
    reference: int | None  # the keyframe to match it with; None at the start of a segment
    tracked: Tracked | None  # None: the tracker lost it, and the matcher must bridge the gap
    odom_from_camera: np.ndarray  # where odometry stands, and so where a new segment would begin
    carried: Carried | None = None  # its pose in `reference` by an IMU or wheels
    is_seen: bool = False  # another camera of the rig measured that pose
    as_flank: Tracked | None = None  # what this camera had followed beside that one
    only_if_matched: bool = False  # otherwise that pose stands in for a match
    first_from_camera: np.ndarray = field(default_factory=lambda: np.eye(4))  # in a rig, and in metres
    steady: np.ndarray | None = None  # landmarks by which the matcher may overrule it
    vouched: bool = False  # an IMU or wheels agree with `tracked`
    earlier: Earlier | None = None  # by which to tell what moves
    placed: tuple[Placed, ...] = ()  # the last few frames that have a pose, oldest first
    side: SideView | None = None
    flanks: tuple[Flanking, ...] = ()
    inverse_depth: float = FIRST_INVERSE_DEPTH  # of its view, if that is to set one camera's unit

    def with_frames(self, change: Callable[[CheckedFrame], CheckedFrame]) -> "NewKeyframe":
        """Of all those whose depths its insertion may use."""
        return replace(
            self,
            frame=change(self.frame),
            placed=tuple(replace(own, frame=change(own.frame)) for own in self.placed),
            flanks=tuple(
                replace(own, seen=replace(own.seen, frame=change(own.seen.frame))) for own in self.flanks
            ),
        )


@dataclass(frozen=True)
class Recentre:
    """The camera has come nearest to another keyframe."""

    keyframe: int


@dataclass(frozen=True)
class Displaced:
    """No loop may join these keyframes: a lift has moved what they show, or their metres were wrong."""

    keyframes: tuple[int, ...]


@dataclass(frozen=True)
class Discarded:
    """These keyframes will never be published."""

    keyframes: range


@dataclass(frozen=True)
class SearchAgain:
    """A map has been loaded, in which the latest keyframe may be."""


@dataclass(frozen=True, eq=False)
class Borrowed:
    """What a back end has lent. Each keyframe comes before the poses that name it."""

    events: list[GraphEvent | Alignment]
    is_home: bool = False  # the camera is to be looked for in these, as in a loaded map


@dataclass(frozen=True, eq=False)
class Proposed:
    """Loops of pairs that a back end has asked about. Their keyframes may be far behind the camera."""

    loops: list[Loop]


@dataclass(frozen=True, eq=False)
class Inserted:
    """The answer to a NewKeyframe. Without a fix, the keyframe begins a segment."""

    local_map: LocalMap
    fix: Fix | None
    edges: list[Correspondences | RelativePose]
    footing: Footing
    lens: dict[str, Estimated]
    image: bytes = b""
    depth: bytes = b""
    passing: bool = False  # something that moves hides much of the view


@dataclass(frozen=True)
class Refused:
    """The answer to a NewKeyframe that could not become one."""

    notice: Notice
    passing: bool = False  # something that moves hides the view


@dataclass(frozen=True, eq=False)
class Attached:
    """A side view has become a keyframe."""

    keyframe: Keyframe
    edges: list[Correspondences | RelativePose]


@dataclass(frozen=True, eq=False)
class Revisited:
    edges: list[Correspondences | RelativePose]
    doubted: bool  # it contradicts the way that the camera came, so the front end does not build on it


@dataclass(frozen=True)
class Failed:
    """Work that went wrong, and was done without."""

    notice: Notice

    @classmethod
    def by(cls, error: Exception) -> "Failed":
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        return cls(Notice("worker", f"matching a keyframe failed ({cause}): carrying on"))


Job = (
    NewKeyframe
    | Recentre
    | SearchAgain
    | LoopVerdict
    | Displaced
    | Discarded
    | Moment
    | Revision
    | Borrowed
    | Proposed
)
Result = Notice | Inserted | Refused | Attached | Revisited | LocalMap | Footing | Failed
