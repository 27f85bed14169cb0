"""Which way is up in the map, and how long its unit is: as the window measures them, or as they were kept."""

import math
from dataclasses import replace

import numpy as np

from wam_ros.estimator.footing import KNOWN_SCALE
from wam_ros.estimator.kept import SCALE_SENSORS, Kept, KnownScale, KnownUp
from wam_ros.estimator.motion_state import ACCELEROMETER, LOG_UNITS, MOUNT_TURN, NODE_DOF, VELOCITY, WHEELS
from wam_ros.estimator.nodes import NodeChain
from wam_ros.estimator.quadratic import numbers_of, pose_of
from wam_ros.estimator.trail import Step, Trail
from wam_ros.estimator.upright import Upright
from wam_ros.geometry.assumptions import ACCELERATION

_ROUGH_UP_SIGMA = math.radians(2)  # of the mean acceleration
_ROLLING_M_S = 0.02  # slower wheels count as standing
_LONGEST_SLIP_S = 3.0  # for which wheels may spin as the robot sets off
_STEADY_NS = 3 * 10**9  # for which a robot may speed up evenly
_UNKNOWN_SIGMA = 0.3  # radians of tilt, or the logarithm of a scale


class Bearings:
    """Of one segment. A direction that is `felt` is in the first camera's axes at the trail's anchor."""

    def __init__(self, chain: NodeChain, trail: Trail) -> None:
        self._chain, self._trail = chain, trail
        self.kept_scale, self.kept_up = Kept[KnownScale](), Kept[KnownUp]()
        self._rough_up: np.ndarray | None = None  # in the map, until the accelerometer is admitted
        self._measured_up: KnownUp | None = None
        self._unit_ns = 0  # when one camera's present unit began
        self._unit_variance = 0.0  # by which poor depths have loosened it since
        self._rolled_s = 0.0

    @property
    def scale(self) -> KnownScale | None:
        return self.measured_scale or self.kept_scale.value

    @property
    def units(self) -> float | None:
        return scale.units if (scale := self.scale) else None

    @property
    def sure_units(self) -> float | None:
        """That a sensor can be examined by."""
        return scale.units if (scale := self.scale) and not scale.is_doubted else None

    @property
    def scale_since_ns(self) -> float:
        """The first stamp that the scale surely holds for."""
        return self._unit_ns if self.sure_units else math.inf

    @property
    def up(self) -> tuple[np.ndarray | None, float]:
        """In the map, with its sigma."""
        if self._measured_up:
            return self._measured_up.direction, math.sqrt(self._measured_up.variance + self._chain.tilt_doubt)
        if self._rough_up is None:
            return None, math.inf
        # It was felt through the IMU's mount, which the gyroscope may already have put in doubt.
        of_mount = self._chain.calibration_covariance[MOUNT_TURN, MOUNT_TURN].trace() / 3
        return self._rough_up, math.sqrt(_ROUGH_UP_SIGMA**2 + of_mount * bool(self._chain))

    @property
    def measured_scale(self) -> KnownScale | None:
        """Where no sensor measures it, rounding and linearisation would make one up."""
        chain, own = self._chain, NODE_DOF + LOG_UNITS
        sensors = {sensor for step in chain.steps for sensor in step.believed & SCALE_SENSORS}
        is_doubtful = WHEELS not in sensors and self._may_be_other_root
        is_measured = (sensors and not is_doubtful) or (chain and chain.steps[-1].moment.metric)
        if not is_measured or chain.covariance[own, own] > _UNKNOWN_SIGMA**2:
            return None
        doubt = chain.wheel_doubt if WHEELS in sensors else 0.0
        is_by_gravity = ACCELEROMETER in sensors and doubt < KNOWN_SCALE**2
        return KnownScale(chain.units, chain.covariance[own, own], is_by_gravity, doubt)

    @property
    def _may_be_other_root(self) -> bool:
        """Gravity's strength allows a steady acceleration a second scale, under which it is far larger
        (Martinelli 2014). The window may have found that one."""
        if not (chain := self._chain) or chain.newest.stamp_ns - chain.began_ns > _STEADY_NS:
            return False
        oldest = next(iter(chain.nodes))
        gained = numbers_of(chain.nodes[chain.newest] - chain.nodes[oldest])[VELOCITY]
        return math.hypot(*gained) > ACCELERATION / 2 * (chain.newest.stamp_ns - oldest.stamp_ns) / 1e9

    def loosen_unit(self, variance: float) -> None:
        """At the trail's end."""
        self.kept_scale.loosen(variance)
        if variance > _UNKNOWN_SIGMA**2:
            self.kept_scale.forget()
        self._unit_variance += variance
        if self._unit_variance > KNOWN_SCALE**2:
            self._begin_unit()

    def doubt_unit(self) -> None:
        """The camera may have lost it by now."""
        self._doubt_scale()
        self._begin_unit()

    def drift(self, step: Step) -> None:
        self.kept_scale.drift(step)
        self.kept_up.drift(step)
        self._rolled_s += step.seconds * (_rolled_m(step) > _ROLLING_M_S * step.seconds)

    def lose_wheels(self, since_ns: int) -> None:
        """Wheels that fall behind the camera soon after they set off may have been spinning until then."""
        kept, steps = self.kept_scale.value, self._trail.latest(lambda step: step.start_ns >= since_ns)
        if kept and not kept.is_by_gravity and self._rolled_s < _LONGEST_SLIP_S:
            seen = sum(step.parallax_rad / step.ends[1].inverse_depth for step in steps)
            if kept.units * sum(map(_rolled_m, steps)) < seen:
                self._doubt_scale()

    def take_solution(self, *, feels_gravity: bool) -> None:
        """Notes what the window measures, and keeps what it has ceased to measure."""
        chain, trail, self._measured_up = self._chain, self._trail, None
        if not (scale := self.measured_scale):
            self.kept_scale.keep()
        elif not trail.anchor.metric:
            self.kept_scale.note(trail.stamp_ns, scale)
        if feels_gravity and (turn := trail.anchor_turn()) is not None:
            up = KnownUp(
                turn @ pose_of(chain.nodes[chain.anchor])[2, :3], chain.covariance[:3, :3].trace() / 2
            )
            self._measured_up = up if up.variance < _UNKNOWN_SIGMA**2 else None
        if self._measured_up:
            self.kept_up.note(trail.stamp_ns, self._measured_up)
        else:
            self.kept_up.keep()

    def take_rough_up(self, felt: np.ndarray | None) -> None:
        turn = self._trail.anchor_turn()
        self._rough_up = None if felt is None or turn is None else turn @ felt

    def reconsider_up(self, felt: np.ndarray, upright: Upright) -> None:
        """An accelerometer that motion has never proved has been knocked, or was wrong before."""
        kept, turn = self.kept_up.value, self._trail.anchor_turn()
        if kept and turn is not None and upright.prefers(felt, kept.direction @ turn):
            self.kept_up.value = kept.doubted(turn @ felt)

    def first_up(self, felt: np.ndarray) -> tuple[np.ndarray, float]:
        """For new nodes, with the variance of its tilt. One that has been kept overrules it."""
        kept, turn = self.kept_up.value, self._trail.anchor_turn()
        if kept and kept.variance < _UNKNOWN_SIGMA**2 and turn is not None:
            return kept.direction @ turn, kept.variance
        return felt, math.inf

    def _doubt_scale(self) -> None:
        if kept := self.kept_scale.value:
            self.kept_scale.value = replace(kept, is_doubted=True)

    def _begin_unit(self) -> None:
        self._unit_ns, self._unit_variance = 0 if self._trail.anchor.metric else self._trail.stamp_ns, 0.0


def _rolled_m(step: Step) -> float:
    return math.hypot(*wheels.first_from_second[:3, 3]) if (wheels := step.readings.wheels) else 0.0
