"""Pairs the messages of two streams by their stamps, without waiting for a better partner."""

from collections import deque
from statistics import median
from typing import Generic, TypeVar

T = TypeVar("T")

QUEUE_LENGTH = 16


class StampPairer(Generic[T]):
    """Streams are numbered 0 and 1. Memory is bounded, and stamps may repeat or jump back."""

    def __init__(self, max_skew_ns: int) -> None:
        self.unpaired = 0  # messages of stream 0 that never found a partner
        self.nearest_miss_ns: int | None = None  # since the latest pair
        self._max_skew_ns = max_skew_ns
        self._waiting: list[deque[tuple[int, T]]] = [deque(), deque()]
        self._latest: list[int | None] = [None, None]
        self._periods: list[deque[int]] = [deque(maxlen=5), deque(maxlen=5)]

    def add(self, stream: int, stamp_ns: int, item: T) -> tuple[T, T] | None:
        self._note_period(stream, stamp_ns)
        own, other = self._waiting[stream], self._waiting[1 - stream]
        gaps = [abs(stamp_ns - stamp) for stamp, _ in other]
        if (place := self._partner(stream, stamp_ns, item)) is not None:
            self._drop(1 - stream, place)
            self._drop(stream, len(own))
            self.nearest_miss_ns = None
            partner = other.popleft()[1]
            return (item, partner) if stream == 0 else (partner, item)
        if gaps:
            self.nearest_miss_ns = min(*gaps, self.nearest_miss_ns or gaps[0])
        own.append((stamp_ns, item))
        self._drop(stream, len(own) - QUEUE_LENGTH)
        return None

    def flush(self) -> None:
        """Gives up on what still waits."""
        for stream, waiting in enumerate(self._waiting):
            self._drop(stream, len(waiting))

    def _partner(self, stream: int, stamp_ns: int, item: T) -> int | None:
        """The place of the nearest message in the other stream's queue, if that is near enough."""
        gaps = [abs(stamp_ns - stamp) for stamp, _ in self._waiting[1 - stream]]
        return gaps.index(min(gaps)) if gaps and min(gaps) <= self._tolerance_ns() else None

    def _tolerance_ns(self) -> float:
        """Within about half a period, no later message can be much nearer."""
        return min([self._max_skew_ns, *(0.6 * median(periods) for periods in self._periods if periods)])

    def _note_period(self, stream: int, stamp_ns: int) -> None:
        latest, self._latest[stream] = self._latest[stream], stamp_ns
        if latest is not None and stamp_ns > latest:
            self._periods[stream].append(stamp_ns - latest)

    def _drop(self, stream: int, count: int) -> None:
        for _ in range(count):
            self._waiting[stream].popleft()
            self.unpaired += stream == 0
