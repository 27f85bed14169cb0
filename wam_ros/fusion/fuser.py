"""Each frame's pose from the camera, the IMU and the wheels together, and which to believe when they differ.

Landmarks that have stayed in place overrule the other sensors, which may slip or fail. Those overrule new
landmarks, which may lie on something that moves.
"""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from wam_ros.core.events import Notice, Scale
from wam_ros.core.motion import Mounts
from wam_ros.fusion.motion_sensors import MotionSensors, Prediction
from wam_ros.fusion.starter import Starter
from wam_ros.fusion.state import CONTRADICTS_CHI2, LOG_UNITS, POSE, State
from wam_ros.mapping.local_map import LocalMap
from wam_ros.mapping.pair_pose import UNKNOWN_LOG_SCALE_VARIANCE
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.tracking.lead import Lead
from wam_ros.tracking.odometer import Carried, Fix
from wam_ros.tracking.steady import ENOUGH_STEADY
from wam_ros.tracking.tracker import Tracked, Tracker

_MOST_SIGMA_RAD, _MOST_SIGMA_M = 0.3, 1.0  # beyond these, a carried pose counts as lost
LONGEST_DOUBT_S = 10.0  # a view that contradicts the other sensors for longer is no passer-by
_VIDEO_STEP_S = 0.3  # a first contradiction after a shorter step than this is a jump of the map
_RECENT_FRAMES, _MOST_OVERRULED = 30, 10  # an IMU that is overruled more often is examined again
_SLIPS_TO_TELL = 3  # a single step is as likely a late stamp
_NEW_VIEW_RAD = math.radians(5)  # after this much turn or parallax, the map's errors are new ones
_UNSEEN_PARALLAX_RAD = 0.005  # what a camera that seems only to turn may have travelled
_SCALE_DRIFT = 0.003  # of one camera's map, at each keyframe
_LONGEST_STEP_NS = 10_000_000_000  # between two frames. After a longer one, the state says nothing.
_LONGEST_LINK_NS = 3_000_000_000  # over a longer time, the sensors add nothing to two keyframes' landmarks


