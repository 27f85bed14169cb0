"""Stamp pairing by message_filters, which only a system ROS has."""

from typing import Any

from message_filters import ApproximateTimeSynchronizer, SimpleFilter
from rclpy.duration import Duration

from wam_ros.io.pairing import QUEUE_LENGTH, StampPairer


class FilterPairer(StampPairer[Any]):
    """Gives the same pairs as bag replay's StampPairer, whose tolerance it keeps."""

    def __init__(self, max_skew_ns: int) -> None:
        super().__init__(max_skew_ns)
        self._inputs = SimpleFilter(), SimpleFilter()
        self._filter = ApproximateTimeSynchronizer(self._inputs, QUEUE_LENGTH + 1, max_skew_ns / 1e9)
        self._pairs: list[tuple[Any, Any]] = []
        self._filter.registerCallback(lambda *pair: self._pairs.append(pair))
        self._images = 0  # taken in and not paired

    def add(self, stream: int, stamp_ns: int, item: Any) -> tuple[Any, Any] | None:
        own, other = self._filter.queues[stream], self._filter.queues[1 - stream]
        self._note_period(stream, stamp_ns)
        self._filter.slop = Duration(nanoseconds=int(self._tolerance_ns()) + 1)
        arrived = list(other)
        gaps = [abs(stamp - stamp_ns) for stamp in arrived]
        self._inputs[stream].signalMessage(item)
        pair = self._pairs.pop() if self._pairs else None
        if pair:  # It keeps what a pair has overtaken, and would pair that later, out of order.
            own.clear()
            for stamp in arrived[: gaps.index(min(gaps))]:
                del other[stamp]
            self.nearest_miss_ns = None
        elif gaps:
            self.nearest_miss_ns = min(*gaps, self.nearest_miss_ns or min(gaps))
        if len(own) > QUEUE_LENGTH:  # It would evict the lowest stamp: after a jump back, each new message.
            del own[next(iter(own))]
        self._images += (stream == 0) - (pair is not None)
        self.unpaired = self._images - len(self._filter.queues[0])
        return pair

    def flush(self) -> None:
        for queue in self._filter.queues:
            queue.clear()
        self.unpaired = self._images
