"""Follows a passer-by through one camera's keyframes by their matches, where `known_movers.py` has depth.

Without depth, a mover passes for still whenever it goes along its epipolar lines. So what has been seen to
move in one keyframe is masked in the other too, whatever its matches say now.
"""

from dataclasses import replace

import cv2
import numpy as np

from wam_ros.geometry.assumptions import LONGEST_PASSING_NS
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.mapping.movers import cell_centres, without_dissenters
from wam_ros.matching.interface import Matches
from wam_ros.sensors.checked_frame import CheckedFrame


class MatchedMovers:
    def __init__(self) -> None:
        self._moved_ns = -LONGEST_PASSING_NS  # when a test of motion last found one

    def mask(
        self, old: MapKeyframe, new: MapKeyframe, matches: Matches, still: np.ndarray, *, has_moved: bool
    ) -> float:
        """`still` are the matches that a still point explains, and `has_moved` is another test's verdict.
        Gives the share of the new view that it masks."""
        given, everyone = new.frame, np.ones(len(matches), bool)
        new.frame, share = without_dissenters(given, matches, everyone, still)
        self._moved_ns = given.stamp_ns if share or has_moved else self._moved_ns
        if not 0 <= given.stamp_ns - self._moved_ns < LONGEST_PASSING_NS:
            return share
        still = still & ~_is_masked(old.frame, matches.points0)
        new.frame, share = without_dissenters(given, matches, everyone, still)
        if 0 <= given.stamp_ns - old.frame.stamp_ns < LONGEST_PASSING_NS:
            back = Matches(matches.points1, matches.points0, matches.confidence)
            still &= ~_is_masked(new.frame, matches.points1)
            old.frame, features = without_dissenters(old.frame, back, everyone, still)[0], old.features
            is_sound = old.frame.sees(features.pixels) | (features.views > 1)
            old.features = replace(features, trusted=features.trusted & is_sound)
        return share


def _is_masked(frame: CheckedFrame, pixels: np.ndarray) -> np.ndarray:
    """Not merely by the margin that `without_cells` adds, or the mask would grow with each keyframe."""
    centres = cell_centres(frame)
    seen = frame.sees(centres.reshape(-1, 2)).reshape(centres.shape[:2]).astype(np.uint8)
    shape = np.array(seen.shape[::-1])
    x, y = (pixels * shape / frame.calibration.size).astype(int).clip(0, shape - 1).T
    return cv2.dilate(seen, np.ones((3, 3), np.uint8))[y, x] == 0