class Fuser:
    """Without an IMU or wheels, it passes the camera's poses on as they are."""

    def __init__(self, *, planar: bool = False) -> None:
        self.sensors = MotionSensors(planar=planar)
        self.starter = Starter(self.sensors)
        self.state: State | None = None  # at the latest frame
        self.stamp_ns = 0  # of that frame
        self.latest: Prediction | None = None  # what led to that state
        self.notices: list[Notice] = []  # for the caller to take
        self._predicted: tuple[State, int, Prediction] | None = None
        self._at_keyframe: tuple[int, int, State] | None = None
        self._overruled: deque[bool] = deque(maxlen=_RECENT_FRAMES)
        self._slips = 0  # frames running
        self._believed_ns = 0  # the last frame whose pose the camera gave

    @property
    def is_wanted(self) -> bool:
        return self.sensors.has_imu or self.sensors.has_wheels

    def mount(self, mounts: Mounts) -> None:
        before, self.sensors.mounts = self.sensors.mounts.imu, mounts
        if before and not (mounts.imu and np.allclose(before.imu_from_camera, mounts.imu.imu_from_camera)):
            self.starter.fault = None
            self.restart()

    def restart(self) -> None:
        self.state = self.latest = self._at_keyframe = None
        self.starter.restart()
        self._overruled.clear()

    def track(self, tracker: Tracker, frame: CheckedFrame, lead: Lead) -> Tracked | None:
        """As the tracker's own, but it looks where the sensors say, and disbelieves what they contradict."""
        if (carried := self.carried(frame)) is None:
            return tracker.track(frame)
        carried = lead.carried(carried)
        tracked = tracker.track(frame, carried.pose)
        if tracked is None and tracker.unseen_s(frame) < _VIDEO_STEP_S:  # the sensors may have just failed
            tracked = tracker.track(frame)
        if tracked is None or self._agrees(frame, tracked, lead):
            return tracked
        still = tracker.track(frame, carried.pose, carried.covariance)
        if still and self._agrees(frame, still, lead):
            return still
        steady = np.isin(tracked.inliers.landmark, tracker.steady.ids).sum() >= ENOUGH_STEADY
        return tracked if steady or frame.stamp_ns - self._believed_ns > LONGEST_DOUBT_S * 1e9 else None

    def carried(self, frame: CheckedFrame) -> Carried | None:
        """Where the IMU and the wheels put the frame in the map, if they know."""
        prediction = self._predict(frame)
        if prediction is None or not prediction.is_measured or not _is_sure(prediction.state):
            return None
        if len(self._overruled) > 1 and self._overruled[-1] and self._overruled[-2]:
            return None
        return Carried(prediction.state.pose, prediction.state.covariance[POSE, POSE])

    def fuse(self, frame: CheckedFrame, fix: Fix, local_map: LocalMap) -> Fix:
        """Takes in the pose that the camera gave, and gives the best one."""
        if not self.is_wanted or not frame.calibrated:
            return fix
        if fix.scale == Scale.ROTATION_ONLY:
            unseen = np.diag(np.repeat([0.0, _UNSEEN_PARALLAX_RAD / local_map.typical_inverse_depth], 3) ** 2)
            fix = replace(fix, own_covariance=fix.own_covariance + unseen)
        prediction, self._believed_ns = self._predict(frame), frame.stamp_ns
        if prediction is not None:
            fix = self._update(frame, prediction, fix, local_map)
        if not (self.state and (self.starter.with_imu or not self.sensors.has_imu)):
            self.starter.trail.add(frame.stamp_ns, fix, local_map)
            started = self.starter.attempt(
                frame.stamp_ns, metric=frame.metric, have_wheels=self.state is not None
            )
            self.state, self.stamp_ns = started or self.state, frame.stamp_ns
            self.notices += [self.starter.fault] if self.starter.fault else []
        return fix

    def pass_over(self, frame: CheckedFrame, *, anchor: bool = False) -> None:
        """For a frame whose pose the camera did not give. With `anchor`, the map goes on from there."""
        if prediction := self._predict(frame):
            self.state, self.stamp_ns, self.latest = prediction.state, frame.stamp_ns, prediction
            if anchor:
                self.state = self.state.anchored()
            elif not _is_sure(prediction.state):
                self.restart()

    def take_map(self, local_map: LocalMap, correction: np.ndarray) -> None:
        self.state = self.state and self.state.moved(correction)
        self.starter.trail.take_map(local_map, correction)

    def since_keyframe(self, frame: CheckedFrame) -> tuple[int, Carried] | None:
        """The last keyframe, and the frame's pose in it by the IMU and the wheels alone."""
        if self._at_keyframe is None or frame.stamp_ns - self._at_keyframe[1] > _LONGEST_LINK_NS:
            return None
        key, stamp_ns, state = self._at_keyframe
        way = self.sensors.carry(state, stamp_ns, frame.stamp_ns, use_imu=self.starter.with_imu)
        return (key, Carried(way.state.pose, way.state.covariance[POSE, POSE])) if way.is_measured else None

    def mark_keyframe(self, key: int, frame: CheckedFrame, *, new_scale: bool = False) -> None:
        """The latest frame is a keyframe. With `new_scale`, nothing hands one camera's units on to it."""
        if (state := self.state) is None:
            return
        if not frame.metric:
            drift = UNKNOWN_LOG_SCALE_VARIANCE if new_scale else _SCALE_DRIFT**2
            state = state.loosened(slice(LOG_UNITS, LOG_UNITS + 1), drift)
        self.state = state
        self._at_keyframe = key, frame.stamp_ns, replace(state.anchored(), pose=np.eye(4))

    def _predict(self, frame: CheckedFrame) -> Prediction | None:
        if self.state is None or frame.stamp_ns <= self.stamp_ns:
            return None
        if frame.stamp_ns - self.stamp_ns > _LONGEST_STEP_NS:
            self.restart()
            return None
        if self._predicted is None or self._predicted[:2] != (self.state, frame.stamp_ns):
            carried = self.sensors.carry(
                self.state, self.stamp_ns, frame.stamp_ns, use_imu=self.starter.with_imu
            )
            self._predicted = self.state, frame.stamp_ns, carried
        return self._predicted[2]

    def _agrees(self, frame: CheckedFrame, tracked: Tracked, lead: Lead) -> bool:
        prediction = self._predict(frame)
        assert prediction is not None
        states = [prediction.state, prediction.without_wheels][
            : 1 + (prediction.by_imu and prediction.by_wheels)
        ]
        seen = lead.first_pose(tracked.pose), lead.first_covariance(tracked.covariance)
        return any(state.misfit(*seen) < CONTRADICTS_CHI2 for state in states)

    def _update(self, frame: CheckedFrame, prediction: Prediction, fix: Fix, local_map: LocalMap) -> Fix:
        state = prediction.best_for(fix.pose, fix.own_covariance)
        slipping = prediction.slipping or (prediction.by_wheels and state is not prediction.state)
        self._slips = self._slips + 1 if slipping else 0
        if self._slips >= _SLIPS_TO_TELL:
            self.notices.append(Notice("slip", "the wheels slip: leaving them out meanwhile", "wheels"))
        if self.starter.with_imu and not prediction.by_imu:
            self.notices.append(Notice("imu_gap", "the IMU's samples have stopped, or are late", "imu"))
        seconds = (frame.stamp_ns - self.stamp_ns) / 1e9
        turn, travel = (math.hypot(*part) * seconds for part in state.twist.reshape(2, 3).tolist())
        renewed = (turn + travel * state.units * local_map.typical_inverse_depth) / _NEW_VIEW_RAD
        state = state.loosened(POSE, fix.own_covariance * min(renewed, 1.0))
        sudden = seconds < _VIDEO_STEP_S and not (self._overruled and self._overruled[-1])
        self.state, pose, overruled = state.corrected(
            fix.pose, fix.own_covariance, math.inf if sudden else seconds
        )
        self.stamp_ns, self.latest = frame.stamp_ns, prediction
        self._overruled.append(overruled and prediction.by_imu)
        if sum(self._overruled) > _MOST_OVERRULED:
            self.restart()
        return fix.moved_to(pose, local_map)


def _is_sure(state: State) -> bool:
    variances = state.covariance.diagonal().tolist()
    return (
        sum(variances[:3]) < _MOST_SIGMA_RAD**2 and sum(variances[3:6]) < (_MOST_SIGMA_M * state.units) ** 2
    )
