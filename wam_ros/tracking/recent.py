"""The last few frames that have a pose."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from wam_ros.geometry.assumptions import ACCELERATION
from wam_ros.geometry.rigid import from_vector, invert, to_vector
from wam_ros.geometry.similarity import rigid_part
from wam_ros.mapping.movers import Earlier
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.frame_set import FrameSet
from wam_ros.tracking.lead import Lead
from wam_ros.tracking.odometer import Carried

# Movers are told by a frame this much older: enough for a slow walk to show, and not too much to follow.
_LEAST_AGE_NS, _MOST_AGE_NS = 45_000_000, 300_000_000


class RecentFrames:
    """Each is kept with the first camera's pose in the map."""

    def __init__(self) -> None:
        self._placed: deque[tuple[FrameSet, Carried]] = deque(maxlen=4)
        self._unseen_ns: deque[int] = deque(maxlen=4)  # of those that the camera did not place

    def __iter__(self) -> Iterator[tuple[FrameSet, Carried]]:
        return iter(self._placed)

    @property
    def latest(self) -> tuple[FrameSet, Carried] | None:
        return self._placed[-1] if self._placed else None

    def add(
        self, frames: FrameSet, pose: np.ndarray, covariance: np.ndarray, *, is_seen: bool = True
    ) -> None:
        self._placed.append((frames, Carried(pose, covariance)))
        if not is_seen:
            self._unseen_ns.append(frames.first.stamp_ns)

    def clear(self) -> None:
        self._placed.clear()

    def correct(self, correction: np.ndarray) -> None:
        for index, (frames, placed) in enumerate(list(self._placed)):
            self._placed[index] = frames, replace(placed, pose=rigid_part(correction @ placed.pose))

    def ends_before_gap(self, stamp_ns: int) -> bool:
        return bool(self._placed) and stamp_ns - self._placed[-1][0].first.stamp_ns > _MOST_AGE_NS

    def extrapolated(self, stamp_ns: int) -> Carried | None:
        """Where the first camera is soon after, if it goes on as it did."""
        if len(self._placed) < 2 or not 0 < stamp_ns - self._placed[-1][0].first.stamp_ns <= _MOST_AGE_NS:
            return None
        (first, before), (second, last) = self._placed[-2], self._placed[-1]
        seconds, ahead = np.diff([first.first.stamp_ns, second.first.stamp_ns, stamp_ns]) / 1e9
        pose = last.pose @ from_vector(to_vector(invert(before.pose) @ last.pose) * ahead / seconds)
        unforeseen = ACCELERATION * ahead * (ahead + seconds) / 2
        return Carried(pose, 5 * last.covariance + np.eye(6) * unforeseen**2)  # 2² + 1² of two poses' errors

    def earlier(
        self, lead: Lead, frame: CheckedFrame, now: Carried, inverse_depth: float, *, drifting: bool
    ) -> Earlier | None:
        """For the lead's `frame`, which is at `now`. A `drifting` pose shares the last one's error.

        Otherwise the frames that the camera placed come first, since the rest may be torn or frozen.
        """
        unseen_ns, newest_first = () if drifting else self._unseen_ns, list(self._placed)[::-1]
        for frames, placed in sorted(newest_first, key=lambda own: own[0].first.stamp_ns in unseen_ns):
            before = lead.frame(frames)
            if before and before.repeats and before.stamp_ns in unseen_ns:
                continue
            if before and _LEAST_AGE_NS <= frame.stamp_ns - before.stamp_ns <= _MOST_AGE_NS:
                then = lead.carried(placed)
                sigmas = now.position_sigma, then.position_sigma
                sigma = abs(sigmas[0] - sigmas[1]) if drifting else min(sigmas)
                return Earlier(before, invert(then.pose) @ now.pose, inverse_depth, sigma)
        return None
