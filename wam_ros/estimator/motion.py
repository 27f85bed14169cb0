"""Brings an IMU and wheels into the window: a node for each moment, with the trusted sensors' factors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from wam_ros.core.events import Estimated, Revision
from wam_ros.core.motion import ImuNoise
from wam_ros.estimator.calibration_report import MeanEstimate, sensor_calibration, wheel_notices
from wam_ros.estimator.examination import Finding, examine_accelerometer, examine_gyroscope, examine_wheels
from wam_ros.estimator.footing import Footing
from wam_ros.estimator.judging import judge_step
from wam_ros.estimator.kept import SCALE_SENSORS, Kept, KnownScale, KnownUp
from wam_ros.estimator.lift import RIDE, Rise
from wam_ros.estimator.motion_factors import GROUP_OF, Readings
from wam_ros.estimator.motion_state import (
    ACCELEROMETER,
    GYROSCOPE,
    LOG_UNITS,
    MOUNT_TURN,
    NODE_DOF,
    SENSORS,
    TIME_OFFSET,
    TURN_GAIN,
    WHEEL_OFFSET,
    WHEELS,
    Estimate,
    Moment,
    Sighting,
    stated_calibration,
)
from wam_ros.estimator.nodes import NodeChain
from wam_ros.estimator.quadratic import Quadratic, Values, change_between, numbers_of, pose_of, with_pose
from wam_ros.estimator.trail import PoseOf, Step, Trail, path_of
from wam_ros.estimator.trust import LEAST_STEPS, Trust
from wam_ros.geometry.rigid import make_pose
from wam_ros.geometry.similarity import rigid_part, turn_between
from wam_ros.sensors.motion_sensors import MotionSensors

_KEPT_NODES, _NODES_A_SOLVE = 10, 3  # two seconds; a solve costs as much as tracking several frames
_ITERATIONS = 8
# The prior is linear in the calibration and the scale. Beyond these changes, the window is built anew.
_LINEAR_RAD, _LINEAR_S, _LINEAR_LOG_UNITS = math.radians(2), 0.015, 0.2
_ROUGH_UP_SIGMA = math.radians(2)  # of the mean acceleration
_UNKNOWN_SIGMA = 0.3  # radians of tilt, or the logarithm of a scale
_Z = np.array([0.0, 0.0, 1.0])


class MotionEstimator:
    """It belongs to the worker, as the window does."""

    def __init__(self, sensors: MotionSensors, pose_of: PoseOf) -> None:
        self.sensors, self._pose_of, self._imu = sensors, pose_of, sensors.mounts.imu
        self.chain = NodeChain(stated_calibration(self._imu))
        self.trail: Trail | None = None
        self._trust = {sensor: Trust(sensor) for sensor in SENSORS}
        self._learnt = Quadratic.around({})  # of the calibration, before the trail began
        self._linearised = self.chain.calibration, 0.0  # and the log units, when the nodes were built
        self._rough_up: np.ndarray | None = None  # in the map, until the accelerometer is admitted
        self.felt_up: tuple[int, np.ndarray] | None = (
            None  # by the last solve, even if doubted, in a keyframe
        )
        self._keyframe: tuple[int, Step] | None = None  # the last one, and the step to it
        self._found: dict[str, Estimated] = {}  # the calibration, as last estimated
        self._scale, self._up, self._time_offset = Kept[KnownScale](), Kept[KnownUp](), MeanEstimate()
        self._rise: Rise | None = None
        self._keeps_units = True  # whether the next sighting is in the last one's units

    def begin(self, moment: Moment) -> None:
        """A segment. What has been learnt of the calibration stays."""
        if self.chain:
            self._learnt = self.chain.learnt()
        self._stop()
        self.trail, self._keyframe, self._rise = Trail(moment), None, None
        self._scale.forget()
        self._up.forget()
        for trust in self._trust.values():
            trust.since_ns = 0  # the clock may have gone back

    def add(self, moment: Moment, keyframes: Values | None = None, tracked: Sighting | None = None) -> bool:
        """For a keyframe's moment, `keyframes` are the window's. Returns whether it was tied to the last.

        The sensors are judged by its pose as it was `tracked`, like the frames' before it. The matcher's pose
        differs from that by the map's error, which is no motion.
        """
        self._follow_mounts()
        if self.trail is None or not self.sensors:
            return False
        if moment.sighting and not self._keeps_units:
            moment, tracked = replace(moment, sighting=replace(moment.sighting, keeps_units=False)), None
        self._keeps_units = True
        if moment.sighting and not moment.sighting.keeps_units:
            self._scale.forget()
        if moment.stamp_ns <= self.trail.stamp_ns:  # another camera takes over at the last node
            self._keeps_units = False
            return False
        stamps = self.trail.stamp_ns, moment.stamp_ns
        readings = Readings.between(self.sensors, stamps, self.chain.calibration)
        step = Step(
            stamps[0], replace(moment, sighting=tracked or moment.sighting), self.trail.anchor, readings
        )
        step.look(self._pose_of)
        self._note_samples(step)
        self._scale.drift(step)
        self._up.drift(step)
        admitted = [sensor for sensor, trust in self._trust.items() if trust.is_admitted]
        if self.chain:
            forecast = judge_step(
                step, self._estimate(), self._trust.values(), self.sensors.mounts.base_from_camera
            )
            self.chain.add(step, forecast)
        if tracked:
            step.moment = moment
            step.look(self._pose_of)
        self.trail.add(step)
        for sensor in [sensor for sensor in admitted if not self._trust[sensor].is_admitted]:
            self._leave_out(sensor)
        is_held = any(own.believed for own in self.chain.steps[-_KEPT_NODES:])
        if self.chain and not (
            is_held and (step.seen or step.believed) and any(own.is_admitted for own in self._trust.values())
        ):
            self._stop()
        if keyframes is None or not step.moment.sighting:
            return False
        key, last, self._keyframe = (
            step.moment.sighting.keyframe,
            self._keyframe,
            (step.moment.sighting.keyframe, step),
        )
        # Only landmarks hand one camera's unit on.
        if last is None or last[0] not in keyframes or not (step.seen or moment.metric):
            return False
        return self.chain.tie((last[0], key), keyframes, (last[1], step))

    def revise(self, revision: Revision) -> None:
        if self.trail:
            self.trail.revise(revision)

    def solve(self) -> Footing:
        self.felt_up = None
        if self.trail is None or not self.sensors:
            return Footing()
        if is_keyframe := self._keyframe is not None and self._keyframe[1] is self.trail.steps[-1]:
            self.trail.steps[-1].look(self._pose_of)  # the window has moved it
        try:
            if self.chain and (is_keyframe or self.chain.unsolved >= _NODES_A_SOLVE):
                self._solve_chain()
            self._examine()
            for sensor, trust in self._trust.items():
                if trust.is_too_noisy(self.chain.noise_excess[GROUP_OF[sensor]]):
                    trust.dismiss(self.chain.steps[0].start_ns)
                    self._leave_out(sensor)
                    break
        except np.linalg.LinAlgError:  # the sensors are examined anew, and the camera goes on meanwhile
            self._stop()
        if not (scale := self._measured_scale()):
            self._scale.keep()
        elif not self.trail.anchor.metric:
            self._scale.note(self.trail.stamp_ns, scale)
        if up := self._measured_up():
            self._up.note(self.trail.stamp_ns, up)
        else:
            self._up.keep()
        return self._footing(self.trail, up)

    def _leave_out(self, sensor: str) -> None:
        """Wheels lose their latest factors and their gains. An IMU has spoilt the rest too."""
        self._scale.keep(self._trust[sensor].since_ns)
        self._found = {
            name: own for name, own in self._found.items() if ("wheel" in name) != (sensor == WHEELS)
        }
        if sensor == ACCELEROMETER and self.trail:
            self._rise = Rise.found(self.chain, list(self.trail.steps), self._trust[sensor].since_ns)
        if sensor == WHEELS:
            for step in self.chain.steps:
                step.believed -= {WHEELS} if step.start_ns >= self._trust[WHEELS].since_ns else set()
            self.chain.forget_calibration(slice(TURN_GAIN, WHEEL_OFFSET + 1))
            return
        self._stop()
        self._up.keep(self._trust[sensor].since_ns)
        self._learnt, calibration = Quadratic.around({}), self.chain.calibration
        self._restate()
        if sensor == ACCELEROMETER:
            numbers_of(self.chain.calibration)[TIME_OFFSET] = numbers_of(calibration)[TIME_OFFSET]
        else:  # the mount or the clock that they share may have changed
            other = self._trust[ACCELEROMETER]
            other.since_ns = max(other.since_ns, self._trust[GYROSCOPE].since_ns)

    def _solve_chain(self) -> None:
        chain = self.chain
        for step in chain.steps:
            step.read(self.sensors, chain.calibration)
        chain.solve(_ITERATIONS)
        change = change_between(self._linearised[0], chain.calibration)
        oldest = numbers_of(next(iter(chain.nodes.values())))[LOG_UNITS]
        is_far = (
            math.hypot(*change[MOUNT_TURN]) > _LINEAR_RAD
            or abs(change[TIME_OFFSET]) > _LINEAR_S
            or abs(oldest - self._linearised[1]) > _LINEAR_LOG_UNITS
        )
        assert self.trail is not None
        if is_far and len(run := self.trail.latest(lambda step: step.believed)) >= len(chain.steps):
            self._learnt = Quadratic.around({})
            self._build(
                run, pose_of(chain.nodes[chain.newest])[2, :3], self._units(chain.nodes[chain.newest])
            )
        elif len(chain.nodes) > _KEPT_NODES + 1:
            chain.marginalise_nodes(_KEPT_NODES, self._noise)

    def _examine(self) -> None:
        """Each sensor that is not admitted, once its evidence has grown by enough to change the finding."""
        assert self.trail is not None
        for sensor, trust in self._trust.items():
            if trust.is_admitted and sensor == ACCELEROMETER and not trust.is_proven:
                self._prove(trust)
            waits = sensor == ACCELEROMETER and (self._rise or not self._trust[GYROSCOPE].is_admitted)
            if trust.is_admitted or waits:
                continue
            count = len(self.trail.latest(partial(_bears_on, sensor, trust.since_ns)))
            if count < trust.needed or (count > 2 * _KEPT_NODES and self.trail.count < trust.due):
                continue
            if len(run := self._evidence(sensor, trust.since_ns)) < trust.needed:
                continue
            trust.due = self.trail.count + LEAST_STEPS
            finding = self._finding(sensor, run)
            if (
                finding.fault
                and trust.onset_ns is not None
                and len(whole := self._evidence(sensor, trust.onset_ns)) > len(run)
            ):
                named = self._finding(sensor, whole)
                finding = named if named.fault and named.fault.wiring is not None else finding
            if finding.fault:
                trust.convict(finding, self.trail.stamp_ns)
            elif finding.decided:
                self._admit(sensor, finding, run)
            if sensor == ACCELEROMETER:
                # If it was miswired all along, it has levelled the map wrongly, and must put that right.
                amends = finding.decided and trust.has_levelled and not trust.is_proven
                if amends and finding.is_named:
                    self._up.forget()
                up = finding.up if amends or not trust.finding else None
                self._rough_up = None if up is None else self._in_map(up)
                trust.has_levelled |= up is not None
                trust.is_proven |= finding.is_proven
                if finding.up is not None and (sighting := self.trail.anchor.sighting):
                    self.felt_up = sighting.keyframe, _keyframe_from_first(sighting) @ finding.up

    def _prove(self, trust: Trust) -> None:
        """The window's calibration can absorb swapped axes for many seconds, which an examination cannot."""
        assert self.trail is not None
        if (
            self.trail.count < trust.due
            or len(run := self._evidence(trust.sensor, trust.since_ns)) < LEAST_STEPS
        ):
            return
        trust.due, finding = (
            self.trail.count + max(len(run) // 2, LEAST_STEPS),
            self._finding(trust.sensor, run),
        )
        trust.is_proven = finding.is_proven
        if finding.fault and finding.decided and finding.fault.is_miswiring:
            trust.dismiss(run[0].start_ns)
            self._leave_out(trust.sensor)

    def _evidence(self, sensor: str, since_ns: int) -> list[Step]:
        """With the map and the calibration as they are now."""
        assert self.trail is not None
        for step in self.trail.latest(partial(_bears_on, sensor, since_ns)):
            step.look(self._pose_of)
            step.read(self.sensors, self.chain.calibration)
        return self.trail.latest(partial(_bears_on, sensor, since_ns))

    def _finding(self, sensor: str, run: Sequence[Step]) -> Finding:
        mount, base = pose_of(self.chain.calibration), self.sensors.mounts.base_from_camera
        if self._trust[sensor].is_admitted:  # and may have bent the estimate to suit its fault
            mount = pose_of(self.chain.calibration_prior.stated)
        metric, known = run[-1].moment.metric, self._trust[sensor].finding
        units = 1.0 if metric else self.known_units()
        if sensor == GYROSCOPE:
            return examine_gyroscope(run, mount, known)
        if sensor == WHEELS:
            assert base is not None
            return examine_wheels(run, base, units, known)
        # Gravity is the accelerometer's yardstick, so a scale that it shows by itself overrules the wheels'.
        finding = examine_accelerometer(run, mount, base, 1.0 if metric else None, known)
        if metric and finding.fault and self.chain.may_doubt_depth:
            scaled = examine_accelerometer(run, mount, base, None, known)
            if scaled.fault or scaled.up is None:
                return finding
            return scaled if scaled.decided else replace(finding, decided=False, up=None)
        if units and not (finding.fault or finding.decided or metric):
            return examine_accelerometer(run, mount, base, units, known)
        return finding

    def _admit(self, sensor: str, finding: Finding, run: Sequence[Step]) -> None:
        chain, trust, units, is_measured = (
            self.chain,
            self._trust[sensor],
            self.known_units(),
            self._measured_scale(),
        )
        trust.admit()
        for step in run:
            step.believed.add(sensor)
        if sensor == WHEELS and is_measured:
            chain.solve(_ITERATIONS, fresh=True)
            return
        is_other = units and finding.units and abs(math.log(finding.units / units)) > _LINEAR_LOG_UNITS
        is_by_gravity = self._scale.value and self._scale.value.is_by_gravity
        if is_other and sensor == ACCELEROMETER and not is_by_gravity:
            self._scale.forget()
            self._trust[WHEELS].is_admitted, self._trust[WHEELS].since_ns = False, run[0].start_ns
            for step in run:
                step.believed.discard(WHEELS)
        up = (
            finding.up
            if finding.up is not None
            else pose_of(chain.nodes[chain.newest])[2, :3]
            if chain
            else _Z
        )
        if finding.up is not None and not trust.is_proven and (felt := self._in_map(finding.up)) is not None:
            self._up.value = self._up.value and self._up.value.doubted(felt)
        chain.calibration = chain.calibration.copy()
        numbers_of(chain.calibration)[TIME_OFFSET] += finding.delay_s
        units = units if self._scale.value else finding.units or units
        units = finding.units if run[-1].moment.metric else units
        self._build(run, up, units or 1.0)

    def _build(self, run: Sequence[Step], up: np.ndarray, units: float) -> None:
        """The nodes anew, from the camera's path. `up` is in the first camera's axes at its end, and gives
        way to one that has been kept."""
        chain, (poses, mounts), kept = self.chain, path_of(run), self._up.value
        tilt_variance = math.inf
        if kept and kept.variance < _UNKNOWN_SIGMA**2 and (turn := self._map_from_anchor()) is not None:
            up, tilt_variance = kept.direction @ turn, kept.variance
        poses[:, :3, 3] = poses[:, :3, 3] / units - (poses[:, :3, :3] @ mounts[:, :3, 3:])[:, :, 0]
        poses = make_pose(turn_between(poses[-1, :3, :3] @ up, _Z), (0, 0, 0)) @ poses
        times = np.cumsum([0.0, *(step.seconds for step in run)])
        velocities = np.gradient(poses[:, :3, 3], times, axis=0)
        for step in run:
            step.tied = False
        chain.begin(
            run,
            [with_pose(*own, math.log(units)) for own in zip(poses, velocities, strict=True)],
            self._learnt,
            self._scale.value,
            tilt_variance,
        )
        for _ in range(LEAST_STEPS):  # the readings are summed again as the time offset and the bias settle
            for step in run:
                step.read(self.sensors, chain.calibration)
            chain.solve(_ITERATIONS, fresh=True)
            if all(step.readings.suit(chain.calibration) for step in run[:-1]):
                break
        self._linearised = chain.calibration, numbers_of(chain.nodes[chain.newest])[LOG_UNITS]
        if len(chain.nodes) > _KEPT_NODES + 1:
            chain.marginalise_nodes(_KEPT_NODES, self._noise)

    def _stop(self) -> None:
        """No sensor is to blame, and all are examined anew."""
        self.chain.clear()
        self._rough_up = None
        for trust in self._trust.values():
            trust.is_admitted, trust.due = False, 0
        for step in self.trail.steps if self.trail else ():
            step.believed.clear()

    def _follow_mounts(self) -> None:
        before, self._imu = self._imu, self.sensors.mounts.imu
        stated = stated_calibration(self._imu)
        if before is not self._imu and not np.allclose(stated_calibration(before), stated):
            self._stop()
            self._restate()
            self._scale.forget()
            self._up.forget()
            self._learnt, self._trust = Quadratic.around({}), {sensor: Trust(sensor) for sensor in SENSORS}

    def _restate(self) -> None:
        self.chain.restate(stated_calibration(self._imu))
        self._time_offset = MeanEstimate()

    def _note_samples(self, step: Step) -> None:
        streams = {
            GYROSCOPE: min(self.sensors.imu.streams, key=lambda own: own.latest_ns),
            WHEELS: self.sensors.wheels.stream,
        }
        for sensor, is_there in ((GYROSCOPE, self.sensors.has_imu), (WHEELS, self.sensors.has_wheels)):
            if is_there:
                self._trust[sensor].note_samples(
                    streams[sensor], step.moment.stamp_ns, covered=_covers(step, sensor)
                )

    def _footing(self, trail: Trail, measured_up: KnownUp | None) -> Footing:
        chain, trusts, rides = self.chain, self._trust.values(), self._has_ridden(trail)
        notices = [RIDE if own.sensor == ACCELEROMETER and self._rise else own.notice for own in trusts]
        failed = {trust.sensor for trust in trusts if trust.notice}
        admitted = {trust.sensor for trust in trusts if trust.is_admitted}
        is_witness = ACCELEROMETER in admitted and self._trust[ACCELEROMETER].is_proven
        depth_gain = chain.depth_gain.verdict if is_witness and chain.may_doubt_depth else None
        chain.may_doubt_depth &= depth_gain != 1
        up, up_sigma = self._rough_up, math.inf if self._rough_up is None else _ROUGH_UP_SIGMA
        scale = self._measured_scale() or self._scale.value
        if chain:
            self._found = self._found | sensor_calibration(
                chain, admitted, self._time_offset, metric=trail.anchor.metric
            )
        if depth_gain and depth_gain != 1:  # the tracker corrects that, and adds it to what is reported
            self._found = self._found | {
                "depth_gain": Estimated(np.array(1.0), self._found["depth_gain"].sigma / depth_gain)
            }
        if measured_up and ACCELEROMETER in admitted:
            up, up_sigma = measured_up.direction, math.sqrt(measured_up.variance)
        return Footing(
            self._estimate() if chain else None, up, up_sigma,
            scale.units if scale else 1.0, math.sqrt(scale.variance) if scale else math.inf,
            frozenset(SENSORS) - failed - ({ACCELEROMETER} if GYROSCOPE in failed else set()),
            (*filter(None, notices), *wheel_notices(self._found)),
            self._found, depth_gain or 1.0, rides,
        )  # fmt: skip

    def _has_ridden(self, trail: Trail) -> bool:
        """Whether a rise has just ended, which clears the accelerometer."""
        rides = self._rise is not None and self._rise.has_ended(list(trail.steps))
        if rides:
            self._trust[ACCELEROMETER] = Trust(ACCELEROMETER, since_ns=trail.stamp_ns)
        if self._rise and (rides or self._rise.is_overdue(trail.stamp_ns)):
            self._rise = None
        return rides

    def _estimate(self) -> Estimate:
        chain = self.chain
        assert self.trail and self.trail.anchor.sighting
        return Estimate(
            chain.newest.stamp_ns, self.trail.anchor.sighting,
            (chain.nodes[chain.anchor], chain.nodes[chain.newest], chain.calibration), chain.covariance,
            frozenset(name for name, own in self._trust.items() if own.is_believed), chain.noise_gains,
        )  # fmt: skip

    def _in_map(self, direction: np.ndarray) -> np.ndarray | None:
        """For one in the first camera's axes at the anchor."""
        turn = self._map_from_anchor()
        return None if turn is None else turn @ direction

    def _map_from_anchor(self) -> np.ndarray | None:
        """The first camera's rotation. None if its keyframe has been retired."""
        sighting = self.trail.anchor.sighting if self.trail else None
        assert sighting is not None
        if (keyframe := self._pose_of(sighting.keyframe)) is None:
            return None
        return rigid_part(keyframe)[:3, :3] @ _keyframe_from_first(sighting)

    def known_units(self) -> float | None:
        scale = self._measured_scale() or self._scale.value
        return scale.units if scale else None

    def _measured_up(self) -> KnownUp | None:
        chain = self.chain
        if not self._trust[ACCELEROMETER].is_admitted:
            return None
        up = self._in_map(pose_of(chain.nodes[chain.anchor])[2, :3])
        variance = chain.covariance[:3, :3].trace() / 2
        return KnownUp(up, variance) if up is not None and variance < _UNKNOWN_SIGMA**2 else None

    def _measured_scale(self) -> KnownScale | None:
        """Where no sensor measures it, rounding and linearisation would make one up."""
        chain, own = self.chain, NODE_DOF + LOG_UNITS
        sensors = {sensor for step in chain.steps for sensor in step.believed & SCALE_SENSORS}
        if (
            not (sensors or (chain and chain.steps[-1].moment.metric))
            or chain.covariance[own, own] > _UNKNOWN_SIGMA**2
        ):
            return None
        return KnownScale(
            self._units(chain.nodes[chain.newest]), chain.covariance[own, own], ACCELEROMETER in sensors
        )

    @staticmethod
    def _units(node: np.ndarray) -> float:
        return math.exp(numbers_of(node)[LOG_UNITS])

    @property
    def _noise(self) -> ImuNoise:
        return self._imu.noise if self._imu else ImuNoise()


def _keyframe_from_first(sighting: Sighting) -> np.ndarray:
    return rigid_part(sighting.keyframe_from_camera)[:3, :3] @ sighting.first_from_camera[:3, :3].T


def _bears_on(sensor: str, since_ns: int, step: Step) -> bool:
    return step.start_ns >= since_ns and _covers(step, sensor)


def _covers(step: Step, sensor: str) -> bool:
    return (step.readings.wheels if sensor == WHEELS else step.readings.imu) is not None
