"""Finds that one camera of a pair gives its images whole frames late, and pairs them rightly again.

The right image's matches lie on their epipolar lines only for the left image of the same instant. So corners
are followed into the right image and the neighbouring left ones, and the left image that fits best is taken.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from wam_ros.core.events import Notice
from wam_ros.core.frame import Frame
from wam_ros.core.input_config import MOST_RIGHT_LAG
from wam_ros.sensors.stereo_check import StereoGeometry, residuals_px

_REACH = 2  # frames each way that are compared. A longer lag is found in steps.
_WORKING_PIXELS, _CORNERS, _FEWEST = 120_000, 120, 30
_NOISE_PX = 0.1  # of optical flow, at the working size
_FITS_PX = 0.6  # real pairs in step reach this; a wrong calibration that a turn happens to offset does not
_UNEXPLAINED = 0.5  # the share of the misfit that a lag may leave; a wrong calibration leaves more
_VOTES = 3  # frames in a row that must show the same lag
_WAITING = 8  # frames within which a keyframe's depth is asked for
_RESTING = 5  # once many pairs have been in step, one in this many is examined


@dataclass(eq=False)
class _Pair:
    left: np.ndarray
    right: Callable[[], np.ndarray]
    is_used: bool = False


class StereoLag:
    """It examines only pairs whose right image was needed, except at the start and while in doubt."""

    def __init__(self, lag: int = 0) -> None:
        self.lag = lag  # frames by which the right camera is late; negative if the left one is
        self._frames: deque[Frame] = deque(maxlen=MOST_RIGHT_LAG + 1)
        self._pairs: deque[_Pair] = deque(maxlen=_WAITING + _REACH)
        self._votes: list[int] = []
        self._rest, self._in_step, self._is_first = 0, 0, True
        self._in_motion = 0  # keyframes that were in step
        self._gaps_ns: deque[int] = deque(maxlen=_WAITING)

    @property
    def suspected(self) -> int:
        """The further lag that the latest pairs show, while that is in doubt."""
        return self._votes[-1] if self._votes else 0

    @property
    def was_in_step(self) -> bool:
        """Whether a few pairs were, as more than a camera at rest would seem to be."""
        return self._in_motion >= _VOTES

    @property
    def notice(self) -> Notice:
        return lag_notice(self.lag + self.suspected, is_mended=not self._votes)

    def in_step(self, frame: Frame) -> Frame | None:
        """The newest instant that both cameras have shown, or None if its other half was dropped."""
        if self._frames and (gap_ns := frame.stamp_ns - self._frames[-1].stamp_ns) > 0:
            self._gaps_ns.append(gap_ns)
        elif self._frames:
            self._frames.clear()
        self._frames.append(frame)
        if not self.lag:
            return frame
        if len(self._frames) <= abs(self.lag):
            return None
        old = self._frames[-1 - abs(self.lag)]
        if round((frame.stamp_ns - old.stamp_ns) / float(np.median(self._gaps_ns))) != abs(self.lag):
            return None
        if self.lag < 0:
            return replace(frame, stamp_ns=old.stamp_ns, right=old.right)
        return replace(old, right=frame.right)

    @property
    def left_stamp_ns(self) -> int | None:
        """When the latest left image was taken, if it is as late as it is suspected to be."""
        late = max(-self.lag - self.suspected, 0)
        return self._frames[-1 - late].stamp_ns if late < len(self._frames) else None

    def watch(self, left: np.ndarray, right: Callable[[], np.ndarray]) -> Callable[[], np.ndarray]:
        """Takes each pair of grey images, and gives what to call for the right one."""
        self._pairs.append(pair := _Pair(left, right))

        def used() -> np.ndarray:
            pair.is_used = True
            return right()

        return used

    def judge(self, geometry: StereoGeometry, *, may_mend: bool) -> None:
        """Without `may_mend`, or beyond MOST_RIGHT_LAG, a lag stays in doubt for as long as it lasts."""
        whole = range(_REACH, len(self._pairs) - _REACH)  # those with all their neighbours
        if not (due := [n for n in whole if self._pairs[n].is_used or self._votes or self._is_first]):
            return
        around = list(self._pairs)[due[-1] - _REACH : due[-1] + _REACH + 1]
        for _ in range(due[-1] - _REACH + 1):
            self._pairs.popleft()
        if self._rest:
            self._rest -= 1
            return
        self._is_first = False
        lag = measure_lag(geometry, [pair.left for pair in around], around[_REACH].right())
        if not lag:
            self._in_step += lag == 0
            self._in_motion += lag == 0 and around[_REACH].is_used
            self._votes, self._rest = [], min(self._in_step // 2, _RESTING - 1) * self.was_in_step
            return
        self._votes = [*self._votes[1 - _VOTES :], lag]
        if self._votes == [lag] * _VOTES and may_mend and abs(self.lag + lag) <= MOST_RIGHT_LAG:
            self.lag, self._votes = self.lag + lag, []
            self._pairs.clear()


def lag_notice(lag: int, *, is_mended: bool) -> Notice:
    late, count = "right" if lag > 0 else "left", f"{abs(lag)} frame{'s' * (abs(lag) > 1)}"
    problem = (
        f"the {late} camera's images are {count} older than their stamps" if lag else "the pair seems in step"
    )
    if not is_mended:
        return Notice(
            "stereo_lag_doubt",
            f"{problem}, and while that is in doubt the pair gives no depth, or no poses at all",
            "right",
        )
    remedy = f"synchronise the pair, or set input.right_lag to {lag} so that this holds from the start"
    return Notice("stereo_lag", f"{problem}, so each is paired with its true partner: {remedy}", "right")


def measure_lag(geometry: StereoGeometry, lefts: list[np.ndarray], right: np.ndarray) -> int | None:
    """In frames, or None if the images do not tell. `right` came with the middle one of `lefts`."""
    if any(left.shape != right.shape for left in lefts):
        return None
    shrink, middle = int(np.ceil(np.sqrt(right.size / _WORKING_PIXELS))), len(lefts) // 2

    def small(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)

    left, right = small(lefts[middle]), small(right)
    if (corners := cv2.goodFeaturesToTrack(left, _CORNERS, 0.01, 8)) is None:
        return None
    right = cv2.convertScaleAbs(right, alpha=cv2.mean(left)[0] / max(cv2.mean(right)[0], 1.0))
    in_right, is_matched = _followed(left, right, corners)
    corners, in_right = corners[is_matched], in_right[is_matched]
    if len(corners) < _FEWEST:
        return None

    def off_line_px(in_left: np.ndarray) -> np.ndarray:
        pixels = (np.concatenate([in_left, in_right], 1).astype(float) + 0.5) * shrink - 0.5
        return np.abs(residuals_px(geometry, pixels)[0]) / shrink

    stated, shares = off_line_px(corners), {0: _UNEXPLAINED}
    if np.median(stated) < _NOISE_PX:
        return 0
    for index in (n for n in range(len(lefts)) if n != middle):
        moved, found = _followed(left, small(lefts[index]), corners)
        if found.sum() >= _FEWEST:
            misfit, before = (
                max(np.median(own[found]), _NOISE_PX / 2) for own in (off_line_px(moved), stated)
            )
            if misfit < _FITS_PX:
                shares[middle - index] = float(misfit / before)
    return min(shares, key=shares.__getitem__)


def _followed(first: np.ndarray, second: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the corners are in the second image, and which of them lead back to their start."""
    there = cv2.calcOpticalFlowPyrLK(first, second, corners, None, winSize=(11, 11), maxLevel=4)[0]
    back = cv2.calcOpticalFlowPyrLK(second, first, there, None, winSize=(11, 11), maxLevel=4)[0]
    return there, np.linalg.norm(back - corners, axis=2)[:, 0] < 3 * _NOISE_PX
