"""What passes between the pipeline and its worker."""

from dataclasses import dataclass

import numpy as np

from wam_ros.core.events import Correspondences, LoopVerdict, Notice, RelativePose
from wam_ros.mapping.local_map import LocalMap
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.tracking.odometer import Fix
from wam_ros.tracking.tracker import Tracked


@dataclass(frozen=True, eq=False)
class NewKeyframe:
    id: int
    frame: CheckedFrame
    reference: int | None  # the keyframe to match it with; None at the start of a segment
    tracked: Tracked | None  # None: the tracker lost it, and the matcher must bridge the gap
    odom_from_camera: np.ndarray  # where odometry stands, and so where a new segment would begin


@dataclass(frozen=True)
class Recentre:
    """The camera has come nearest to another keyframe."""

    keyframe: int


@dataclass(frozen=True, eq=False)
class Inserted:
    """The answer to a NewKeyframe. Without a fix, the keyframe begins a segment."""

    local_map: LocalMap
    fix: Fix | None
    edges: list[Correspondences | RelativePose]
    image: bytes = b""
    depth: bytes = b""


@dataclass(frozen=True)
class Refused:
    """The answer to a NewKeyframe that could not become one."""

    notice: Notice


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


Job = NewKeyframe | Recentre | LoopVerdict
Result = Inserted | Refused | Revisited | LocalMap | Failed
