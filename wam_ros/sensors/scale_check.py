"""Checks the metres of a depth or stereo camera against the wheels and the accelerometer."""

import math
from collections import deque

import numpy as np

from wam_ros.core.events import Notice, Odometry, Scale
from wam_ros.core.motion import ImuSample, MotionSample, Mounts
from wam_ros.geometry.rigid import invert

SCALE_SOURCES = {"rgbd": "input.depth_unit_m", "stereo": "the stereo baseline"}
_SPAN_NS = 400_000_000  # long enough that the camera, and not the sensor under test, decides the way
_SPANS, _FEWEST_SPANS = 40, 6
_TOLERANCE = 0.2  # of the log of the ratio
_LEAST_WAY_M = 0.02
_GRAVITY, _ABSURD = 9.81, 1e9


class ScaleCheck:
    def __init__(self, mode: str) -> None:
        self._source = SCALE_SOURCES.get(mode)
        self._by_sensor: dict[str, Notice | None] = {}
        self._wheels: deque[tuple[int, np.ndarray]] = deque(maxlen=200)  # stamps and positions
        self._forces: deque[tuple[int, np.ndarray]] = deque(maxlen=2000)  # stamps and accelerations
        self._frames: deque[Odometry] = deque(maxlen=200)
        self._marks: deque[Odometry] = deque(maxlen=3)  # frames that are a span apart
        self._ways: deque[float] = deque(maxlen=_SPANS // 2)  # logs of the camera's over the wheels'
        self._rows: deque[np.ndarray] = deque(maxlen=_SPANS)

    @property
    def notices(self) -> list[Notice]:
        return [notice for notice in self._by_sensor.values() if notice]

    def sense(self, sample: MotionSample) -> None:
        if not isinstance(sample, ImuSample):
            log, values = self._wheels, sample.odom_from_base[:3, 3]
        elif sample.acceleration is not None:
            log, values = self._forces, sample.acceleration
        else:
            return
        if math.hypot(*values.ravel().tolist()) < _ABSURD:  # which NaN is not
            log.append((sample.stamp_ns, values))

    def add(self, event: Odometry, mounts: Mounts) -> None:
        if not (self._source and event.scale == Scale.METRIC and (self._wheels or self._forces)):
            return
        if self._frames and self._frames[-1].segment != event.segment:
            for kept in (self._frames, self._marks, self._rows):
                kept.clear()
        self._frames.append(event)
        if self._marks and event.stamp_ns - self._marks[-1].stamp_ns < _SPAN_NS:
            return
        self._marks.append(event)
        if len(self._marks) == 3 and self._wheels and mounts.base_from_camera is not None:
            self._ask_wheels(invert(mounts.base_from_camera))
        if len(self._marks) == 3 and self._forces and mounts.imu:
            self._ask_imu(invert(mounts.imu.imu_from_camera), mounts.imu.time_offset_s)

    def _ask_wheels(self, camera_from_base: np.ndarray) -> None:
        """Wheels slip now and then, but only a wrong scale keeps one ratio."""
        start, end = self._marks[1], self._marks[2]
        stamps, places = map(np.array, zip(*self._wheels, strict=True))
        if stamps[0] > start.stamp_ns or stamps[-1] < end.stamp_ns - _SPAN_NS // 10:
            return
        rolled = np.linalg.norm(np.diff(_at([start.stamp_ns, end.stamp_ns], stamps, places), axis=0))
        seen = np.linalg.norm(((end.odom_from_camera - start.odom_from_camera) @ camera_from_base)[:3, 3])
        if rolled > _LEAST_WAY_M and seen > _LEAST_WAY_M / 10:
            self._ways.append(float(np.log(seen / rolled)))
        if len(self._ways) >= _FEWEST_SPANS:
            low, median, high = np.percentile(self._ways, [20, 50, 80])
            self._conclude("wheels", median, (high - low) / 2, "or the wheels' radius")

    def _ask_imu(self, camera_from_imu: np.ndarray, time_offset_s: float) -> None:
        """A second difference of positions is the acceleration under a triangular window."""
        marks, offset_ns = np.array([mark.stamp_ns for mark in self._marks]), round(time_offset_s * 1e9)
        while len(self._forces) > 1 and self._forces[1][0] - offset_ns <= self._marks[0].stamp_ns:
            self._forces.popleft()
        while self._frames[0].stamp_ns < self._marks[0].stamp_ns:
            self._frames.popleft()
        stamps, forces = map(np.array, zip(*self._forces, strict=True))
        stamps = stamps - offset_ns
        weights = np.interp(stamps - marks[0], marks - marks[0], [0, 1, 0])
        if stamps[0] > marks[0] or not weights.any():
            return
        turns = np.array([frame.odom_from_camera[:3, :3] @ camera_from_imu[:3, :3] for frame in self._frames])
        turns = _at(stamps, np.array([frame.stamp_ns for frame in self._frames]), turns.reshape(-1, 9))
        turns = turns.reshape(-1, 3, 3) * (weights / weights.sum())[:, None, None]
        places = np.array([(mark.odom_from_camera @ camera_from_imu)[:3, 3] for mark in self._marks])
        seconds = np.diff(marks) / 1e9
        seen = np.diff(np.diff(places, axis=0) / seconds[:, None], axis=0)[0] / seconds.mean()
        felt = np.einsum("nij,nj->i", turns, forces)
        self._rows.append(np.column_stack([seen, np.eye(3), turns.sum(axis=0), felt]))
        if len(self._rows) < 2 * _FEWEST_SPANS or abs(np.linalg.norm(felt) / _GRAVITY - 1) > 0.5:
            return
        rows = np.vstack(self._rows)
        # What gravity and a bias cannot explain of each. A steady circle leaves nothing to compare.
        both, nuisance = rows[:, [0, -1]], rows[:, 1:-1]
        seen, felt = (both - nuisance @ np.linalg.lstsq(nuisance, both, rcond=None)[0]).T
        if seen @ felt > 0:  # The true ratio lies between the two regressions, wherever the noise is.
            low, high = np.log([seen @ felt / (felt @ felt), seen @ seen / (seen @ felt)])
            self._conclude("imu", (low + high) / 2, (high - low) / 2, "or the accelerometer's unit")

    def _conclude(self, stream: str, log_ratio: float, spread: float, other_cause: str) -> None:
        witness = "the IMU" if stream == "imu" else "the wheels"
        problem = (
            f"the camera's lengths are {np.exp(log_ratio):.2g} times those of {witness}: "
            f"check {self._source} and fx, {other_cause}"
        )
        is_wrong = spread < _TOLERANCE < abs(log_ratio) - spread
        self._by_sensor[stream] = Notice(f"scale:{stream}", problem, stream) if is_wrong else None


def _at(wanted_ns: np.ndarray | list[int], stamps_ns: np.ndarray, values: np.ndarray) -> np.ndarray:
    times = np.subtract(wanted_ns, stamps_ns[0]), stamps_ns - stamps_ns[0]
    return np.column_stack([np.interp(*times, column) for column in values.T])
