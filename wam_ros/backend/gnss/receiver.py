"""One robot's receiver: it times each fix by the camera's clock, and finds the frames before and after it."""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from wam_ros.backend.gnss.delay import DELAYS_S, LEAST_FIXES, MOST_DELAY_S, STRETCH, estimate, evidence_of
from wam_ros.core.events import FramePose, Odometry
from wam_ros.core.gnss import FramedFix, GnssFix
from wam_ros.geometry.earth import from_geodetic
from wam_ros.geometry.statistics import UNUSUAL

Posed = FramePose | Odometry
_STAMP = attrgetter("stamp_ns")
_FRAMES_APART_NS = 7 * 10**7  # over twice this, a car leaves the straight line by under a centimetre
_RECENT_FRAMES = 2400  # three minutes or more, for which a better delay also corrects the earlier fixes
_RECENT_FIXES = 600  # that wait for frames: 6 s of the fastest receivers
_BEFORE_A_FIX = 30  # frames, which is all that a robot without a receiver keeps
_APART_NS = 9 * 10**8  # faster fixes repeat the same error
_SPEED_SPAN_NS = 4 * 10**9
_WEIGHED_EVERY = 4  # fixes
_FADING = 0.9  # of the evidence, with each stretch, since a clock may drift
_MOST_STRETCHES = 20  # of a whole recording


