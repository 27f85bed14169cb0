"""When a frame becomes a keyframe: for a view that the map lacks, or for depths that one camera lacks.

A pose is vouched for when an IMU or wheels agree with it. Then, or behind a passer-by, missing landmarks are
more likely hidden than a sign of a wrong pose, and there is no hurry.
"""

import cv2
import numpy as np

from wam_ros.core.config import KeyframeConfig
from wam_ros.core.events import Scale
from wam_ros.core.table import count
from wam_ros.geometry.assumptions import LONGEST_PASSING_NS
from wam_ros.geometry.camera import focal_px
from wam_ros.mapping.local_map import has_depths
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.tracking.tracker import Tracked

# Times the least overlap: the share of landmarks below which the place no longer looks the same.
_UNLIKE = 0.7
_UNSURE = 0.5  # likewise. A tracker that lost most of its landmarks at once is often centimetres off.
_MOST_REFERENCES = 30
_SECOND_LOOKS = 2
_DRAGGED, _DRAGGED_NS, _STANDING = 3, 450_000_000, 0.15  # keyframes, the time between them, a change of view
_RETRY_NS = 190_000_000  # while the other sensors carry the pose, the matcher is asked this often
# Keyframes are most of the cost. After a burst, they keep to a pace where others are near and hold the pose.
_BURST, _PACE_NS, _PLENTY = 4, 490_000_000, 60
_CLEAR_NS = 1_000_000_000  # a passer-by may keep pace with the camera for a moment, and so seem to stand
_DEPTH_TOLERANCES = 4.0  # of parallax, from which a depth is sharp
_OUT_OF_SIGHT = 2.0  # a change of view that leaves the matcher little to find


class KeyframePolicy:
    def __init__(self) -> None:
        self._references: set[int] = set()  # since the last keyframe
        self._asked_ns = self._due_ns = 0
        self._passed_ns: int | None = None
        self.is_doubted, self._second_looks, self._burst = False, 0, 0

    def wants_keyframe(
        self, frame: CheckedFrame, tracked: Tracked, limits: KeyframeConfig, *, vouched: bool = False
    ) -> bool:
        """A long way through known places takes one too, since a back end places the robot by the latest."""
        self._references.add(tracked.reference)
        soon = 0 <= frame.stamp_ns - self._asked_ns < _PACE_NS
        unlike = tracked.found < _UNLIKE * limits.min_overlap and not (
            soon and self._is_hidden(frame, tracked, vouched)
        )
        is_new = tracked.view_change > 1 and not self._can_wait(frame, tracked, limits, vouched)
        is_shallow = self.may_retry(frame) and _runs_out_of_depths(frame, tracked)
        if is_new or unlike or is_shallow or len(self._references) > _MOST_REFERENCES:
            self._second_looks = 0
            return True
        # Keyframes in a burst and then none is also what a passer-by leaves who has dragged a parked camera.
        stopped = self._burst >= _DRAGGED and tracked.view_change < _STANDING
        due = (
            (self.is_doubted or stopped)
            and frame.stamp_ns - self._asked_ns >= _CLEAR_NS
            and self._second_looks < _SECOND_LOOKS
        )
        self._second_looks += due
        return due

    def doubt(self) -> None:
        """The latest keyframe has a loop that does not fit. Even a camera that stands takes another look."""
        self.is_doubted = True

    def may_retry(self, frame: CheckedFrame) -> bool:
        return not 0 <= frame.stamp_ns - self._asked_ns < _RETRY_NS

    def must_map_anew(self, frame: CheckedFrame, view_change: float, unseen_s: float) -> bool:
        """Whether a frame that the other sensors carry becomes a keyframe even if it matches nothing."""
        return not self.has_passer_by(frame) and (
            view_change > _OUT_OF_SIGHT or unseen_s > LONGEST_PASSING_NS / 1e9
        )

    def is_unsure(
        self, frame: CheckedFrame, tracked: Tracked, limits: KeyframeConfig, *, vouched: bool
    ) -> bool:
        """Whether the frame should wait for the matcher's word on its pose."""
        few = tracked.found < _UNSURE * limits.min_overlap
        return tracked.needs_depths or (few and not self._is_hidden(frame, tracked, vouched))

    def has_passer_by(self, frame: CheckedFrame) -> bool:
        return self._passed_ns is not None and 0 <= frame.stamp_ns - self._passed_ns < _CLEAR_NS

    def saw_passer_by(self, frame: CheckedFrame) -> None:
        self._passed_ns = frame.stamp_ns

    def asked_for_keyframe(self, frame: CheckedFrame) -> None:
        self._references.clear()
        self._burst = self._burst + 1 if frame.stamp_ns - self._asked_ns < _DRAGGED_NS else 1
        self._asked_ns, self.is_doubted = frame.stamp_ns, False
        self._due_ns = (
            min(max(self._due_ns, frame.stamp_ns - (_BURST - 1) * _PACE_NS), frame.stamp_ns) + _PACE_NS
        )

    def _can_wait(self, frame: CheckedFrame, tracked: Tracked, limits: KeyframeConfig, vouched: bool) -> bool:
        """Several keyframes together may hold a view that each of them lacks."""
        held = tracked.inliers.pixels[tracked.inliers.established].astype(np.float32)
        in_sight = count(tracked.view_changes < _OUT_OF_SIGHT)
        if len(held) < _PLENTY or not in_sight:
            return False
        if vouched and cv2.contourArea(cv2.convexHull(held)) > _UNLIKE * limits.min_overlap * frame.grey.size:
            return True
        return in_sight > 1 and 0 < self._due_ns - frame.stamp_ns <= _PACE_NS  # never so on new ground

    def _is_hidden(self, frame: CheckedFrame, tracked: Tracked, vouched: bool) -> bool:
        return vouched or (tracked.is_anchored and self.has_passer_by(frame))


def _runs_out_of_depths(frame: CheckedFrame, tracked: Tracked) -> bool:
    """Only landmarks with a depth hold one camera's position and unit. A keyframe gives the others theirs."""
    if tracked.scale != Scale.RELATIVE or has_depths(tracked.inliers.sharp):
        return False
    return tracked.parallax_rad * focal_px(frame.calibration) > _DEPTH_TOLERANCES * frame.max_error_px
