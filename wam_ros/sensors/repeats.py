"""Finds a camera's streams that repeat bit for bit, and those that the camera itself shows to hang.

One hangs if the camera's other stream moves on, or if the camera has noise and either was in motion or gives
an earlier image again, as a driver does that loops over its buffers. Otherwise it may be a simulator's, or
depth along a corridor, and the tracker or another sensor must tell.
"""

from collections import deque
from dataclasses import dataclass, replace

import cv2
import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.events import Notice
from wam_ros.core.frame import DeferredImage
from wam_ros.sensors.checked_frame import CheckedFrame

Picture = np.ndarray | DeferredImage

BUFFERS = 8  # the most that a driver usually has

_THUMBNAIL = 40, 30  # in which noise has averaged out
_CHANGED, _CHANGED_SHARE = 0.05, 0.1  # of the mean pixel, and of the pixels
_PAIRED_AGAIN = 2  # times that a sound picture may be, where the streams differ in rate or one drops a frame
_MOST_NOISE, _NOISE_REACH_PX = 5, 8  # grey levels, and the way over which compression ties it together
_HALTS = 9.0  # a view that brakes evenly changes a ninth as much, squared, in its last step as before
_NAMES = {"image": "image", "right": "right image", "depth": "depth image"}


def frozen_notices(stream: str, repeats: int) -> list[Notice]:
    if repeats <= _PAIRED_AGAIN:
        return []
    problem = f"the {_NAMES[stream]} is frozen: it repeats while the camera moves on"
    return [Notice(f"frozen:{stream}", f"{problem}; restart its driver", stream)]


@dataclass(frozen=True, eq=False)
class _Stream:
    picture: Picture
    beside: Picture | None  # the other stream's, when this one came first
    is_frozen: bool = False
    repeats: int = 0


class _Halt:
    """A frozen image may still get new noise, as from a video encoder."""

    def __init__(self) -> None:
        self._pictures: deque[np.ndarray] = deque(maxlen=2)  # the latest, or those that led up to the halt
        self._since_ns: int | None = None
        self._last = self._pace = 0.0  # the change in the last step, and the least over the last two

    def since(self, frame: CheckedFrame) -> int | None:
        """A light that goes on makes one large change, and a flash two that undo each other."""
        picture = frame.small[::7]
        if self._pictures and picture.shape != self._pictures[-1].shape:
            self._pictures.clear()
        changes = [cv2.norm(picture, own, cv2.NORM_L2SQR) for own in self._pictures]
        if changes and (_HALTS * changes[-1] < self._pace or changes[-1] == 0 < self._last):
            self._since_ns = self._since_ns or frame.stamp_ns
            return self._since_ns
        self._pace = min(self._last, *changes) if changes and not self._since_ns else 0.0
        self._last, self._since_ns = changes[-1] if changes else 0.0, None
        self._pictures.append(picture)
        return None


class Repeats:
    def __init__(self) -> None:
        self._image: _Stream | None = None
        self._partner: _Stream | None = None
        self._images: deque[Picture] = deque(maxlen=BUFFERS)  # each differs from the one before
        self._rounds = 0  # how many of the latest, running, had been seen before
        self._has_noise, self._halt = False, _Halt()

    def judged(self, frame: CheckedFrame, partner: Picture | None) -> tuple[CheckedFrame, list[Notice]]:
        """`partner` is the frame's right image or its depth."""
        last, image = self._image, _followed(self._image, frame.grey, partner)
        if not image.repeats:
            self._note(frame.grey)
            if last and not self._rounds:
                self._has_noise = self._has_noise or _differ_by_noise(np.asarray(last.picture), frame.grey)
            image = replace(image, is_frozen=self._has_noise and self._rounds > 0)
        elif image.repeats == _PAIRED_AGAIN + 1 and self._has_noise and len(self._images) > 1:
            image = replace(image, is_frozen=image.is_frozen or _has_changed(self._images[-2], frame.grey))
        self._image, self._partner = (
            image,
            None if partner is None else _followed(self._partner, partner, frame.grey),
        )
        frame = replace(frame, repeats=bool(image.repeats or self._rounds), halted_ns=self._halt.since(frame))
        if image.is_frozen and not frame.is_blank:
            return replace(frame, is_frozen=True), frozen_notices("image", max(image.repeats, self._rounds))
        if frame.depth is None or self._partner is None:
            return frame, []
        if frame.depth.is_measured:
            return replace(frame, depth_repeats=self._partner.repeats), []
        if self._partner.is_frozen:
            return frame.without_depth(), frozen_notices("right", self._partner.repeats)
        return frame, []

    def restart(self) -> None:
        """The images that follow may rightly be earlier ones, as when a recording is played again."""
        self._image, self._partner, self._halt = None, None, _Halt()
        self._images.clear()

    def _note(self, image: Picture) -> None:
        self._rounds = self._rounds + 1 if any(_is_same(own, image) for own in self._images) else 0
        self._images.append(image)


def _followed(last: _Stream | None, picture: Picture, other: Picture | None) -> _Stream:
    if last is None or not _is_same(last.picture, picture):
        return _Stream(picture, other)
    is_frozen = last.is_frozen or (
        last.beside is not None and other is not None and _has_changed(last.beside, other)
    )
    return replace(last, is_frozen=is_frozen, repeats=last.repeats + 1)


def _is_same(one: Picture, other: Picture) -> bool:
    if isinstance(one, DeferredImage) or isinstance(other, DeferredImage):
        return getattr(one, "content", None) == getattr(other, "content", None)
    middle = len(one) // 2  # nearly always, one row tells
    return (
        one[middle].tobytes() == other[min(middle, len(other) - 1)].tobytes()
        and one.tobytes() == other.tobytes()
    )


def _differ_by_noise(before: np.ndarray, now: np.ndarray) -> bool:
    """Motion changes an image where it is steep, light smoothly, and noise all over and at random."""
    rows = [own[:: len(own) // 4] for own in (before, now)]
    if before.shape != now.shape or cv2.norm(rows[0], rows[1], cv2.NORM_L1) > _MOST_NOISE * rows[0].size:
        return False
    old, new = (own.astype(np.int16).ravel() for own in rows)
    steepness, changes = np.abs(new[2:] + old[2:] - new[:-2] - old[:-2]), (new - old)[1:-1]
    is_steep = steepness > steepness.mean()
    if not is_steep.any() or np.count_nonzero(changes) < len(changes) / 4:
        return False
    flat, steep = (float(np.abs(changes[own]).mean()) for own in (~is_steep, is_steep))
    is_white = (
        np.mean(changes[_NOISE_REACH_PX:] * changes[:-_NOISE_REACH_PX].astype(float)) < changes.var() / 4
    )
    return bool(steep < 1.5 * flat and is_white)


def _has_changed(before: Picture, now: Picture) -> bool:
    if _is_same(before, now):
        return False
    try:
        pixels = [np.asarray(own).astype(np.float32, copy=False) for own in (before, now)]
    except WamError:  # a damaged file is reported where it is needed
        return False
    known = (np.where(np.isfinite(own), own, np.float32(0)) for own in pixels)
    first, second = (cv2.resize(own, _THUMBNAIL, interpolation=cv2.INTER_AREA) for own in known)
    return first.shape == second.shape and bool(
        np.mean(abs(first - second) > _CHANGED * first.mean()) > _CHANGED_SHARE
    )
