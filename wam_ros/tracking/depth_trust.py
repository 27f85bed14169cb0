"""Depth earns trust by its residuals, as the other sensors do: established landmarks say what it should read.

A depth image that repeats and falls behind them is left out. A sudden change of its gain is corrected.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.events import Estimated, Notice
from wam_ros.core.table import count
from wam_ros.estimator.depth_gain import GROSS_GAIN
from wam_ros.mapping.local_map import LocalMap
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.frame_set import FrameSet
from wam_ros.sensors.repeats import frozen_notices
from wam_ros.tracking.frame_pose import DEPTH_TOLERANCE, FEW_ESTABLISHED
from wam_ros.tracking.tracker import Tracked

_SUDDEN_NS = 1_000_000_000  # after a longer gap in the depths, the map's own scale may have drifted instead


@dataclass
class _Depth:
    """One camera's."""

    gain: float = 1.0  # its readings over those that it began with
    stale: int = 0  # how often it has repeated, once it was found frozen
    offset: float = 0.0  # the median of its errors, when they were last judged
    judged_ns: int = 0


class DepthTrust:
    def __init__(self) -> None:
        self.gain = 1.0  # that all cameras began with, by the accelerometer
        self._cameras: dict[str, _Depth] = {}

    @property
    def notices(self) -> list[Notice]:
        notices = frozen_notices("depth", max((own.stale for own in self._cameras.values()), default=0))
        if (gain := self._whole_gain) != 1:
            problem = f"the camera's lengths are {gain:.3g} times the true ones, which is corrected here"
            remedy = "check the driver, and input.depth_unit_m or the stereo baseline"
            notices.append(Notice("gain:depth", f"{problem}: {remedy}", "depth"))
        return notices

    def reported(self, calibration: dict[str, Estimated]) -> dict[str, Estimated]:
        """The window's, which knows only the corrected depths."""
        if (gain := self._whole_gain) == 1 or (own := calibration.get("depth_gain")) is None:
            return calibration
        return calibration | {"depth_gain": Estimated(own.value * gain, own.sigma * gain)}

    def corrected(self, frames: FrameSet) -> FrameSet:
        changed = {}
        for name in self._cameras.keys() - frames.cameras.keys():
            self._cameras[name].stale = 0
        for name, mounted in frames.cameras.items():
            frame, own = mounted.frame, self._cameras.get(name, _Depth())
            own.stale = frame.depth_repeats if own.stale else 0
            if own.stale:
                changed[name] = replace(mounted, frame=frame.without_depth())
            elif frame.depth and (gain := self.gain * own.gain) != 1:
                changed[name] = replace(mounted, frame=replace(frame, depth=frame.depth.scaled(1 / gain)))
        return FrameSet(frames.cameras | changed) if changed else frames

    def objects(self, frame: CheckedFrame, local_map: LocalMap, tracked: Tracked) -> bool:
        """Whether the frame's depth has just proved faulty, so that it must be tracked again."""
        own = self._cameras.setdefault(frame.frame_id, _Depth())
        measured = tracked.inliers.measured - local_map.depth_offset
        known = tracked.inliers.sharp & (measured > 0) & (tracked.depths > 0)
        if frame.stamp_ns == own.judged_ns or count(known) < FEW_ESTABLISHED:
            return False
        errors = np.sort(-np.log((measured * tracked.depths)[known]))
        low, middle, high = (float(errors[len(errors) * quarter // 4]) for quarter in (1, 2, 3))
        step, is_sudden = middle - own.offset, 0 < frame.stamp_ns - own.judged_ns < _SUDDEN_NS
        own.judged_ns = frame.stamp_ns
        if frame.depth_repeats and not frame.repeats and np.mean(np.abs(errors) > DEPTH_TOLERANCE) > 0.25:
            own.stale = frame.depth_repeats
            return True
        if not (is_sudden and abs(step) > max(GROSS_GAIN, 2 * (high - low))):
            own.offset = middle
            return False
        gain = own.gain * math.exp(step)
        own.gain = gain if abs(math.log(gain)) > GROSS_GAIN / 2 else 1.0
        return True

    @property
    def _whole_gain(self) -> float:
        gains = (own.gain for own in self._cameras.values())
        return self.gain * max(gains, key=lambda gain: abs(math.log(gain)), default=1.0)
