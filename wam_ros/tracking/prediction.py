"""Where the IMU and the wheels put each frame.

The window runs in the worker, and is a few frames behind. Its factors carry its newest node on to the frame.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import is_

import numpy as np

from wam_ros.core.events import Notice
from wam_ros.estimator.dissent import dissent
from wam_ros.estimator.footing import Footing
from wam_ros.estimator.forecast import FRAME, Forecast, Rows, camera_twist, carried_node
from wam_ros.estimator.kept import SCALE_SENSORS
from wam_ros.estimator.motion_factors import (
    GROUP_OF,
    Group,
    Readings,
    camera_factor,
    drift_factor,
    step_covariance,
    whitening_of,
)
from wam_ros.estimator.motion_state import (
    ACCELEROMETER,
    LOG_UNITS,
    SENSORS,
    VELOCITY,
    WHEELS,
    Estimate,
    Moment,
    Sighting,
)
from wam_ros.estimator.quadratic import numbers_of, pose_of
from wam_ros.estimator.trust import LEAST_STEPS
from wam_ros.geometry.rigid import from_vector, invert, to_vector
from wam_ros.geometry.similarity import rigid_part
from wam_ros.geometry.statistics import DECISIVE, UNUSUAL, chi2
from wam_ros.mapping.local_map import LocalMap
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.motion_sensors import MotionSensors
from wam_ros.tracking.lead import Lead
from wam_ros.tracking.odometer import Carried
from wam_ros.tracking.tracker import Tracked

_MOST_SIGMA_RAD, _MOST_SIGMA_M = 0.3, 1.0  # beyond these, a carried pose counts as lost
_NODE_NS = 190_000_000  # frames that are nearer share their errors, and would add only cost
_EARLY_NODE_NS = _NODE_NS // 2
_TEST_NS = LEAST_STEPS * _NODE_NS
_RATE_SIGMA = 0.01  # rad/s, of one reading of a gyroscope that vibrates


@dataclass(frozen=True, eq=False)
class Prediction:
    """Of the lead camera, in the map."""

    stamp_ns: int
    forecast: Forecast
    readings: Readings
    sensors: list[str]  # that it rests on
    motion: np.ndarray  # from the anchor
    rows: Rows  # of a camera that measured just that motion, with unit noise

    @property
    def carries(self) -> bool:
        """A gyroscope alone knows no position."""
        return ACCELEROMETER in self.sensors or WHEELS in self.sensors

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.rows.jacobian @ self.forecast.covariance @ self.rows.jacobian.T


class Predictor:
    """Without an IMU or wheels, it passes the camera's poses on as they are."""

    def __init__(self, sensors: MotionSensors, submit: Callable[[Moment], None]) -> None:
        self.sensors, self._submit = sensors, submit
        self.footing = Footing()
        self.notices: list[Notice] = []  # for the caller to take
        self.latest: Prediction | None = None  # of the latest frame, with what the camera said of it
        self._anchor: np.ndarray | None = None  # the pose in the map of the estimate's anchor
        self._predicted: tuple[Footing, Lead, Prediction] | None = None
        self._last_seen: tuple[tuple[object, ...], tuple[Rows, np.ndarray, np.ndarray]] | None = None
        self.node_ns = self.seen_ns = 0  # the last moment, and the last frame that the camera placed
        self._began_ns = 0  # the segment
        self._tested_ns = 0  # by when it will have tested the other sensors, at first or after blindness

    def restart(self, frame: CheckedFrame) -> None:
        self.footing, self.latest, self._anchor = Footing(), None, None
        self.node_ns = self.seen_ns = self._began_ns = frame.stamp_ns
        self._tested_ns = frame.stamp_ns + 2 * _TEST_NS

    def note_blindness(self, frame: CheckedFrame) -> None:
        """Once that has lasted as long as a test of the other sensors, their last one says nothing."""
        if self.unseen_s(frame) * 1e9 > _TEST_NS:
            self._tested_ns = frame.stamp_ns + 2 * _TEST_NS

    def unseen_s(self, frame: CheckedFrame) -> float:
        """The time since any camera last placed a frame."""
        return (frame.stamp_ns - self.seen_ns) / 1e9

    def take_footing(self, footing: Footing, local_map: LocalMap) -> None:
        """An anchor that stays keeps its pose, since a carried camera may leave its keyframe's local map."""
        old, new = self.footing.estimate, footing.estimate
        self.footing, self._anchor = (
            footing,
            self._anchor if old and new and old.anchor is new.anchor else None,
        )
        self.notices += footing.notices
        self.take_map(local_map, np.eye(4))

    def take_map(self, local_map: LocalMap, correction: np.ndarray) -> None:
        anchor = self.footing.estimate and self.footing.estimate.anchor
        if anchor and anchor.keyframe in local_map.keyframes:
            self._anchor = rigid_part(local_map.similarity(anchor.keyframe) @ anchor.keyframe_from_camera)
        elif self._anchor is not None:
            self._anchor = rigid_part(correction @ self._anchor)

    def carried(self, stamp_ns: int, lead: Lead) -> Carried | None:
        """Where the IMU and the wheels put the first camera in the map, if they know. A pose too vague to
        steer by is still the best guess, while the way that wheels measured is far longer than its error."""
        prediction = self.predict(stamp_ns, lead)
        if prediction is None or self._anchor is None or not prediction.carries:
            return None
        covariance = prediction.covariance + prediction.forecast.estimate.anchor.covariance
        # The wheels' dissent does not count for the turn: a skid is far likelier than a bad gyroscope.
        has_lost_heading = _exceeds(covariance[:3, :3], _MOST_SIGMA_RAD)
        covariance += dissent(self.sensors, prediction.forecast, stamp_ns, prediction.motion, lead.mount)
        is_vague = _exceeds(covariance[3:, 3:], _MOST_SIGMA_M * self.footing.units)
        way = math.hypot(*prediction.motion[:3, 3]) * (WHEELS in prediction.sensors)
        if has_lost_heading or (is_vague and _exceeds(covariance[3:, 3:], way / DECISIVE)):
            return None
        return Carried(
            lead.first_pose(self._anchor @ prediction.motion),
            lead.first_covariance(covariance),
            self.seen_ns < self._tested_ns,
            SCALE_SENSORS.intersection(prediction.sensors),
            is_vague,
        )

    def fuse(self, frame: CheckedFrame, pose: np.ndarray, sighting: Sighting, lead: Lead) -> np.ndarray:
        """Takes in the pose that the lead camera gave, and gives the best one."""
        self.seen_ns, self.latest = frame.stamp_ns, None
        prediction = self.predict(frame.stamp_ns, lead)
        if prediction is None or self._anchor is None or not prediction.sensors:
            return pose
        rows, error, weight = self._seen(prediction, pose, sighting)
        forecast, misfit = prediction.forecast.given(rows)
        if misfit > chi2(6, DECISIVE):
            return pose
        self.latest = replace(prediction, forecast=forecast)
        return pose @ from_vector(sighting.covariance @ weight @ error)

    def coast(self, frame: CheckedFrame, lead: Lead) -> None:
        """For a frame that the other sensors carry."""
        self.latest = self.predict(frame.stamp_ns, lead)
        self.note(frame, None)

    def note(self, frame: CheckedFrame, sighting: Sighting | None) -> None:
        """For a frame that does not become a keyframe. The window gets a few of them a second.

        Poses wait for a segment's first steps, so those are shorter where depths measure them well. Wheels
        need the longer ones, or the window may calibrate away a fault that their examination would show.
        """
        is_early = frame.stamp_ns - self._began_ns < (LEAST_STEPS + 1) * _EARLY_NODE_NS
        may_hurry = frame.metric and not (frame.repeats or self.sensors.has_wheels)
        period_ns = _EARLY_NODE_NS if is_early and may_hurry else _NODE_NS
        if self.sensors and frame.calibrated and not 0 <= frame.stamp_ns - self.node_ns < period_ns:
            self.node_ns = frame.stamp_ns
            self._submit(Moment(frame.stamp_ns, frame.metric, sighting))

    def note_keyframe(self, frame: CheckedFrame) -> None:
        self.node_ns = frame.stamp_ns

    def inertial(self, stamp_ns: int) -> Forecast | None:
        """Of the latest frame, if it has that stamp and the whole IMU took part."""
        latest = self.latest
        return (
            latest.forecast
            if latest and latest.stamp_ns == stamp_ns and ACCELEROMETER in latest.sensors
            else None
        )

    def twist(self, stamp_ns: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The first camera's at that frame, in rad/s and m/s, with its covariance."""
        if not ((forecast := self.inertial(stamp_ns)) and self.latest and self.latest.readings.imu):
            return None
        node, own = forecast.frame, slice(FRAME + VELOCITY.start, FRAME + VELOCITY.stop)
        turn, covariance = pose_of(node)[:3, :3], np.eye(6) * _RATE_SIGMA**2
        covariance[3:, 3:] = turn.T @ forecast.covariance[own, own] @ turn
        return camera_twist(node, self.latest.readings.imu, forecast.estimate.values[2]), covariance

    def predict(self, stamp_ns: int, lead: Lead) -> Prediction | None:
        estimate, kept = self.footing.estimate, self._predicted
        if estimate is None or stamp_ns <= estimate.stamp_ns:
            return None
        if kept and kept[0] is self.footing and kept[1].name == lead.name and kept[2].stamp_ns == stamp_ns:
            return kept[2]
        prediction = self._predicted_by(estimate.sensors, estimate, stamp_ns, lead)
        self._predicted = self.footing, lead, prediction
        return prediction

    def agrees(self, frame: CheckedFrame, tracked: Tracked, lead: Lead) -> bool:
        return self.misfit(frame, tracked, lead) < chi2(6, DECISIVE)

    def misfit(self, frame: CheckedFrame, tracked: Tracked, lead: Lead) -> float:
        """The χ² of the camera's pose against the other sensors'."""
        prediction = self.predict(frame.stamp_ns, lead)
        return 0.0 if prediction is None or self._anchor is None else self._misfit(prediction, tracked, lead)

    def feels_jolts(self, stamp_ns: int, lead: Lead) -> bool:
        """Only an accelerometer tells a freeze from a collision, after which wheels may spin on."""
        prediction = self.predict(stamp_ns, lead)
        return prediction is not None and ACCELEROMETER in prediction.sensors

    def have_wheels_jolted(self, stamp_ns: int) -> bool:
        """Since shortly before the camera last placed a frame, and more sharply than a robot moves."""
        return self.sensors.wheels.jolt(self.seen_ns, stamp_ns) > UNUSUAL

    def majority(self, frame: CheckedFrame, tracked: Tracked, lead: Lead) -> bool | None:
        """Whether two of the camera, the IMU and the wheels are for its pose. None if no two agree."""
        if (together := self.predict(frame.stamp_ns, lead)) is None or self._anchor is None:
            return None
        estimate = together.forecast.estimate
        if not {ACCELEROMETER, WHEELS} <= estimate.sensors:
            return None
        for asked in estimate.sensors - {WHEELS}, frozenset([WHEELS]):
            alone = self._predicted_by(asked, estimate, frame.stamp_ns, lead)
            if alone.carries and self._misfit(alone, tracked, lead) < chi2(6, DECISIVE):
                return True
        return False if {ACCELEROMETER, WHEELS}.issubset(together.sensors) else None

    def _predicted_by(
        self, asked: frozenset[str], estimate: Estimate, stamp_ns: int, lead: Lead
    ) -> Prediction:
        readings = Readings.between(self.sensors, (estimate.stamp_ns, stamp_ns), estimate.values[2])
        forecast = Forecast.unmeasured(
            estimate, carried_node(estimate, readings, self.sensors.mounts.base_from_camera)
        )
        rows, sensors = forecast.rows([drift_factor(0.0), *readings.factors]), list[str]()
        forecast = forecast.given(rows[Group.DRIFT])[0]
        for sensor in (own for own in SENSORS if own in asked and GROUP_OF[own] in rows):
            after, misfit = forecast.given(rows[GROUP_OF[sensor]])
            if misfit < chi2(6, DECISIVE) and not (sensor == ACCELEROMETER and after.is_wild(stamp_ns)):
                forecast, sensors = after, [*sensors, sensor]
        anchor, mounts = forecast.anchor, (estimate.anchor.first_from_camera, lead.mount)
        motion = invert(pose_of(anchor) @ mounts[0]) @ pose_of(forecast.frame) @ mounts[1]
        motion[:3, 3] *= math.exp(numbers_of(anchor)[LOG_UNITS])
        ends = estimate.anchor, replace(estimate.anchor, first_from_camera=lead.mount)
        rows = forecast.rows([camera_factor(motion, ends, np.eye(6))], from_anchor=True, weighed=False)
        return Prediction(stamp_ns, forecast, readings, sensors, motion, rows[Group.CAMERA])

    def _misfit(self, prediction: Prediction, tracked: Tracked, lead: Lead) -> float:
        _, error, weight = self._seen(prediction, tracked.pose, tracked.sighting(lead.mount))
        return float(error @ weight @ error)

    def _seen(
        self, prediction: Prediction, pose: np.ndarray, sighting: Sighting
    ) -> tuple[Rows, np.ndarray, np.ndarray]:
        """The camera's factor, the way from its pose to the predicted one, and that way's information."""
        assert self._anchor is not None
        asked = prediction, self._anchor, pose, sighting.covariance  # twice, for nearly every frame
        if self._last_seen and all(map(is_, asked, self._last_seen[0])):
            return self._last_seen[1]
        forecast, motion = prediction.forecast, invert(self._anchor) @ pose
        seconds = (prediction.stamp_ns - forecast.estimate.stamp_ns) / 1e9
        noise = step_covariance(motion, (forecast.estimate.anchor, sighting), seconds)
        noise *= forecast.estimate.noise_gains[Group.CAMERA]
        error, whitening = (
            to_vector(invert(motion) @ prediction.motion),
            whitening_of(noise),
        )
        rows = Rows(whitening @ (prediction.rows.errors + error), whitening @ prediction.rows.jacobian)
        self._last_seen = asked, (rows, error, np.linalg.inv(noise + prediction.covariance))
        return self._last_seen[1]


def _exceeds(covariance: np.ndarray, sigma: float) -> bool:
    """Along any direction. The trace rules that out for nearly every frame, in less time."""
    return bool(covariance.trace() > sigma**2 and np.linalg.eigvalsh(covariance)[-1] > sigma**2)
