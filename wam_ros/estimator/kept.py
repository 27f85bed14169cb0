"""One camera's scale, and the direction of gravity, while no sensor measures them.

The landmarks hand both on, ever less surely. A sensor that comes back after a fault must agree with them.
"""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from wam_ros.estimator.footing import KNOWN_SCALE, SCALE_DRIFT
from wam_ros.estimator.motion_factors import KEYFRAME_RAD, MOTION_ERROR
from wam_ros.estimator.motion_state import ACCELEROMETER, WHEELS
from wam_ros.estimator.trail import MOST_STEPS, Step
from wam_ros.geometry.rigid import to_vector, view_rad

SCALE_SENSORS = frozenset({ACCELEROMETER, WHEELS})

_UNNOTICED_NS = 1_000_000_000  # for so long a fault may have bent the estimate before it failed a test


@dataclass(frozen=True)
class KnownScale:
    units: float  # of the map, in a metre
    variance: float  # of their logarithm
    is_by_gravity: bool  # which is surer of the metre than any wheel
    wheel_doubt: float = 0.0  # a further variance, until gravity has shown that the wheels are not far off
    is_doubted: bool = False  # so that it gives way to any sensor that shows another

    def drift(self, step: Step) -> float:
        return SCALE_DRIFT**2 * step.parallax_rad / KEYFRAME_RAD


@dataclass(frozen=True, eq=False)
class KnownUp:
    direction: np.ndarray  # in the map
    variance: float  # of the tilt about each axis

    def doubted(self, other: np.ndarray) -> "KnownUp":
        """By an accelerometer that may be right now, and have been wrong then."""
        return replace(self, variance=self.variance + float(np.square(other - self.direction).sum()))

    def drift(self, step: Step) -> float:
        if step.motion is None:
            return math.inf if step.moment.sighting else 0.0  # the camera has been placed by a guess
        change = view_rad(to_vector(step.motion), step.ends[1].inverse_depth)
        return MOTION_ERROR**2 * change / KEYFRAME_RAD


Known = TypeVar("Known", KnownScale, KnownUp)


class Kept(Generic[Known]):
    def __init__(self) -> None:
        self._known: deque[tuple[int, Known]] = deque(maxlen=MOST_STEPS)
        self.value: Known | None = None

    def note(self, stamp_ns: int, known: Known) -> None:
        """What the window finds while a sensor measures it. A rough value is not worth keeping."""
        if known.variance < KNOWN_SCALE**2:
            self._known.append((stamp_ns, known))

    def keep(self, fault_ns: float = math.inf) -> None:
        """The last that was found well before a fault showed, or else the least suspect."""
        sound = [known for stamp_ns, known in self._known if stamp_ns < fault_ns - _UNNOTICED_NS]
        suspect = (known for stamp_ns, known in self._known if stamp_ns <= fault_ns)
        self.value = sound[-1] if sound else self.value or next(suspect, None)
        self._known.clear()

    def forget(self) -> None:
        self._known.clear()
        self.value = None

    def drift(self, step: Step) -> None:
        if self.value:
            self.loosen(self.value.drift(step))

    def loosen(self, variance: float) -> None:
        if self.value:
            self.value = replace(self.value, variance=self.value.variance + variance)
