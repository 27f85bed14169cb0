"""Tests a new keyframe's depths against the tracked landmarks, before they can spoil the map.

They fail when one of the camera's streams lags. A stereo pair has depths only here, so this is also where a
knock that has changed its calibration is found and corrected.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from wam_ros.core.events import Notice
from wam_ros.core.table import count
from wam_ros.estimator.depth_gain import GROSS_GAIN
from wam_ros.estimator.footing import SCALE_DRIFT
from wam_ros.estimator.window import SlidingWindow
from wam_ros.frontend.jobs import NewKeyframe
from wam_ros.geometry.assumptions import FEW_LANDMARKS
from wam_ros.geometry.statistics import OUTLYING, median
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.stereo import StereoDepth
from wam_ros.tracking.depth_steps import DepthSteps, depth_notices
from wam_ros.tracking.frame_pose import DEPTH_TOLERANCE
from wam_ros.tracking.tracker import Tracked

_WRONG_DEPTH = Notice(
    "doubt:depth",
    "the depths contradict the landmarks, so the image goes on without them: check that the camera's two "
    "streams are in step, and its calibration",
    "depth",
)
# Of the window's depth noise. A sound depth camera's median error reaches six, where a pair's stays near one.
_WRONG_SIGMAS = 10.0
_FEWEST = 5  # for a median


class KeyframeDepths:
    def __init__(self) -> None:
        self.unconfirmed = 0  # keyframes since depths last held the map's scale, which has drifted meanwhile
        self._has_failed = False  # at the last keyframe, so that less evidence is enough to doubt them
        self._pairs: defaultdict[Hashable, DepthSteps] = defaultdict(DepthSteps)  # by name and calibration

    def judged(self, job: NewKeyframe, window: SlidingWindow) -> tuple[NewKeyframe, list[Notice]]:
        """The job with its depths corrected, or with none in its own frame."""
        frame, tracked, steps, fits = self.corrected(job.frame), job.tracked, self._steps(job.frame), True
        self.unconfirmed += tracked is not None
        needed = _FEWEST if self._has_failed else FEW_LANDMARKS
        if frame.depth and tracked and count(known := _yardsticks(tracked)) >= needed:
            pixels, expected = tracked.inliers.pixels[known], 1 / tracked.depths[known]
            measured = 1 / frame.depth_at(pixels) - window.offset
            found, is_sudden = measured > 0, self.unconfirmed == 1
            if (
                steps
                and count(found) >= FEW_LANDMARKS
                and steps.judge(measured[found], expected[found], is_sudden=is_sudden, is_pair=True)
            ):
                frame = self.corrected(job.frame)
                measured = 1 / frame.depth_at(pixels) - window.offset
            fits = self._fit(measured, expected, window, is_measured=steps is None)
        notices, self._has_failed = depth_notices(steps.error) if steps else [], not fits
        job = job.with_frames(lambda own: frame if own is job.frame else self.corrected(own))
        return (
            (job, notices) if fits else (replace(job, frame=frame.without_depth()), [*notices, _WRONG_DEPTH])
        )

    def _steps(self, frame: CheckedFrame) -> DepthSteps | None:
        depth = frame.depth
        return self._pairs[frame.frame_id, depth.geometry] if isinstance(depth, StereoDepth) else None

    def corrected(self, frame: CheckedFrame) -> CheckedFrame:
        return frame.corrected(steps.error) if (steps := self._steps(frame)) else frame

    def _fit(
        self, measured: np.ndarray, expected: np.ndarray, window: SlidingWindow, *, is_measured: bool
    ) -> bool:
        found = measured > 0
        if count(found) < _FEWEST:  # a depth camera has a range, but a sound pair finds most such corners
            return is_measured
        ratios, drift = (measured / expected)[found], math.exp(GROSS_GAIN + SCALE_DRIFT * self.unconfirmed)
        errors = np.abs(ratios - min(max(median(ratios), 1 / drift), drift))
        sigmas = median(errors * expected[found]) / window.noise.inverse_depth
        fits = median(errors) < DEPTH_TOLERANCE or sigmas < (_WRONG_SIGMAS if is_measured else OUTLYING)
        if fits:
            self.unconfirmed = 0
        return fits


def _yardsticks(tracked: Tracked) -> np.ndarray:
    """Established landmarks if there are enough, since the others may lie on a passer-by."""
    known = tracked.inliers.sharp & (tracked.depths > 0)
    established = known & tracked.inliers.established
    return established if count(established) >= FEW_LANDMARKS else known
