"""What the front end gives out. The three graph events hold exactly what their ROS messages hold.

Poses are 4×4 matrices. Covariances are 6×6, ordered [rotation, translation] and perturbed on the right,
as in GTSAM; `geometry.rigid` converts them to and from ROS's convention.
"""

from dataclasses import dataclass, field
from enum import Enum, IntEnum

import numpy as np

from wam_ros.core.calibration import Calibration

UNKNOWN_VARIANCE = 1e6


class Kind(IntEnum):
    SEQUENTIAL = 0
    LOOP = 1


class Scale(IntEnum):
    METRIC = 0
    RELATIVE = 1
    DIRECTION_ONLY = 2
    ROTATION_ONLY = 3


class LocalisationState(IntEnum):
    WAITING = 0
    MAPPING = 1
    SEARCHING = 2
    LOCALISED = 3
    LOST = 4


class TrackingState(str, Enum):
    WAITING = "waiting"  # no usable frame yet
    TRACKING = "tracking"
    BRIDGING = "bridging"  # the tracker failed, and the matcher is closing the gap
    LOST = "lost"


@dataclass(frozen=True, eq=False)
class Keyframe:
    stamp_ns: int
    frame_id: str
    id: int
    segment: int
    metric: bool
    odom_from_camera: np.ndarray
    calibration: Calibration | None
    image: bytes = b""  # JPEG
    depth: bytes = b""  # 16-bit PNG in millimetres, the size of the image


@dataclass(frozen=True, eq=False)
class Correspondences:
    stamp_ns: int
    frame_id: str
    stamp0_ns: int
    keyframe0: int
    keyframe1: int
    points0: np.ndarray  # (N, 2) float32
    points1: np.ndarray  # (N, 2) float32
    confidence: np.ndarray  # (N,) float32
    inlier: np.ndarray  # (N,) bool
    depth0: np.ndarray  # (N,) float32, NaN where unknown
    depth1: np.ndarray  # (N,) float32
    track_id: np.ndarray  # (N,) int64, -1 for none


@dataclass(frozen=True, eq=False)
class RelativePose:
    """p0 = scale_ratio · R · p1 + t, with R and t from `camera0_from_camera1`."""

    stamp_ns: int
    frame_id: str
    stamp0_ns: int
    keyframe0: int
    keyframe1: int
    kind: Kind
    scale: Scale
    camera0_from_camera1: np.ndarray
    covariance: np.ndarray
    scale_ratio: float = 1.0
    log_scale_variance: float = 0.0
    matches: int = 0
    inliers: int = 0


@dataclass(frozen=True, eq=False)
class Odometry:
    """One measured frame. Stamps come in order; after a bridge, several frames come at once."""

    stamp_ns: int
    frame_id: str
    odom_from_camera: np.ndarray  # continuous, also across segments
    covariance: np.ndarray  # of the pose, accumulated since the segment began
    twist: np.ndarray  # (6,) [angular, linear] per second, in the camera's frame
    twist_covariance: np.ndarray  # UNKNOWN_VARIANCE on a segment's first frame
    scale: Scale  # METRIC, RELATIVE or ROTATION_ONLY
    segment: int
    keyframe: int  # what the frame was measured against: a back end's correction to it moves the frame
    keyframe_from_camera: np.ndarray  # in that keyframe's units
    inliers: int
    keyframe_covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))  # against that keyframe


@dataclass(frozen=True, eq=False)
class Extrapolated:
    """The latest frame's odometry, carried on to an IMU sample's stamp."""

    odometry: Odometry


@dataclass(frozen=True, eq=False)
class Alignment:
    """What an IMU or wheels say of a keyframe: where up is, and how long its unit is.

    The estimates of successive keyframes come from one filter, so they share most of their errors.
    """

    stamp_ns: int
    frame_id: str
    keyframe: int
    up: np.ndarray  # (3,) a unit vector in the keyframe's optical frame
    up_sigma: float  # radians; inf without an IMU
    metres_per_unit: float  # 1 for a keyframe that is metric itself
    log_scale_sigma: float  # inf while the scale is unknown


@dataclass(frozen=True, eq=False)
class Estimated:
    value: np.ndarray
    sigma: np.ndarray  # for a 4×4 pose, six of them: radians about the camera's axes, then metres along them


@dataclass(frozen=True, eq=False)
class FramePose:
    """What a back end needs of a tracked frame to place it."""

    stamp_ns: int
    frame_id: str
    segment: int
    keyframe: int
    keyframe_from_camera: np.ndarray
    covariance: np.ndarray
    odom_from_camera: np.ndarray


@dataclass(frozen=True)
class Localisation:
    stamp_ns: int
    state: LocalisationState
    map: str
    confidence: float
    seconds_since_fix: float
    distance_since_fix: float


@dataclass(frozen=True, eq=False)
class Revision:
    """A better pose for a frame that one camera tracked before its landmarks had depths."""

    stamp_ns: int
    keyframe: int
    keyframe_from_camera: np.ndarray


@dataclass(frozen=True)
class Withdrawn:
    """A segment's poses after that stamp rested on a sensor that has failed, and have no place in the map."""

    segment: int
    after_ns: int


@dataclass(frozen=True)
class LoopVerdict:
    """What the back end has decided about a loop pose. It may decide otherwise later."""

    keyframe0: int
    keyframe1: int
    accepted: bool


@dataclass(frozen=True)
class Lost:
    """A frame whose pose could not be measured."""

    stamp_ns: int
    frame_id: str


@dataclass(frozen=True)
class Notice:
    """Something the user should hear. Drivers throttle by `key`, and add the topic or file."""

    key: str
    message: str
    stream: str = "image"  # the input that it is about: image, camera_info, depth or right


@dataclass(frozen=True)
class Status:
    """Counts since the front end started."""

    state: TrackingState
    frames: int
    posed: int
    lost: int
    refused: int  # unusable input, each with a Notice
    repeated: int  # the stamp of the frame before
    dropped: int  # arrived while the matcher was too far behind to bridge another gap
    keyframes: int
    loops: int
    segments: int
    worker_errors: int
    tracker_inliers: int
    keyframe_inliers: int
    track_ms: float  # of the latest frame
    keyframe_ms: float  # of the latest keyframe, from its selection to its pose


GraphEvent = Keyframe | Correspondences | RelativePose
Event = GraphEvent | Alignment | Odometry | Extrapolated | Revision | Withdrawn | Lost | Notice
