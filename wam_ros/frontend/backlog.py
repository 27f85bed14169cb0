"""Frames that wait for the worker, in the order they came."""

from collections import deque

from wam_ros.sensors.frame_set import FrameSet

_MOST_FRAMES = 16  # half a second at 30 Hz, which is two or three keyframes' time
_MOST_WHILE_BRIDGING = 3


class Backlog:
    """Each frame is marked with its stretch of input. Tracking cannot pass from one stretch to another."""

    def __init__(self) -> None:
        self.dropped, self.stretch = 0, 0
        self._frames: deque[tuple[FrameSet, int]] = deque()

    def __len__(self) -> int:
        return len(self._frames)

    def add(self, frame: FrameSet) -> None:
        self._frames.append((frame, self.stretch))
        self._keep(_MOST_FRAMES)

    def first(self) -> tuple[FrameSet, int]:
        return self._frames[0]

    def pop(self) -> None:
        self._frames.popleft()

    def catch_up(self) -> None:
        """For when frame after frame needs the matcher, which cannot keep up with that."""
        self._keep(_MOST_WHILE_BRIDGING)

    def _keep(self, count: int) -> None:
        """Thins the frames out evenly, since one long gap could be more than the matcher can bridge."""
        while (before := len(self._frames)) > count:
            self._frames = deque(list(self._frames)[(before - 1) % 2 :: 2])
            self.dropped += before - len(self._frames)
