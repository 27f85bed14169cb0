"""Decides when the IMU and the wheels have said enough to start the filter, and says why they have not."""

from itertools import pairwise

import numpy as np

from wam_ros.core.events import Notice
from wam_ros.fusion.imu_checks import ImuFaultError
from wam_ros.fusion.initialiser import Sighting, Start, initialise
from wam_ros.fusion.motion_sensors import MotionSensors
from wam_ros.fusion.state import State
from wam_ros.fusion.trail import Trail

_LEAST_POSES = 5
_RETRY_SHARE = 0.15  # of the trail's length. Less would hardly change the answer.
_LEAST_RETRY_NS = 140_000_000


class Starter:
    def __init__(self, sensors: MotionSensors) -> None:
        self._sensors, self._due_ns = sensors, 0
        self.trail = Trail()
        self.up: np.ndarray | None = None  # in the map, as far as it is known
        self.fault: Notice | None = None  # while there is one, the IMU is not used
        self.with_imu = False  # whether the latest state that it gave has one

    def restart(self) -> None:
        self.trail, self.up, self._due_ns = Trail(), None, 0

    def attempt(self, stamp_ns: int, *, metric: bool, have_wheels: bool = False) -> State | None:
        """The state at the trail's end. With `have_wheels`, only one with the IMU is of use."""
        if stamp_ns < self._due_ns:
            return None
        poses, sensors, start = self.trail.sightings(), self._sensors, None
        self._due_ns = stamp_ns + max(int(_RETRY_SHARE * (stamp_ns - poses[0].stamp_ns)), _LEAST_RETRY_NS)
        if sensors.has_imu:
            start = self._with_imu(poses, metric)
            self.up = start.up if start else None
        with_imu = start is not None
        if not start and sensors.has_wheels and not have_wheels:
            start = initialise(poses, sensors, metric=metric, use_imu=False)
        if start is None or (state := start.state) is None:
            return None
        self.with_imu = with_imu
        for before, now in pairwise(poses):
            carried = sensors.carry(state, before.stamp_ns, now.stamp_ns, use_imu=with_imu)
            state = carried.best_for(now.pose, now.covariance).corrected(
                now.pose, now.covariance, (now.stamp_ns - before.stamp_ns) / 1e9
            )[0]
        return state

    def _with_imu(self, poses: list[Sighting], metric: bool) -> Start | None:
        poses[:] = self._covered(poses) or poses
        if len(poses) < _LEAST_POSES:
            return None
        try:
            start = initialise(
                poses, self._sensors, metric=metric, use_imu=True, suspect=self.fault is not None
            )
        except ImuFaultError as error:
            if str(error):
                self.fault = Notice("imu_fault", f"{error}. Going on without the IMU", "imu")
            return None
        self.fault = None if start else self.fault
        return start

    def _covered(self, poses: list[Sighting]) -> list[Sighting]:
        """Those since the IMU's last long gap."""
        first = len(poses) - 1
        while first and self._sensors.imu_covers(poses[first - 1].stamp_ns, poses[first].stamp_ns):
            first -= 1
        return poses[first:] if first < len(poses) - 1 else []
