"""A depth camera earns trust by its residuals, as the other sensors do: landmarks say what it should read.

A depth image that repeats and falls behind them is left out. A delay or a sudden change is corrected.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.events import Estimated, Notice
from wam_ros.core.table import count, rows_of
from wam_ros.geometry.assumptions import FEW_LANDMARKS
from wam_ros.geometry.with_depth import MIN_DEPTHS
from wam_ros.mapping.local_map import LocalMap
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.depth import NO_ERROR, DepthError
from wam_ros.sensors.frame_set import FrameSet
from wam_ros.sensors.moved_depth import MovedDepth
from wam_ros.sensors.repeats import frozen_notices
from wam_ros.tracking.depth_delay import USUAL_DELAY_S, DepthDelay
from wam_ros.tracking.depth_steps import DepthSteps, depth_notices
from wam_ros.tracking.frame_pose import DEPTH_TOLERANCE
from wam_ros.tracking.tracker import Tracked

_SUDDEN_NS = 1_000_000_000  # after a longer gap in the depths, the map's own scale may have drifted instead


@dataclass
class _Depth:
    """One camera's, while it has that calibration."""

    calibration: Calibration | None = None
    steps: DepthSteps = field(default_factory=DepthSteps)
    delay: DepthDelay = field(default_factory=DepthDelay)
    stale: int = 0  # how often it has repeated, once it was found frozen
    judged_ns: int = 0
    # The landmarks that it measured then, and its readings over theirs. Those that come into its range
    # later may have been triangulated wrongly, which is no change of the camera.
    ratios: tuple[np.ndarray, np.ndarray] = np.zeros(0, np.int64), np.zeros(0)


class DepthTrust:
    def __init__(self) -> None:
        self.gain = 1.0  # that all cameras began with, by the accelerometer
        self._cameras: defaultdict[str, _Depth] = defaultdict(_Depth)

    @property
    def notices(self) -> list[Notice]:
        cameras = self._cameras.values()
        return [
            *frozen_notices("depth", max((own.stale for own in cameras), default=0)),
            *depth_notices(self._worst_error),
            *(notice for own in cameras for notice in own.delay.notices),
        ]

    def reported(self, calibration: dict[str, Estimated]) -> dict[str, Estimated]:
        """With what the window, which knows only the corrected depths, leaves out."""
        found = {}
        if (gain := self._worst_error.gain) != 1 and (own := calibration.get("depth_gain")):
            found["depth_gain"] = Estimated(own.value * gain, own.sigma * gain)
        if (first := next(iter(self._cameras.values()), None)) and (delay := first.delay.estimate):
            found["depth_time_offset_s"] = delay
        return calibration | found

    def corrected(self, frames: FrameSet) -> FrameSet:
        for name in self._cameras.keys() - frames.cameras.keys():
            self._cameras[name].stale = 0
        return frames.with_frames(self._corrected(own.frame) for own in frames.cameras.values())

    def settled(self, frames: FrameSet) -> FrameSet:
        """The latest frames once their pose is known, which was only foreseen when they were corrected."""
        moved = (name for name, own in frames.cameras.items() if isinstance(own.frame.depth, MovedDepth))
        cameras = map(self._cameras.__getitem__, moved)
        return frames.with_frames(own.delay.in_step().corrected(own.steps.error) for own in cameras)

    def restart(self) -> None:
        for own in self._cameras.values():
            own.delay.restart()

    def note(self, frames: FrameSet, odom_from_first: np.ndarray, tracked: dict[str, Tracked]) -> None:
        for name in self._cameras.keys() & frames.cameras.keys():
            own, pose = self._cameras[name], odom_from_first @ frames.cameras[name].first_from_camera
            before = own.delay.delay_s
            own.delay.note(frames.first.stamp_ns, pose, tracked.get(name), own.steps.error)
            if abs(own.delay.delay_s - before) > USUAL_DELAY_S:  # which has passed for steps until now
                own.steps, own.judged_ns = DepthSteps(), 0

    def objects(self, frame: CheckedFrame, local_map: LocalMap, tracked: Tracked) -> bool:
        """Whether the frame's depth has just proved faulty, so that it must be tracked again."""
        measured = tracked.inliers.measured - local_map.depth_offset
        known = tracked.inliers.sharp & (measured > 0) & (tracked.depths > 0)
        if count(known) < FEW_LANDMARKS or frame.stamp_ns == self._cameras[frame.frame_id].judged_ns:
            return False
        own, measured, expected = self._cameras[frame.frame_id], measured[known], 1 / tracked.depths[known]
        is_sudden, own.judged_ns = 0 < frame.stamp_ns - own.judged_ns < _SUDDEN_NS, frame.stamp_ns
        is_behind = frame.depth_repeats and not frame.repeats
        if is_behind and np.mean(np.abs(np.log(measured / expected)) > DEPTH_TOLERANCE) > 0.25:
            own.stale = frame.depth_repeats
            return True
        landmarks = tracked.inliers.landmark[known]
        again = (rows := rows_of(landmarks, own.ratios[0])) >= 0
        as_before = expected[again] * own.ratios[1][rows[again]]
        if count(again) >= MIN_DEPTHS and own.steps.judge(
            measured[again], as_before, is_sudden=is_sudden, is_pair=False
        ):
            return True
        own.ratios = landmarks, measured / expected
        return False

    def _corrected(self, frame: CheckedFrame) -> CheckedFrame:
        if frame.depth is None or not frame.depth.is_measured:
            return frame.corrected(DepthError(self.gain))
        if (own := self._cameras[frame.frame_id]).calibration != frame.calibration:
            own = self._cameras[frame.frame_id] = _Depth(frame.calibration)
        own.stale = frame.depth_repeats if own.stale else 0
        if own.stale:
            return frame.without_depth()
        return own.delay.take(frame.corrected(DepthError(self.gain))).corrected(own.steps.error)

    @property
    def _worst_error(self) -> DepthError:
        errors = (own.steps.error for own in self._cameras.values())
        worst = max(errors, key=lambda own: (abs(math.log(own.gain)), abs(own.offset)), default=NO_ERROR)
        return replace(worst, gain=self.gain * worst.gain)
