"""What the window knows after a moment, for the thread that tracks."""

import math
from dataclasses import dataclass, field

import numpy as np

from wam_ros.core.events import Estimated, Notice
from wam_ros.estimator.motion_state import SENSORS, Estimate

KNOWN_SCALE = 0.05  # one camera's lengths are metres once their sigma is below this share
SCALE_DRIFT = 0.01  # from one keyframe to the next
UNKNOWN_UNIT = 0.7  # of its logarithm: a new scene is within about a factor of two as deep as the last


@dataclass(frozen=True, eq=False)
class Footing:
    estimate: Estimate | None = None
    up: np.ndarray | None = None  # in the map
    up_sigma: float = math.inf
    units: float = 1.0  # of the map, in a metre
    log_units_sigma: float = math.inf
    awaited: frozenset[str] = frozenset(SENSORS)  # the sensors that have not been found at fault
    notices: tuple[Notice, ...] = ()
    calibration: dict[str, Estimated] = field(default_factory=dict)
    depth_gain: float = 1.0  # other than 1 if the accelerometer has shown the depths to be grossly wrong
    scale_since_ns: float = 0  # earlier keyframes may have other units
    kept_up: np.ndarray | None = None  # as the accelerometer last showed it, before the IMU failed
    wheel_doubt: float = 0.0  # as a `KnownScale`'s
    rides: bool = False  # a lift has taken the surroundings along, so the map here says nothing of the place
