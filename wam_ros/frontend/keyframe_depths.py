"""Tests a new keyframe's depths against the tracked landmarks, before they can spoil the map.

They fail when one of the camera's streams lags, or a stereo pair has been knocked out of its calibration.
"""

import math
from dataclasses import dataclass

import numpy as np

from wam_ros.core.events import Notice
from wam_ros.core.table import count
from wam_ros.estimator.depth_gain import GROSS_GAIN
from wam_ros.estimator.footing import SCALE_DRIFT
from wam_ros.estimator.window import SlidingWindow
from wam_ros.geometry.reprojection import median
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.tracking.frame_pose import DEPTH_TOLERANCE, FEW_ESTABLISHED
from wam_ros.tracking.tracker import Tracked

WRONG_DEPTH = Notice(
    "doubt:depth",
    "the depths contradict the landmarks, so the image goes on without them: check that the camera's two "
    "streams are in step, and its calibration",
    "depth",
)
_WRONG_SIGMAS = 10.0  # of the window's depth noise. Sound keyframes of real cameras reach six.
_FEWEST = 5  # for a median


@dataclass
class KeyframeDepths:
    unconfirmed: int = 0  # keyframes since depths last held the map's scale, which has drifted meanwhile

    def fit(self, frame: CheckedFrame, tracked: Tracked, window: SlidingWindow) -> bool:
        known = tracked.inliers.sharp & (tracked.depths > 0)
        if count(known & tracked.inliers.established) >= FEW_ESTABLISHED:  # the others may lie on a passer-by
            known &= tracked.inliers.established
        self.unconfirmed += 1
        if frame.depth is None or count(known) < FEW_ESTABLISHED:
            return True
        depths = tracked.depths[known]
        ratios = (1 / frame.depth_at(tracked.inliers.pixels[known]) - window.offset) * depths
        found = ratios > 0
        if count(found) < _FEWEST:  # a depth camera has a range, but a sound pair finds most such corners
            return frame.depth.is_measured
        drift = math.exp(GROSS_GAIN + SCALE_DRIFT * self.unconfirmed)
        errors = np.abs(ratios[found] - min(max(median(ratios[found]), 1 / drift), drift))
        sigmas = median(errors / depths[found]) / window.noise.inverse_depth
        fits = median(errors) < DEPTH_TOLERANCE or sigmas < _WRONG_SIGMAS
        if fits:
            self.unconfirmed = 0
        return fits
