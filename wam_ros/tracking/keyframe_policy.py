"""When a frame becomes a keyframe: only for a view that the map lacks."""

from wam_ros.core.config import KeyframeConfig
from wam_ros.tracking.tracker import Tracked

_UNLIKE = (
    0.7  # times the least overlap: the share of landmarks below which the place no longer looks the same
)
_UNSURE = 0.5  # likewise. A tracker that lost most of its landmarks at once is often centimetres off.
_MOST_REFERENCES = 30


class KeyframePolicy:
    def __init__(self) -> None:
        self._references: set[int] = set()  # since the last keyframe

    def wants_keyframe(self, tracked: Tracked, limits: KeyframeConfig) -> bool:
        """A long way through known places takes one too, since a back end places the robot by the latest."""
        self._references.add(tracked.reference)
        return (
            tracked.view_change > 1
            or tracked.found < _UNLIKE * limits.min_overlap
            or len(self._references) > _MOST_REFERENCES
        )

    def took_keyframe(self) -> None:
        self._references.clear()


def is_unsure(tracked: Tracked, limits: KeyframeConfig) -> bool:
    """Whether the frame should wait for the matcher's word on its pose."""
    return tracked.needs_depths or tracked.found < _UNSURE * limits.min_overlap
