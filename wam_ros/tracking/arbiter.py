"""Whether to believe the camera when the IMU and the wheels say otherwise.

A robot has inertia, so if they part suddenly, the side that goes on smoothly wins, unless the IMU and the
wheels bear each other out. Otherwise the camera wins if one of them sides with it, or if it has checked
itself against lasting landmarks: new ones may lie on something that moves. That check is milder against an
IMU alone, and against wheels that have jolted. Wheels fail suddenly, but an IMU's error begins unnoticed and
then grows without bound.
"""

import math
from enum import Enum, auto

import numpy as np

from wam_ros.core.events import Notice
from wam_ros.geometry.camera import focal_px
from wam_ros.geometry.rigid import invert, to_vector
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.tracking.lead import Lead
from wam_ros.tracking.odometer import Carried
from wam_ros.tracking.prediction import Predictor
from wam_ros.tracking.tracker import MAX_COAST_S, Tracked, Tracker

LONGEST_DOUBT_S = 10.0  # a view that contradicts the other sensors for longer is no passer-by

CLEARLY = 3.0  # a gap that grows by this factor in one frame is sudden; steady drift at most doubles it
_FROZEN = Notice(
    "frozen",
    "the image is frozen: it repeats while the robot moves, so only the IMU or the wheels can give a pose; "
    "restart the camera's driver",
)


class _Side(Enum):
    CAMERA = auto()
    SENSORS = auto()


class Arbiter:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self.agrees = False  # the latest image was tracked to where the other sensors expected it
        self.is_stale = False  # the latest image is old or torn, so the matcher cannot place it either
        self.is_suspect = False  # it may be, so it overrules nothing
        self._is_frozen = False  # until the image changes
        self._apart_rad = math.inf  # the camera's last pose and the carried one, before they parted

    def track(
        self, tracker: Tracker, frame: CheckedFrame, lead: Lead, carried: Carried | None, has_passer_by: bool
    ) -> Tracked | None:
        """As the tracker's own, but it looks where the first camera has been `carried`."""
        halted_s = math.inf if frame.halted_ns is None else (frame.stamp_ns - frame.halted_ns) / 1e9
        just_halted, stays = halted_s < MAX_COAST_S, self._is_frozen and math.isfinite(halted_s)
        self.is_suspect = (
            frame.repeats or stays or (just_halted and self._predictor.feels_jolts(frame.stamp_ns, lead))
        )
        self.is_stale = self._is_frozen = self._is_frozen and self.is_suspect
        if self._is_frozen and not (frame.is_frozen or frame.is_blank):
            self._predictor.notices.append(_FROZEN)
        if self._is_frozen or frame.is_frozen:
            self.agrees = False
            return None
        carried = carried and lead.carried(carried)
        tracked, agrees = self._search(tracker, frame, lead, carried)
        leapt, self.agrees = self._leapt(tracker, frame, tracked, carried), agrees
        self.is_suspect = self.is_suspect and not _only_rises(tracked, carried, self._predictor.footing.up)
        if self.is_suspect and not frame.is_blank:
            self._is_frozen = not agrees
            self.is_stale = not agrees or (just_halted and carried is not None)
        if tracked is None or self.is_stale:
            return None
        if carried and (tracked.needs_depths or (agrees and _is_vaguer(frame, tracked, carried))):
            return None  # it would agree with any pose
        if agrees or carried is None:
            return tracked
        majority = self._predictor.majority(frame, tracked, lead)
        if majority is not False and (leapt is _Side.SENSORS or (carried.is_untested and leapt is None)):
            return tracked
        still = tracker.track(frame, carried.pose, carried.covariance)
        if still and self._predictor.agrees(frame, still, lead):
            return still
        if leapt is _Side.CAMERA:
            # Wheels do not feel a collision, so they overrule only the first frame after it.
            if tracker.unseen_s(frame) < MAX_COAST_S and self._predictor.feels_jolts(frame.stamp_ns, lead):
                self._apart_rad = 0.0
            self.is_stale = True
            return None
        rolls_on = carried.rests_on_wheels and not self._predictor.have_wheels_jolted(frame.stamp_ns)
        stands = majority or tracker.has_checked(tracked, is_wary=has_passer_by or rolls_on)
        return tracked if stands or self._predictor.unseen_s(frame) > LONGEST_DOUBT_S else None

    def _search(
        self, tracker: Tracker, frame: CheckedFrame, lead: Lead, carried: Carried | None
    ) -> tuple[Tracked | None, bool]:
        """Also says whether the pose agrees. A gyroscope alone is asked only about a suspect image."""
        tracked = tracker.track(frame, carried.pose if carried else None)
        if carried is None:
            return tracked, not (tracked and self.is_suspect) or self._predictor.agrees(frame, tracked, lead)
        if tracked and self._predictor.agrees(frame, tracked, lead):
            return tracked, True
        # A search around a wrong pose finds little, or the next tile of a pattern.
        tracked = max(filter(None, (tracked, tracker.track(frame))), key=lambda own: own.found, default=None)
        return tracked, tracked is not None and self._predictor.agrees(frame, tracked, lead)

    def _leapt(
        self, tracker: Tracker, frame: CheckedFrame, tracked: Tracked | None, carried: Carried | None
    ) -> _Side | None:
        """The side that has suddenly left the other, which has gone on smoothly. A camera that disagreed a
        frame ago may have its velocity from a passer-by, unless the sensors had leapt then too."""
        if carried is None:
            return None
        apart_rad = tracker.apart_rad(tracked.pose, carried.pose) if tracked else math.inf
        least_rad = max(CLEARLY * self._apart_rad, frame.max_error_px / focal_px(frame.calibration))
        were_together, self._apart_rad = self.agrees or self._apart_rad == 0, apart_rad
        if tracked is None or apart_rad <= least_rad:
            return None
        coasted = tracker.coasted(frame)
        if were_together and CLEARLY * tracker.apart_rad(tracked.pose, coasted) < apart_rad:
            self._apart_rad = 0.0
            return _Side.SENSORS
        return _Side.CAMERA if CLEARLY * tracker.apart_rad(carried.pose, coasted) < apart_rad else None


def _is_vaguer(frame: CheckedFrame, tracked: Tracked, carried: Carried) -> bool:
    """A pose that few landmarks give, in one corner, would anchor the other sensors to its own error."""
    weights = np.repeat([1.0, tracked.inverse_depth**2], 3)
    own, others = (weights @ each.covariance.diagonal() for each in (tracked, carried))
    least = (CLEARLY * frame.max_error_px / focal_px(frame.calibration)) ** 2
    return not carried.is_untested and bool(own > max(others, least))


def _only_rises(tracked: Tracked | None, carried: Carried | None, up: np.ndarray | None) -> bool:
    """As in a lift, where a camera without noise repeats too."""
    if tracked is None or carried is None or up is None:
        return False
    way = (carried.pose - tracked.pose)[:3, 3]
    swing = to_vector(invert(tracked.pose) @ carried.pose)[:3] / tracked.inverse_depth
    return bool(2 * (way @ up) ** 2 > way @ way + swing @ swing)
