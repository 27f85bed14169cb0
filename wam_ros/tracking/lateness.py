"""Finds that a camera's images have become older than their stamps, and gives them their true ones.

A driver that stamps images as they arrive does that when its queue fills. The stream hesitates, and then goes
on from where it was, so the next image shows a place that the other sensors have already passed.
"""

from dataclasses import replace

import numpy as np

from wam_ros.core.events import Notice
from wam_ros.geometry.camera import focal_px
from wam_ros.geometry.rigid import invert, to_vector
from wam_ros.geometry.statistics import DECISIVE
from wam_ros.sensors.frame_set import FrameSet
from wam_ros.tracking.lead import Lead
from wam_ros.tracking.prediction import Predictor
from wam_ros.tracking.tracker import Tracker

_LEAST_NS = 50_000_000  # the window's time offset takes up less
_LONGEST_NS = 2_000_000_000  # that a queue holds
_PATH_STEP_NS = 50_000_000  # over which the path is straight


class Lateness:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.lag_ns = 0
        self._path: list[tuple[int, np.ndarray]] = []  # the last pose that was seen, and those carried since
        self._period_ns = self._latest_ns = 0

    @property
    def notices(self) -> list[Notice]:
        problem = f"the images have become {self.lag_ns / 1e9:.2f} s older than their stamps"
        remedy = "so poses get earlier ones: make the driver stamp images at capture, or drop old ones"
        return [Notice("late:image", f"{problem}, {remedy}")] if self.lag_ns else []

    def restamped(self, frames: FrameSet) -> FrameSet | None:
        """None for a time that has had its pose. The lag holds only while other sensors bear it out."""
        estimate = self._predictor.footing.estimate
        if not (estimate and estimate.sensors):
            self.lag_ns = 0
        if not self.lag_ns:
            return frames
        if 0 <= self._latest_ns - (stamp_ns := frames.first.stamp_ns - self.lag_ns) < _LONGEST_NS:
            return None
        own = (own.frame for own in frames.cameras.values())
        return frames.with_frames(
            replace(each, stamp_ns=stamp_ns, halted_ns=each.halted_ns and each.halted_ns - self.lag_ns)
            for each in own
        )

    def note(self, stamp_ns: int, pose: np.ndarray, *, is_seen: bool) -> None:
        if is_seen:
            self._period_ns, self._path = stamp_ns - self._latest_ns, []
        if is_seen or (self._path and stamp_ns - self._path[0][0] < _LONGEST_NS):
            self._path.append((stamp_ns, pose))
        else:
            self._path = []
        self._latest_ns = stamp_ns

    def note_hidden(self) -> None:
        """Wheels that slip while the camera is blind would also have passed the place that it shows next."""
        self._path = self._path if self.lag_ns else []

    def has_changed(self, tracker: Tracker, frames: FrameSet) -> bool:
        """Measures the lag anew, for a frame that is not where it should be. A rig has only one stamp."""
        frame = frames.first
        if not self._path or len(frames.may_lead) > 1 or frame.repeats or frame.is_frozen:
            return False
        unseen_ns = frame.stamp_ns - self._path[0][0]
        has_hesitated = len(self._path) > 1 or unseen_ns > self._period_ns + _LEAST_NS
        if unseen_ns > _LONGEST_NS or not (has_hesitated or self.lag_ns):
            return False
        arrived_ns = frame.stamp_ns + self.lag_ns
        ahead = np.linspace(0, span := arrived_ns - self._latest_ns, 2 + span // _PATH_STEP_NS, dtype=int)
        stamps = (self._latest_ns + own for own in ahead[1:].tolist())
        path = self._path + [(at, own.pose) for at in stamps if (own := self._predictor.carried(at, Lead()))]
        if path[-1][0] != arrived_ns:
            return False
        tracked = tracker.track(frame, path[0][1]) or tracker.track(frame, path[-1][1])
        if tracked is None or self._predictor.agrees(frame, tracked, Lead()):
            return False
        weights = np.repeat([1.0, tracker.inverse_depth], 3)
        times = np.array([at - arrived_ns for at, _ in path])
        apart = np.array([to_vector(invert(tracked.pose) @ pose) * weights for _, pose in path])
        nearest_ns, miss_rad = _nearest(times, apart)
        stated_rad = np.linalg.norm([np.interp(-self.lag_ns, times, own) for own in apart.T])
        has_moved = np.linalg.norm(apart[0]) > frame.max_error_px / focal_px(frame.calibration)
        if not (has_moved and nearest_ns > times[0] and DECISIVE * miss_rad < stated_rad):
            return False
        lag_ns = -nearest_ns if -nearest_ns >= _LEAST_NS else 0
        if lag_ns == self.lag_ns or (lag_ns > self.lag_ns and not has_hesitated):
            return False
        self.lag_ns, self._path = lag_ns, []
        return True


def _nearest(times_ns: np.ndarray, points: np.ndarray) -> tuple[int, float]:
    """When a line through these points comes nearest to the origin, and how near."""
    starts, steps = points[:-1], np.diff(points, axis=0)
    shares = (-(starts * steps).sum(axis=1) / (np.square(steps).sum(axis=1) + 1e-18)).clip(0, 1)
    misses = np.linalg.norm(starts + shares[:, None] * steps, axis=1)
    best = int(misses.argmin())
    return round(np.interp(best + shares[best], range(len(times_ns)), times_ns)), float(misses[best])
