"""Finds that one stream of a stereo or RGB-D camera hangs: it repeats bit for bit while the other moves on.

A depth image may rightly repeat, as along a simulated corridor, so only the tracker can tell that of one.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.events import Notice
from wam_ros.core.frame import DeferredImage
from wam_ros.sensors.checked_frame import CheckedFrame

Picture = np.ndarray | DeferredImage

_THUMBNAIL = 40, 30  # in which noise has averaged out
_CHANGED, _CHANGED_SHARE = 0.05, 0.1  # of the mean pixel, and of the pixels
_PAIRED_AGAIN = 2  # times that a sound picture may be, where the streams differ in rate or one drops a frame
_NAMES = {"image": "image", "right": "right image", "depth": "depth image"}


def frozen_notices(stream: str, repeats: int) -> list[Notice]:
    if repeats <= _PAIRED_AGAIN:
        return []
    problem = f"the {_NAMES[stream]} is frozen: it repeats while the camera's other stream moves on"
    return [Notice(f"frozen:{stream}", f"{problem}; restart its driver", stream)]


@dataclass(frozen=True, eq=False)
class _Stream:
    picture: Picture
    beside: Picture  # the other stream's, when this one came first
    is_frozen: bool = False
    repeats: int = 0


class FrozenHalf:
    def __init__(self) -> None:
        self._image: _Stream | None = None
        self._partner: _Stream | None = None

    def judged(self, frame: CheckedFrame, partner: Picture) -> tuple[CheckedFrame, list[Notice]]:
        """`partner` is the frame's right image or its depth."""
        assert frame.depth is not None
        self._image = _followed(self._image, frame.grey, partner)
        self._partner = _followed(self._partner, partner, frame.grey)
        if self._image.is_frozen and not frame.is_blank:
            return replace(frame, is_frozen=True), frozen_notices("image", self._image.repeats)
        if frame.depth.is_measured:
            return replace(frame, depth_repeats=self._partner.repeats), []
        if self._partner.is_frozen:
            return frame.without_depth(), frozen_notices("right", self._partner.repeats)
        return frame, []


def _followed(last: _Stream | None, picture: Picture, other: Picture) -> _Stream:
    if last is None or not _is_same(last.picture, picture):
        return _Stream(picture, other)
    is_frozen = last.is_frozen or _has_changed(last.beside, other)
    return replace(last, is_frozen=is_frozen, repeats=last.repeats + 1)


def _is_same(one: Picture, other: Picture) -> bool:
    if isinstance(one, DeferredImage) or isinstance(other, DeferredImage):
        return getattr(one, "content", None) == getattr(other, "content", None)
    middle = len(one) // 2  # nearly always, one row tells
    return (
        one[middle].tobytes() == other[min(middle, len(other) - 1)].tobytes()
        and one.tobytes() == other.tobytes()
    )


def _has_changed(before: Picture, now: Picture) -> bool:
    if _is_same(before, now):
        return False
    try:
        pixels = [np.nan_to_num(np.asarray(own).astype(np.float32), posinf=0) for own in (before, now)]
    except WamError:  # a damaged file is reported where it is needed
        return False
    first, second = (cv2.resize(own, _THUMBNAIL, interpolation=cv2.INTER_AREA) for own in pixels)
    return first.shape == second.shape and bool(
        np.mean(abs(first - second) > _CHANGED * first.mean()) > _CHANGED_SHARE
    )
