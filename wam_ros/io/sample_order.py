"""Puts each frame after the samples that cover it, since a frame uses only those that came before."""

from collections import deque
from collections.abc import Iterable, Iterator

from wam_ros.core.frame import Frame
from wam_ros.core.motion import ImuSample, MotionSample, WheelSample
from wam_ros.io.source import Item

LEAD_NS = 50_000_000  # room for interpolation, and for an error in the camera's time offset
_MOST_HELD = 8  # frames, while a sensor is silent


def interleaved(
    items: Iterable[Item], samples: Iterable[MotionSample], lead_ns: int = LEAD_NS
) -> Iterator[Item]:
    """`samples` are in time order, and may be endless."""
    coming = iter(samples)
    sample = next(coming, None)
    for item in items:
        while isinstance(item, Frame) and sample and sample.stamp_ns <= item.stamp_ns + lead_ns:
            yield sample
            sample = next(coming, None)
        yield item


def frames_held_back(items: Iterable[Item], kinds: Iterable[type], lead_ns: int = LEAD_NS) -> Iterator[Item]:
    """For items in the order recorded. A frame waits for these kinds of sample to pass its stamp."""
    latest_ns = dict.fromkeys(kinds, -lead_ns)
    held: deque[Frame] = deque()
    for item in items:
        if isinstance(item, Frame):
            while held and item.stamp_ns < held[-1].stamp_ns:  # no sample will pass them after a jump back
                yield held.popleft()
            held.append(item)
        else:
            if isinstance(item, ImuSample | WheelSample):
                while held and item.stamp_ns < latest_ns[type(item)] - 10**9:
                    yield held.popleft()
                latest_ns[type(item)] = item.stamp_ns
            yield item
        while held and (
            len(held) > _MOST_HELD or all(at >= held[0].stamp_ns + lead_ns for at in latest_ns.values())
        ):
            yield held.popleft()
    yield from held


def lead_for(time_offset_s: float) -> int:
    return LEAD_NS + round(max(time_offset_s, 0.0) * 1e9)
