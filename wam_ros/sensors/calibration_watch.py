"""Says when what the front end measures contradicts the camera's calibration."""

from collections.abc import Iterable

from wam_ros.core.calibration import UNLESS_TRUSTED, Calibration
from wam_ros.core.events import Correspondences, Event, Keyframe, Notice, Odometry
from wam_ros.sensors.focal_check import FocalCheck


class CalibrationWatch:
    """It listens to the front end, and `refusal` says when frames must no longer be given to that."""

    def __init__(self, *, trusting: bool = False) -> None:
        self.trusting, self._focal = trusting, FocalCheck()

    def refusal(self, calibration: Calibration | None) -> Notice | None:
        """Why frames with this calibration get no pose, if the images have refuted it."""
        if self.trusting or not self._focal.refuted or self._focal.refuted[0] != calibration:
            return None
        notice = self._focal.refuted[1]
        return Notice("refuted", f"{notice.message}, {UNLESS_TRUSTED}", notice.stream)

    def hear(self, events: Iterable[Event]) -> list[Notice]:
        """Takes the front end's events. What is wrong is repeated with each pose, for as long as it is."""
        is_posed = False
        for event in events:
            if isinstance(event, Keyframe | Correspondences):
                self._focal.add(event)
            elif isinstance(event, Odometry):
                is_posed = True
                self._focal.step()
        return self._notices() if is_posed else []

    def finish(self) -> list[Notice]:
        self._focal.finish()
        return self._notices()

    def _notices(self) -> list[Notice]:
        return [self._focal.notice] if self._focal.notice else []
