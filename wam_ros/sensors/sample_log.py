"""The latest samples of one stream, in the order of their stamps however they arrive."""

import threading
from bisect import bisect_left, bisect_right

import numpy as np

from wam_ros.core.native import call

LONGEST_GAP_S = 0.5  # between two samples; a robot can do anything in a longer one

_MOST_SAMPLES = 20_000  # 20 s at 1 kHz
_CLOCK_JUMP_NS = 1_000_000_000  # a sample that is later than this was not delayed: its clock has gone back


class SampleLog:
    def __init__(self) -> None:
        self._stamps: list[int] = []
        self._values: list[list[float]] = []
        self._lock = threading.Lock()
        self.heard, self.latest_ns = 0, 0  # how many samples have come, and the stamp of the last to come

    def __len__(self) -> int:
        return len(self._stamps)

    def add(self, stamp_ns: int, values: list[float]) -> None:
        """A repeated stamp is ignored."""
        with self._lock:
            self.heard, self.latest_ns = self.heard + 1, stamp_ns
            place = bisect_left(stamps := self._stamps, stamp_ns)
            if place < len(stamps) and stamps[-1] - stamp_ns > _CLOCK_JUMP_NS:
                del stamps[place:], self._values[place:]
            if place == len(stamps) or stamps[place] != stamp_ns:
                stamps.insert(place, stamp_ns)
                self._values.insert(place, values)
            if len(stamps) > 1.1 * _MOST_SAMPLES:
                del stamps[:-_MOST_SAMPLES], self._values[:-_MOST_SAMPLES]

    def around(self, start_ns: int, end_ns: int) -> tuple[np.ndarray, np.ndarray]:
        """The samples in that time and one on each side: (N,) seconds since its start, and (N, C) values."""
        with self._lock:
            first, last = bisect_right(self._stamps, start_ns) - 1, bisect_left(self._stamps, end_ns)
            stamps, values = self._stamps[max(first, 0) : last + 1], self._values[max(first, 0) : last + 1]
        return np.array([(stamp - start_ns) / 1e9 for stamp in stamps]), np.array(values)


def interpolated(times: np.ndarray, values: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values at those rising times, and how long the gap in the samples is that each lies in.

    Beyond the samples, the nearest one holds, and the gap counts as twice the way to it.
    """
    found, gaps = np.empty((len(at), values.shape[1])), np.empty(len(at))
    call("interpolate", times, values, at, found, gaps, *values.shape, len(at))
    return found, gaps
