"""Keeps a stream of frames to a rate, by their stamps."""

_JITTER = 0.25  # of a period, so that a camera at just that rate loses nothing


class Thinner:
    def __init__(self) -> None:
        self._due_ns = 0.0
        self._last_ns = 0

    def keeps(self, stamp_ns: int, rate_hz: float) -> bool:
        """A rate of zero keeps every frame. So do stamps that do not advance, which others must judge."""
        advances, self._last_ns = stamp_ns > self._last_ns, stamp_ns
        period_ns = 1e9 / rate_hz if rate_hz else 0.0
        if not advances or not period_ns:
            self._due_ns = stamp_ns
        elif stamp_ns < self._due_ns - _JITTER * period_ns:
            return False
        self._due_ns = max(self._due_ns, stamp_ns - period_ns / 2) + period_ns
        return True