class Receiver:
    def __init__(self, *, keeps_history: bool) -> None:
        self._keeps_history = keeps_history
        self.antenna = np.zeros(3)  # in metres, in the first camera's optical frame
        self.is_in_images = False  # whether a recording's images came each with its fix, as in EXIF
        self.fixes: list[GnssFix] = []  # in the order of their stamps
        self._earlier = np.zeros(len(DELAYS_S))  # the evidence of the stretches before this one
        self.delay_s, self.delay_sigma_s = 0.0, estimate(self._earlier)[1]  # a fix's stamp less its time
        self._frames: deque[Posed] = deque(maxlen=_RECENT_FRAMES)
        self._chosen: deque[GnssFix] = deque(maxlen=_RECENT_FIXES)
        self._stretch: list[GnssFix] = []
        self._segment, self._weighed = 0, 0  # of that stretch, and how many of its fixes have been

    @property
    def delay_variances_m2(self) -> np.ndarray:
        """What the doubt about the delay adds to the robot's position, horizontally and vertically."""
        return np.array([(self.delay_sigma_s * usual_speed_mps(self._stretch)) ** 2, 0.0])

    def add_fix(self, fix: GnssFix) -> None:
        """A receiver that has lost the sky may repeat its last position, which is no measurement."""
        at = bisect.bisect_right(self.fixes, fix.stamp_ns, key=_STAMP)
        if fix.is_usable and not (at and self.fixes[at - 1].angles == fix.angles):
            self.fixes.insert(at, fix)
            if not self._keeps_history and len(self.fixes) > _RECENT_FIXES:
                del self.fixes[
                    0 if 2 * at > _RECENT_FIXES else -1
                ]  # the far end, whichever way the clock went

    def add_frame(self, frame: Posed) -> None:
        frames = self._frames
        if frames and frame.stamp_ns <= frames[-1].stamp_ns:  # the clock has jumped back
            frames.clear()
            self._chosen.clear()
            self._stretch, self._weighed = [], 0
        if len(frames) > 1 and frames[-1].stamp_ns - frames[-2].stamp_ns < _FRAMES_APART_NS:
            frames.pop()
        frames.append(frame)
        if not self.fixes and len(frames) > _BEFORE_A_FIX:
            frames.popleft()

    def take(self) -> list[FramedFix]:
        """The fixes that the frames now cover. When the delay has changed, the recent ones come again."""
        if not (self.fixes and self._frames):
            return []
        delay_ns, frames = round(self.delay_s * 1e9), self._frames
        after_ns = max(
            [frames[0].stamp_ns + delay_ns - 1, *map(_STAMP, itertools.islice(reversed(self._chosen), 1))]
        )
        start, stop = (
            bisect.bisect_right(self.fixes, stamp_ns, key=_STAMP)
            for stamp_ns in (after_ns, frames[-1].stamp_ns + delay_ns)
        )
        if start >= stop:
            return []
        known = list(frames)
        last = next(self._framed(list(self._chosen)[-1:], known, delay_ns), None)
        taken, has_changed = (
            list(_thinned(self._framed(self.fixes[start:stop], known, delay_ns), last)),
            False,
        )
        for framed in taken:
            self._chosen.append(fix := replace(framed.fix, stamp_ns=framed.fix.stamp_ns + delay_ns))
            has_changed |= self._weigh(fix, framed.before.segment, known)
        return list(self._framed(self._chosen, known, round(self.delay_s * 1e9))) if has_changed else taken

    def take_all(self, frames: Sequence[Posed], offset_ns: int) -> list[FramedFix]:
        """For a whole recording, whose receiver's clock is within MOST_DELAY_S of that offset."""
        fixes = [replace(fix, stamp_ns=fix.stamp_ns - offset_ns) for fix in self.fixes]
        with_frames = {fix.stamp_ns for fix in self.fixes}.intersection(map(_STAMP, frames))
        self.is_in_images = 2 * len(with_frames) > max(len(frames), len(self.fixes))
        stretches: list[tuple[list[Posed], list[GnssFix]]] = []
        for _, group in itertools.groupby(frames, attrgetter("segment")):
            own = list(group)
            covered = (fix for fix in fixes if own[0].stamp_ns <= fix.stamp_ns <= own[-1].stamp_ns)
            apart = list({fix.stamp_ns // _APART_NS: fix for fix in covered}.values())
            parts = np.array_split(np.arange(len(apart)), max(round(len(apart) / STRETCH), 1))
            stretches += [(own, apart[part[0] : part[-1] + 1]) for part in parts if len(part) >= LEAST_FIXES]
        sample = stretches[:: 1 + len(stretches) // _MOST_STRETCHES]
        delay_s = 0.0
        for _ in range(2):  # which fixes are wild depends on the delay
            evidence = sum((self._evidence(*own, delay_s) for own in sample), np.zeros(len(DELAYS_S)))
            delay_s, self.delay_sigma_s = estimate(evidence, may_be_on_time=not offset_ns)
        self.delay_s = offset_ns / 1e9 + delay_s
        return list(_thinned(self._framed(fixes, frames, round(delay_s * 1e9)), None))

    def _weigh(self, fix: GnssFix, segment: int, frames: Sequence[Posed]) -> bool:
        """Returns whether the delay has changed."""
        if self._stretch and fix.stamp_ns - self._stretch[-1].stamp_ns < _APART_NS:
            return False
        if segment != self._segment or len(self._stretch) == STRETCH:
            own = [frame for frame in frames if frame.segment == self._segment]
            self._earlier = _FADING * self._earlier + self._evidence(own, self._stretch, self.delay_s)
            self._stretch, self._segment, self._weighed = [], segment, 0
        self._stretch.append(fix)
        if len(self._stretch) < max(self._weighed + _WEIGHED_EVERY, LEAST_FIXES):
            return False
        own, self._weighed = [frame for frame in frames if frame.segment == segment], len(self._stretch)
        delay_s, sigma_s = estimate(self._earlier + self._evidence(own, self._stretch, self.delay_s))
        # Each change moves the robot in the map, so it waits for evidence. The doubt covers it meanwhile.
        change_s = abs(delay_s - self.delay_s)
        has_changed = change_s > max(sigma_s * (1.0 if self.delay_s else UNUSUAL), DELAYS_S[1] - DELAYS_S[0])
        self.delay_s = delay_s if has_changed else self.delay_s
        self.delay_sigma_s = math.hypot(sigma_s, delay_s - self.delay_s)
        return has_changed

    def _evidence(self, frames: Sequence[Posed], fixes: list[GnssFix], guess_s: float) -> np.ndarray:
        margin_ns = round(MOST_DELAY_S * 1e9)
        span = (fixes[0].stamp_ns - margin_ns, fixes[-1].stamp_ns + margin_ns) if fixes else (0, 0)
        start, stop = (bisect.bisect_left(frames, stamp_ns, key=_STAMP) for stamp_ns in span)
        near = frames[max(start - 1, 0) : stop + 1]
        stamps_ns, poses = np.array(list(map(_STAMP, near))), np.array([own.odom_from_camera for own in near])
        return evidence_of(stamps_ns, poses, self.antenna, fixes, guess_s)

    def _framed(
        self, fixes: Iterable[GnssFix], frames: Sequence[Posed], delay_ns: int
    ) -> Iterator[FramedFix]:
        x, y, z = np.asarray(self.antenna, float).tolist()
        for fix in fixes:
            if frames[0].stamp_ns <= (stamp_ns := fix.stamp_ns - delay_ns) <= frames[-1].stamp_ns:
                at = bisect.bisect_left(frames, stamp_ns, key=_STAMP)
                before = frames[at - (frames[at].stamp_ns > stamp_ns)]
                yield FramedFix(replace(fix, stamp_ns=stamp_ns), (x, y, z), before, frames[at])


def usual_speed_mps(fixes: Sequence[GnssFix]) -> float:
    """The median over spans of a few seconds, so that neither noise nor a wild fix counts as travel."""
    apart = list({fix.stamp_ns // _SPEED_SPAN_NS: fix for fix in fixes}.values())
    ends = apart if len(apart) > 2 else [*fixes[:1], *fixes[1:][-1:]]
    if len(ends) < 2 or ends[0].stamp_ns == ends[-1].stamp_ns:
        return 0.0
    places = from_geodetic(np.array([(*fix.angles, 0.0) for fix in ends]))
    seconds = np.diff([fix.stamp_ns for fix in ends]) / 1e9
    return float(np.median(np.linalg.norm(np.diff(places, axis=0), axis=1) / seconds))


def _thinned(fixes: Iterable[FramedFix], last: FramedFix | None) -> Iterator[FramedFix]:
    """A keyframe takes about a fix a second."""
    for framed in fixes:
        is_new = last is None or framed.before.keyframe != last.before.keyframe
        if is_new or (last and framed.fix.stamp_ns - last.fix.stamp_ns >= _APART_NS):
            yield (last := framed)
