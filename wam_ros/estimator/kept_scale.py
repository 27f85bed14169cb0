"""One camera's scale, while no sensor measures it. Its landmarks hand the unit on, ever less surely."""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from wam_ros.estimator.footing import KNOWN_SCALE, SCALE_DRIFT
from wam_ros.estimator.motion_state import ACCELEROMETER, WHEELS
from wam_ros.estimator.trail import MOST_STEPS, Step

SCALE_SENSORS = frozenset({ACCELEROMETER, WHEELS})

_VARIANCE_A_RADIAN = SCALE_DRIFT**2 / 0.1  # of parallax, as keyframes come about a tenth of a radian apart
_UNNOTICED_NS = 1_000_000_000  # for so long a fault may have bent the scale before it failed a test


@dataclass(frozen=True)
class KnownScale:
    units: float  # of the map, in a metre
    log_variance: float
    is_by_gravity: bool  # which is surer of the metre than any wheel


class KeptScale:
    def __init__(self) -> None:
        self._known: deque[tuple[int, KnownScale]] = deque(maxlen=MOST_STEPS)
        self.scale: KnownScale | None = None

    def note(self, stamp_ns: int, scale: KnownScale) -> None:
        """What the window finds while a sensor measures it. A rough scale is not worth keeping."""
        if scale.log_variance < KNOWN_SCALE**2:
            self._known.append((stamp_ns, scale))

    def keep(self, fault_ns: float = math.inf) -> None:
        """The last that was found, or the last well before a fault showed. Without one, what it has stays."""
        sound = [scale for stamp_ns, scale in self._known if stamp_ns < fault_ns - _UNNOTICED_NS]
        self.scale = sound[-1] if sound else self.scale
        self._known.clear()

    def forget(self) -> None:
        self._known.clear()
        self.scale = None

    def drift(self, step: Step) -> None:
        if self.scale and step.motion is not None:
            parallax = float(np.linalg.norm(step.motion[:3, 3])) * step.ends[1].inverse_depth
            self.scale = replace(
                self.scale, log_variance=self.scale.log_variance + _VARIANCE_A_RADIAN * parallax
            )
