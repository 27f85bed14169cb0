"""Brings an IMU and wheels into the window: a node for each moment, with the trusted sensors' factors."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wam_ros.core.events import Revision
from wam_ros.core.motion import ImuNoise
from wam_ros.estimator.bearings import Bearings
from wam_ros.estimator.calibration_report import CalibrationReport
from wam_ros.estimator.examination import Finding
from wam_ros.estimator.examiner import Examiner
from wam_ros.estimator.footing import Footing
from wam_ros.estimator.judging import judge_step
from wam_ros.estimator.lift import RIDE, Rise
from wam_ros.estimator.motion_factors import GROUP_OF, Readings
from wam_ros.estimator.motion_state import (
    ACCELEROMETER,
    GYROSCOPE,
    LOG_UNITS,
    MOUNT_TURN,
    SENSORS,
    TIME_OFFSET,
    TURN_GAIN,
    WHEEL_OFFSET,
    WHEELS,
    Estimate,
    Moment,
    Sighting,
    stated_calibration,
    usable,
)
from wam_ros.estimator.nodes import NodeChain
from wam_ros.estimator.quadratic import Quadratic, Values, change_between, numbers_of, with_pose
from wam_ros.estimator.trail import MOST_STEPS, PoseOf, Step, Trail, path_of
from wam_ros.estimator.trust import LEAST_STEPS, OUTVOTED, Trust
from wam_ros.estimator.upright import Upright
from wam_ros.geometry.rigid import make_pose
from wam_ros.geometry.similarity import turn_between
from wam_ros.sensors.motion_sensors import MotionSensors

_KEPT_NODES, _NODES_A_SOLVE = 10, 3  # two seconds; a solve costs as much as tracking several frames
_ITERATIONS = 8
# The prior is linear in the calibration and the scale. Beyond these changes, the window is built anew.
_LINEAR_RAD, _LINEAR_S, _LINEAR_LOG_UNITS = math.radians(2), 0.015, 0.2
_Z = np.array([0.0, 0.0, 1.0])


class MotionEstimator:
    """It belongs to the worker, as the window does."""

    def __init__(self, sensors: MotionSensors, pose_of: PoseOf) -> None:
        self.sensors, self._imu = sensors, sensors.mounts.imu
        self.chain = NodeChain(stated_calibration(self._imu))
        self.trail = Trail(Moment(0, False, None), pose_of)  # without a sighting until a segment begins
        self._bearings = Bearings(self.chain, self.trail)
        self._trust = {sensor: Trust(sensor) for sensor in SENSORS}
        self._learnt = Quadratic.around({})  # of the calibration, before the trail began
        self._linearised = self.chain.calibration, 0.0  # and the log units, about which the prior is linear
        self._linearised_at = 0  # the trail's count of steps then
        # By the last solve, even if it is doubted, in a keyframe.
        self.felt_up: tuple[int, np.ndarray] | None = None
        self._keyframe: tuple[int, Step] | None = None  # the last one, and the step to it
        self._report = CalibrationReport()
        self._rise: Rise | None = None
        self._is_bent = False  # whether the nodes still rest on wheels that have been left out
        self._borne_out = frozenset[str]()  # at the last step that the camera measured
        self._unit_variance = 0.0  # for the next step, from a keyframe that had no step of its own

    def begin(self, moment: Moment) -> None:
        """A segment. What has been learnt of the calibration stays."""
        if self.chain:
            self._learnt = self.chain.learnt()
        self._stop()
        self.trail, self._keyframe, self._rise = Trail(moment, self.trail.pose_of), None, None
        self._bearings, self._unit_variance = Bearings(self.chain, self.trail), 0.0
        for trust in self._trust.values():
            trust.since_ns, trust.failed_ns = 0, None  # the clock may have gone back

    def add(self, moment: Moment, keyframes: Values | None = None, tracked: Sighting | None = None) -> bool:
        """For a keyframe's moment, `keyframes` are the window's. Returns whether it was tied to the last.

        The sensors are judged by its pose as it was `tracked`, like the frames' before it. The matcher's pose
        differs from that by the map's error, which is no motion.
        """
        self._follow_mounts()
        if not self.trail.anchor.sighting or not self.sensors:
            return False
        if moment.stamp_ns <= self.trail.stamp_ns:  # another camera takes over at the last node
            return False
        stamps = self.trail.stamp_ns, moment.stamp_ns
        readings = Readings.between(self.sensors, stamps, self.chain.calibration)
        step = Step(
            stamps[0], replace(moment, sighting=tracked or moment.sighting), self.trail.anchor, readings
        )
        step.unit_variance, self._unit_variance = self._unit_variance, 0.0
        step.look(self.trail.pose_of)
        self._note_samples(step)
        admitted = [sensor for sensor, trust in self._trust.items() if trust.is_admitted]
        if self.chain:
            forecast = judge_step(
                step, self._estimate(), self._trust.values(), self.sensors.mounts.base_from_camera
            )
            self.chain.add(step, forecast)
        if tracked:
            step.moment = moment
            step.look(self.trail.pose_of)
        self.trail.add(step)
        self._borne_out = frozenset(step.believed) if step.is_seen else self._borne_out
        self._bearings.drift(step)
        for sensor in [sensor for sensor in admitted if not self._trust[sensor].is_admitted]:
            self._leave_out(sensor)
        is_held = any(own.believed for own in self.chain.steps[-_KEPT_NODES:])
        if self.chain and not (
            is_held and (step.seen or step.believed) and any(own.is_admitted for own in self._trust.values())
        ):
            self._stop()
        if keyframes is None or not step.moment.sighting:
            return False
        key, last = step.moment.sighting.keyframe, self._keyframe
        self._keyframe = key, step
        # Only landmarks hand one camera's unit on.
        if last is None or last[0] not in keyframes or not (step.seen or moment.metric):
            return False
        return self.chain.tie((last[0], key), keyframes, (last[1], step))

    def loosen_unit(self, key: int, variance: float) -> None:
        """By the newest keyframe's, once the window has solved for its depths."""
        self._bearings.loosen_unit(variance)
        if self._keyframe and self._keyframe[0] == key:
            self._keyframe[1].unit_variance += variance
        else:
            self._unit_variance += variance

    def revise(self, revision: Revision) -> None:
        self.trail.revise(revision)

    def solve(self) -> Footing:
        self.felt_up = None
        if not self.trail.anchor.sighting or not self.sensors:
            return Footing()
        if is_keyframe := self._keyframe is not None and self._keyframe[1] is self.trail.steps[-1]:
            self.trail.steps[-1].look(self.trail.pose_of)  # the window has moved it
        try:
            if self.chain and (is_keyframe or self.chain.unsolved >= _NODES_A_SOLVE):
                self._solve_chain()
            self._examine()
            if (jump := self.chain.jump) and self._trust[jump.sensor].is_admitted:
                self._dismiss(jump.sensor, jump.since_ns)
            for sensor, trust in self._trust.items():
                if trust.is_too_noisy(self.chain.noise_excess[GROUP_OF[sensor]]):
                    self._dismiss(sensor, self.chain.steps[0].start_ns)
                    break
            if self.chain and self._is_bent:
                self._solve_chain()
        except np.linalg.LinAlgError:  # the sensors are examined anew, and the camera goes on meanwhile
            self._stop()
        self._bearings.take_solution(feels_gravity=self._trust[ACCELEROMETER].is_admitted)
        return self._footing()

    def known_units(self) -> float | None:
        return self._bearings.units

    def _dismiss(self, sensor: str, since_ns: int) -> None:
        self._trust[sensor].dismiss(since_ns)
        self._leave_out(sensor)

    def _leave_out(self, sensor: str) -> None:
        """Wheels lose their latest factors and their gains. An IMU has spoilt the rest too."""
        trust = self._trust[sensor]
        failed_ns = trust.failed_ns or 0
        # An accelerometer goes on measuring the scale, which the wheels may have bent all along.
        if sensor != WHEELS or not self._trust[ACCELEROMETER].is_believed:
            self._bearings.kept_scale.keep(failed_ns)
        if is_outvoted := trust.failed_with(self._trust.values()):
            self._bearings.doubt_unit()
        elif sensor == WHEELS:
            self._bearings.lose_wheels(failed_ns)
        self._report.forget(sensor)
        if sensor == ACCELEROMETER:
            self._rise = Rise.found(self.chain, list(self.trail.steps), failed_ns)
        if sensor == WHEELS:
            for step in self.trail.steps:
                step.believed.discard(WHEELS)
            self.chain.forget_calibration(slice(TURN_GAIN, WHEEL_OFFSET + 1))
            if is_outvoted:
                self._stop()
            self._is_bent = True
            return
        self._stop()
        self._bearings.kept_up.keep(failed_ns)
        self._learnt, calibration = Quadratic.around({}), self.chain.calibration
        self._restate()
        if sensor == ACCELEROMETER:
            numbers_of(self.chain.calibration)[TIME_OFFSET] = numbers_of(calibration)[TIME_OFFSET]
        else:  # the mount or the clock that they share may have changed
            other = self._trust[ACCELEROMETER]
            other.since_ns = max(other.since_ns, trust.since_ns)

    def _solve_chain(self) -> None:
        chain, self._is_bent = self.chain, False
        for step in chain.steps:
            step.read(self.sensors, chain.calibration)
        chain.solve(_ITERATIONS)
        if any(step.begins_unit for step in chain.steps):  # the prior has yet to take in the new unit
            self._linearised = self._linearised[0], math.log(chain.units)
        change = change_between(self._linearised[0], chain.calibration)
        oldest = numbers_of(next(iter(chain.nodes.values())))[LOG_UNITS]
        is_far = (
            math.hypot(*change[MOUNT_TURN]) > _LINEAR_RAD
            or abs(change[TIME_OFFSET]) > _LINEAR_S
            or abs(oldest - self._linearised[1]) > _LINEAR_LOG_UNITS
        )
        if is_far and len(run := self.trail.latest(lambda step: step.believed)) >= len(chain.steps):
            self._learnt = Quadratic.around({})
            self._build(run, chain.up, chain.units)
            return
        # A slow drift takes the prior along. Building it anew would lose what the trail no longer holds.
        if not is_far and self.trail.count - self._linearised_at > MOST_STEPS:
            self._linearised, self._linearised_at = (chain.calibration, oldest), self.trail.count
        self._marginalise()

    def _examine(self) -> None:
        examiner = Examiner(self.sensors, self.chain, self.trail, self._bearings)
        for sensor in GYROSCOPE, WHEELS, ACCELEROMETER:  # each needs what those before it have shown
            trust = self._trust[sensor]
            is_unproven = trust.is_admitted and sensor == ACCELEROMETER and not trust.is_proven
            if is_unproven and (since_ns := examiner.miswired_since(trust)) is not None:
                self._dismiss(sensor, since_ns)
            waits = sensor == ACCELEROMETER and (self._rise or not self._trust[GYROSCOPE].is_admitted)
            if trust.is_admitted or waits or not (examined := examiner.examine(trust)):
                continue
            finding, run = examined
            if finding.fault:
                trust.convict(finding, self.trail.stamp_ns)
            elif finding.decided:
                self._admit(sensor, finding, run)
            if sensor == ACCELEROMETER:
                self._level_by(finding)

    def _level_by(self, finding: Finding) -> None:
        """An accelerometer that was miswired all along has levelled the map wrongly, and must mend that."""
        trust = self._trust[ACCELEROMETER]
        amends = finding.decided and trust.has_levelled and not trust.is_proven
        if amends and finding.is_named:
            self._bearings.kept_up.forget()
        up = finding.up if amends or not (trust.finding or finding.fault) else None
        self._bearings.take_rough_up(up)
        trust.has_levelled |= up is not None
        trust.is_proven |= finding.is_proven
        if finding.up is not None and (sighting := self.trail.anchor.sighting):
            self.felt_up = sighting.keyframe, sighting.keyframe_from_first @ finding.up

    def _admit(self, sensor: str, finding: Finding, run: Sequence[Step]) -> None:
        chain, trust, bearings = self.chain, self._trust[sensor], self._bearings
        units, is_measured, kept = bearings.units, bearings.measured_scale, bearings.kept_scale
        if sensor == GYROSCOPE and trust.finding:  # the accelerometer's earlier readings were summed wrongly
            self._trust[ACCELEROMETER].since_ns = max(self._trust[ACCELEROMETER].since_ns, run[0].start_ns)
        trust.admit()
        for step in run:
            step.believed.add(sensor)
        if sensor == WHEELS and is_measured:
            chain.solve(_ITERATIONS, fresh=True)
            return
        is_other = units and finding.units and abs(math.log(finding.units / units)) > _LINEAR_LOG_UNITS
        if finding.units and kept.value and kept.value.is_doubted:
            kept.forget()
        elif is_other and sensor == ACCELEROMETER and not (kept.value and kept.value.is_by_gravity):
            kept.forget()
            self._trust[WHEELS].is_admitted, self._trust[WHEELS].since_ns = False, run[0].start_ns
            for step in run:
                step.believed.discard(WHEELS)
        if (up := finding.up) is None:
            up = chain.up if chain else _Z
        elif not trust.is_proven:
            bearings.reconsider_up(up, Upright.of(self.sensors.mounts.base_from_camera))
        chain.calibration = chain.calibration.copy()
        numbers_of(chain.calibration)[TIME_OFFSET] += finding.delay_s
        units = units if kept.value else finding.units or units
        self._build(run, up, (finding.units if run[-1].moment.metric else units) or 1.0)

    def _build(self, run: Sequence[Step], up: np.ndarray, units: float) -> None:
        """The nodes anew, from the camera's path. `up` is in the first camera's axes at its end."""
        chain, (poses, mounts), (up, tilt_variance) = self.chain, path_of(run), self._bearings.first_up(up)
        poses[:, :3, 3] = poses[:, :3, 3] / units - (poses[:, :3, :3] @ mounts[:, :3, 3:])[:, :, 0]
        poses = make_pose(turn_between(poses[-1, :3, :3] @ up, _Z), (0, 0, 0)) @ poses
        times = np.cumsum([0.0, *(step.seconds for step in run)])
        velocities = np.gradient(poses[:, :3, 3], times, axis=0)
        for step in run:
            step.tied = False
        values = [with_pose(*own, math.log(units)) for own in zip(poses, velocities, strict=True)]
        chain.begin(run, values, self._learnt, self._bearings.kept_scale.value, tilt_variance)
        for _ in range(LEAST_STEPS):  # the readings are summed again as the time offset and the bias settle
            for step in run:
                step.read(self.sensors, chain.calibration)
            chain.solve(_ITERATIONS, fresh=True)
            if all(step.readings.suit(chain.calibration) for step in run[:-1]):
                break
        self._linearised, self._linearised_at = (chain.calibration, math.log(chain.units)), self.trail.count
        self._marginalise()

    def _marginalise(self) -> None:
        self.chain.marginalise_nodes(_KEPT_NODES, self._imu.noise if self._imu else ImuNoise())

    def _stop(self) -> None:
        """No sensor is to blame, and all are examined anew."""
        self.chain.clear()
        self._bearings.take_rough_up(None)
        for trust in self._trust.values():
            trust.is_admitted, trust.due = False, 0
        for step in self.trail.steps:
            step.believed.clear()

    def _follow_mounts(self) -> None:
        before, self._imu = self._imu, self.sensors.mounts.imu
        stated = stated_calibration(self._imu)
        if before is not self._imu and not np.allclose(stated_calibration(before), stated):
            self._stop()
            self._restate()
            self._bearings.kept_scale.forget()
            self._bearings.kept_up.forget()
            self._learnt, self._trust = Quadratic.around({}), {sensor: Trust(sensor) for sensor in SENSORS}

    def _restate(self) -> None:
        self.chain.restate(stated_calibration(self._imu))
        self._report.restart_clock()

    def _note_samples(self, step: Step) -> None:
        streams = {
            GYROSCOPE: min(self.sensors.imu.streams, key=lambda own: own.latest_ns),
            WHEELS: self.sensors.wheels.stream,
        }
        for sensor, is_there in ((GYROSCOPE, self.sensors.has_imu), (WHEELS, self.sensors.has_wheels)):
            if is_there:
                self._trust[sensor].note_samples(
                    streams[sensor], step.moment.stamp_ns, covered=step.covers(sensor)
                )

    def _footing(self) -> Footing:
        chain, trusts, rides = self.chain, self._trust.values(), self._has_ridden()
        notices = [RIDE if own.sensor == ACCELEROMETER and self._rise else own.notice for own in trusts]
        if (wheels := self._trust[WHEELS]).finding and wheels.failed_with(trusts):
            notices.append(OUTVOTED)
        failed = {trust.sensor for trust in trusts if trust.notice}
        admitted = {trust.sensor for trust in trusts if trust.is_admitted}
        is_witness = ACCELEROMETER in admitted and self._trust[ACCELEROMETER].is_proven
        depth_gain = chain.depth_gain.verdict if is_witness and chain.may_doubt_depth else None
        chain.may_doubt_depth &= depth_gain != 1
        scale = self._bearings.scale
        if chain:
            self._report.take(chain, admitted, metric=self.trail.anchor.metric)
        if depth_gain and depth_gain != 1:
            self._report.take_depth_gain(depth_gain)
        return Footing(
            self._estimate() if chain else None, *self._bearings.up,
            scale.units if scale else 1.0, math.sqrt(scale.variance) if scale else math.inf,
            usable(set(SENSORS) - failed),
            (*filter(None, notices), *self._report.notices),
            self._report.found, depth_gain or 1.0, self._bearings.scale_since_ns,
            kept.direction if (kept := self._bearings.kept_up.value) else None,
            scale.wheel_doubt if scale else 0.0, rides,
        )  # fmt: skip

    def _has_ridden(self) -> bool:
        """Whether a rise has just ended, which clears the accelerometer."""
        trail = self.trail
        rides = self._rise is not None and self._rise.has_ended(list(trail.steps))
        if rides:
            self._trust[ACCELEROMETER] = Trust(ACCELEROMETER, since_ns=trail.stamp_ns)
        if self._rise and (rides or self._rise.is_overdue(trail.stamp_ns)):
            self._rise = None
        return rides

    def _estimate(self) -> Estimate:
        chain = self.chain
        assert self.trail.anchor.sighting
        return Estimate(
            chain.newest.stamp_ns, self.trail.anchor.sighting,
            (chain.nodes[chain.anchor], chain.nodes[chain.newest], chain.calibration), chain.covariance,
            usable(name for name, own in self._trust.items() if own.is_believed), chain.noise_gains,
            self.trail.anchor.stamp_ns, self._borne_out,
        )  # fmt: skip
