"""Decides when a sensor is examined, on which of the trail's steps, and under which scale and mount."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from wam_ros.estimator.bearings import Bearings
from wam_ros.estimator.examination import Finding, examine_accelerometer, examine_gyroscope, examine_wheels
from wam_ros.estimator.motion_state import GYROSCOPE, WHEELS
from wam_ros.estimator.nodes import NodeChain
from wam_ros.estimator.quadratic import pose_of
from wam_ros.estimator.trail import Step, Trail
from wam_ros.estimator.trust import LEAST_STEPS, Trust
from wam_ros.sensors.motion_sensors import MotionSensors

_LONG_RUN = 20  # steps, beyond which one more is not worth the cost of an examination


class Examiner:
    def __init__(self, sensors: MotionSensors, chain: NodeChain, trail: Trail, bearings: Bearings) -> None:
        self._sensors, self._chain, self._trail, self._bearings = sensors, chain, trail, bearings

    def examine(self, trust: Trust) -> tuple[Finding, list[Step]] | None:
        """One that is not admitted, once its evidence has grown by enough to change the finding."""
        trail = self._trail
        count = len(trail.latest(_bears_on(trust.sensor, trust.since_ns)))
        if count < trust.needed or (count > _LONG_RUN and trail.count < trust.due):
            return None
        if len(run := self._evidence(trust.sensor, trust.since_ns)) < trust.needed:
            return None
        trust.due, finding = trail.count + LEAST_STEPS, self._finding(trust, run)
        if (
            finding.fault
            and trust.onset_ns is not None
            and len(whole := self._evidence(trust.sensor, trust.onset_ns)) > len(run)
        ):
            named = self._finding(trust, whole)
            finding = named if named.fault and named.fault.wiring is not None else finding
        return finding, run

    def miswired_since(self, trust: Trust) -> int | None:
        """For one that is admitted. The window's calibration can absorb swapped axes for many seconds, which
        an examination cannot."""
        if self._trail.count < trust.due:
            return None
        if len(run := self._evidence(trust.sensor, trust.since_ns)) < LEAST_STEPS:
            return None
        trust.due, finding = self._trail.count + max(len(run) // 2, LEAST_STEPS), self._finding(trust, run)
        trust.is_proven = finding.is_proven
        return run[0].start_ns if finding.fault and finding.decided and finding.fault.is_miswiring else None

    def _evidence(self, sensor: str, since_ns: int) -> list[Step]:
        """With the map and the calibration as they are now."""
        for step in self._trail.latest(_bears_on(sensor, since_ns)):
            step.look(self._trail.pose_of)
            step.read(self._sensors, self._chain.calibration)
        return self._trail.latest(_bears_on(sensor, since_ns))

    def _finding(self, trust: Trust, run: Sequence[Step]) -> Finding:
        chain, base = self._chain, self._sensors.mounts.base_from_camera
        # One that is admitted may have bent the estimate to suit its fault.
        mount = pose_of(chain.calibration_prior.stated if trust.is_admitted else chain.calibration)
        metric, known = run[-1].moment.metric, trust.finding
        units = 1.0 if metric else self._bearings.sure_units
        if trust.sensor == GYROSCOPE:
            return examine_gyroscope(run, mount, known)
        if trust.sensor == WHEELS:
            assert base is not None
            return examine_wheels(run, base, units, known)
        # Gravity is the accelerometer's yardstick, so a scale that it shows by itself overrules the wheels'.
        finding = examine_accelerometer(run, mount, base, 1.0 if metric else None, known)
        if metric and finding.fault and chain.may_doubt_depth:
            scaled = examine_accelerometer(run, mount, base, None, known)
            if scaled.fault or scaled.up is None:
                return finding
            return scaled if scaled.decided else replace(finding, decided=False, up=None)
        if units and not (finding.fault or finding.decided or metric):
            return examine_accelerometer(run, mount, base, units, known)
        return finding


def _bears_on(sensor: str, since_ns: int) -> Callable[[Step], bool]:
    return lambda step: step.start_ns >= since_ns and step.covers(sensor)
