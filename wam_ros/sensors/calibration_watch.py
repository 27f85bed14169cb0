"""Says when what the front end measures contradicts the camera's calibration."""

from collections.abc import Iterable

from wam_ros.core.calibration import UNLESS_TRUSTED, Calibration
from wam_ros.core.events import Correspondences, Event, Keyframe, Notice, Odometry
from wam_ros.core.motion import MotionSample, Mounts
from wam_ros.sensors.focal_check import FocalCheck
from wam_ros.sensors.scale_check import ScaleCheck


class CalibrationWatch:
    """It listens to the front end, and `refusal` says when frames must no longer be given to that."""

    def __init__(self, mode: str, *, trusting: bool = False) -> None:
        self.mounts, self.trusting = Mounts(), trusting
        self._focal, self._scale = FocalCheck(), ScaleCheck(mode)

    def refusal(self, calibration: Calibration | None) -> Notice | None:
        """Why frames with this calibration get no pose, if the images have refuted it."""
        if self.trusting or not self._focal.refuted or self._focal.refuted[0] != calibration:
            return None
        notice = self._focal.refuted[1]
        return Notice("refuted", f"{notice.message}, {UNLESS_TRUSTED}", notice.stream)

    def sense(self, sample: MotionSample) -> None:
        self._scale.sense(sample)

    def hear(self, events: Iterable[Event]) -> list[Notice]:
        """Takes the front end's events. What is wrong is repeated with each pose, for as long as it is."""
        is_posed = False
        for event in events:
            if isinstance(event, Keyframe | Correspondences):
                self._focal.add(event)
            elif isinstance(event, Odometry):
                is_posed = True
                self._focal.step()
                self._scale.add(event, self.mounts)
        return self._notices() if is_posed else []

    def finish(self) -> list[Notice]:
        self._focal.finish()
        return self._notices()

    def _notices(self) -> list[Notice]:
        return [*filter(None, [self._focal.notice]), *self._scale.notices]
