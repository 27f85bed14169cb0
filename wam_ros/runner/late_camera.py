"""Looks ahead in a stereo recording for a camera that lags, so that its first keyframes are right too."""

import itertools
from collections.abc import Iterator

import cv2

from wam_ros.core.config import Config
from wam_ros.core.frame import Frame
from wam_ros.sensors.intake import Intake

_MOST_STILL, _JUDGED = 100, 10  # frames
_STILL_LEVELS = 4.0  # the mean change of an image that is above a camera's noise


def right_lag(frames: Iterator[Frame], config: Config) -> int:
    """The value for input.right_lag that the first frames in motion show."""
    pairs = itertools.islice(itertools.pairwise(frames), _MOST_STILL + _JUDGED)
    intake = Intake(config)
    for frame, _ in itertools.islice(itertools.dropwhile(_is_still, pairs), _JUDGED):
        intake.check(frame)
    return intake.right_lag


def _is_still(pair: tuple[Frame, Frame]) -> bool:
    first, second = (frame.image for frame in pair)
    return first.shape == second.shape and cv2.norm(first, second, cv2.NORM_L1) < _STILL_LEVELS * first.size
