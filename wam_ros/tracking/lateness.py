"""Finds that a camera's images have become older than their stamps, and gives them their true ones.

A driver that stamps images as they arrive does that when its queue fills. The stream hesitates, and then goes
on from where it was, so the next image shows a place that the other sensors have already passed.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from wam_ros.core.events import Notice
from wam_ros.estimator.motion_state import SENSORS
from wam_ros.geometry.camera import focal_px
from wam_ros.geometry.rigid import invert, to_vector
from wam_ros.geometry.statistics import DECISIVE, OUTLYING
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.frame_set import FrameSet
from wam_ros.tracking.lead import Lead
from wam_ros.tracking.prediction import Predictor
from wam_ros.tracking.tracker import Tracked, Tracker

_LEAST_NS = 25_000_000  # under one frame at 30 Hz. The window's time offset takes up less.
_STRAIGHT_NS = 50_000_000  # the path is straight for so long, and stamps jitter by less
_LONGEST_NS = 2_000_000_000  # that a queue holds


class Lateness:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._lags = deque([(0, 0)], maxlen=1000)  # from each stamp on, as it arrived
        self._path: list[tuple[int, np.ndarray]] = []  # the last pose that was seen, and those carried since
        self._periods_ns: deque[int] = deque([_LONGEST_NS], maxlen=8)  # between the frames that were seen
        self._latest_ns, self._has_repeated, self._is_filling = 0, False, False

    @property
    def lag_ns(self) -> int:
        return self._lags[-1][1]

    @property
    def notices(self) -> list[Notice]:
        problem = (
            f"the images have begun to arrive {self.lag_ns / 1e9:.2f} s late, and are stamped as they do"
        )
        remedy = "so poses get earlier stamps: make the driver stamp images at capture, or drop old ones"
        return [Notice("late:image", f"{problem}, {remedy}")] if self.lag_ns else []

    def taken_ns(self, arrived_ns: int) -> int:
        """The true stamp of a frame."""
        return arrived_ns - next((lag for since, lag in reversed(self._lags) if since <= arrived_ns), 0)

    def restart(self, arrived_ns: int) -> None:
        """The clock may have gone back."""
        if arrived_ns < self._lags[-1][0]:
            self._lags.append((arrived_ns, self.lag_ns))
        self._path, self._latest_ns = [], 0

    def restamped(self, frames: FrameSet) -> FrameSet | None:
        """None for a time that has had its pose. A lag is given up once the other sensors have all failed."""
        footing, arrived_ns = self._predictor.footing, frames.first.stamp_ns
        if (
            self.lag_ns
            and not (footing.estimate and footing.estimate.sensors)
            and footing.awaited < {*SENSORS}
        ):
            self._lags.append((arrived_ns, 0))
            self._is_filling = False
        if not (lag_ns := self.lag_ns):
            return frames
        if 0 <= self._latest_ns - (arrived_ns - lag_ns) < _LONGEST_NS:
            return None
        return frames.with_frames(
            replace(own, stamp_ns=arrived_ns - lag_ns, halted_ns=own.halted_ns and own.halted_ns - lag_ns)
            for own in (mounted.frame for mounted in frames.cameras.values())
        )

    def note(self, frame: CheckedFrame, pose: np.ndarray, *, is_seen: bool) -> None:
        stamp_ns = frame.stamp_ns
        if is_seen:
            self._periods_ns.append(stamp_ns - self._latest_ns)
            self._path, self._has_repeated = [(stamp_ns, pose)], False
        elif self._path and stamp_ns - self._path[0][0] < _LONGEST_NS:
            self._path.append((stamp_ns, pose))
            self._has_repeated |= frame.repeats or frame.is_frozen or frame.halted_ns is not None
        else:
            self._path = []
        self._latest_ns = stamp_ns

    def note_hidden(self) -> None:
        """Wheels that slip while the camera is blind would also have passed the place that it shows next."""
        self._path = self._path if self.lag_ns else []

    def measure(self, tracker: Tracker, frames: FrameSet, agreed: Tracked | None) -> bool:
        """Returns whether the lag has changed, which it does at most once for a frame. `agreed` is the pose
        of a frame that is about where the other sensors expected it. A rig's cameras share the lag, since one
        that hesitates alone gives up the lead to any other that can see."""
        frame, path = frames.first, self._path
        if not path or frame.repeats or frame.is_frozen or frame.stamp_ns - path[0][0] > _LONGEST_NS:
            return False
        has_hesitated = self._has_repeated or self._has_paused(frame)
        if not (has_hesitated or (self.lag_ns and not agreed)):
            return False
        # A slow robot's image shows no lag. The repeat then means what the last one did.
        queued_ns = self.lag_ns + self._has_repeated * (path[-1][0] - path[0][0])
        likely_ns = queued_ns if self._is_filling and queued_ns < _LONGEST_NS else self.lag_ns
        lag_ns = self._shown_lag_ns(tracker, frame, agreed, likely_ns)
        if self._has_repeated:
            self._is_filling = lag_ns >= self.lag_ns + _LEAST_NS
        if lag_ns == self.lag_ns or (lag_ns > self.lag_ns and not has_hesitated):
            return False
        self._lags.append((frame.stamp_ns + self.lag_ns, lag_ns))
        self._path = []
        return True

    def _has_paused(self, frame: CheckedFrame) -> bool:
        """For longer than of late. To wheels alone, a slip during dropped frames would look the same."""
        is_long = frame.stamp_ns - self._latest_ns > max(self._periods_ns) + _STRAIGHT_NS
        return is_long and self._predictor.feels_jolts(frame.stamp_ns, Lead())

    def _shown_lag_ns(
        self, tracker: Tracker, frame: CheckedFrame, tracked: Tracked | None, likely_ns: int
    ) -> int:
        """The likely one, unless the image lies decisively better elsewhere on the other sensors' path."""
        arrived_ns = frame.stamp_ns + self.lag_ns
        span_ns = arrived_ns - self._latest_ns
        ahead = np.linspace(0, span_ns, 2 + span_ns // _STRAIGHT_NS, dtype=int)[1:].tolist()
        stamps = (self._latest_ns + own for own in ahead)
        path = self._path + [(at, own.pose) for at in stamps if (own := self._predictor.carried(at, Lead()))]
        if path[-1][0] != arrived_ns:
            return self.lag_ns
        tries = (tracker.track(frame, pose) for _, pose in (*path[:2], path[-1]))
        if not (tracked := tracked or max(filter(None, tries), key=lambda own: own.found, default=None)):
            return self.lag_ns
        # The last test leaves only an error along the path, so one axis's limit holds here.
        if likely_ns == self.lag_ns and self._predictor.misfit(frame, tracked, Lead()) < OUTLYING**2:
            return likely_ns
        weights = np.repeat([1.0, tracker.inverse_depth], 3)
        times = np.array([at - arrived_ns for at, _ in path])
        apart = np.array([to_vector(invert(tracked.pose) @ pose) * weights for _, pose in path])
        nearest_ns, miss_rad = _nearest(times, apart)
        likely_rad = np.linalg.norm([np.interp(-likely_ns, times, own) for own in apart.T])
        # It must have moved on since the last pose, and more along the path than off it.
        least_rad = max(frame.max_error_px / OUTLYING / focal_px(frame.calibration), 2 * miss_rad)
        if not (np.linalg.norm(apart[0]) > least_rad and DECISIVE * miss_rad < likely_rad):
            return likely_ns
        # If it is about one period on, it is the very next image, whose time the camera's own clock tells.
        period_ns = sorted(self._periods_ns)[len(self._periods_ns) // 2]
        if abs(nearest_ns - (next_ns := int(times[0]) + period_ns)) < period_ns / DECISIVE:
            nearest_ns = next_ns
        return -nearest_ns if -nearest_ns >= _LEAST_NS else 0


def _nearest(times_ns: np.ndarray, points: np.ndarray) -> tuple[int, float]:
    """When a line through these points comes nearest to the origin, and how near."""
    starts, steps = points[:-1], np.diff(points, axis=0)
    shares = (-(starts * steps).sum(axis=1) / (np.square(steps).sum(axis=1) + 1e-18)).clip(0, 1)
    misses = np.linalg.norm(starts + shares[:, None] * steps, axis=1)
    best = int(misses.argmin())
    return round(np.interp(best + shares[best], range(len(times_ns)), times_ns)), float(misses[best])
