"""The camera of a rig that is being tracked. Odometry always describes the first camera."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from wam_ros.core.events import Revision
from wam_ros.geometry.rigid import invert, make_pose, move_covariance
from wam_ros.geometry.similarity import adjoint
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.frame_set import FrameSet
from wam_ros.tracking.odometer import Carried, Fix

_STEADIER = 0.05  # by this much, another camera's images must correlate better than the lead's


@dataclass(frozen=True, eq=False)
class Lead:
    name: str | None = None  # None for the first camera
    first_from_lead: np.ndarray | None = None  # in the map's units
    mount: np.ndarray = field(default_factory=lambda: np.eye(4))  # the same in metres

    @classmethod
    def named(cls, name: str, frames: FrameSet, units_a_metre: float) -> "Lead":
        if name == frames.first.frame_id:
            return cls()
        return cls(name, mount=frames.cameras[name].first_from_camera).in_units(units_a_metre)

    def in_units(self, units_a_metre: float) -> "Lead":
        place = make_pose(self.mount[:3, :3], self.mount[:3, 3] * units_a_metre)
        return self if self.name is None else replace(self, first_from_lead=place)

    @property
    def place(self) -> np.ndarray:
        return np.eye(4) if self.first_from_lead is None else self.first_from_lead

    def frame(self, frames: FrameSet) -> CheckedFrame | None:
        if self.name is None:
            return frames.first
        return frames.cameras[self.name].frame if self.name in frames.cameras else None

    def pose(self, of_first: np.ndarray) -> np.ndarray:
        return of_first if self.first_from_lead is None else of_first @ self.first_from_lead

    def carried(self, of_first: Carried) -> Carried:
        if (place := self.first_from_lead) is None:
            return of_first
        return replace(
            of_first,
            pose=of_first.pose @ place,
            covariance=move_covariance(invert(place), of_first.covariance),
        )

    def first_pose(self, of_lead: np.ndarray) -> np.ndarray:
        return of_lead if self.first_from_lead is None else of_lead @ invert(self.first_from_lead)

    def first_covariance(self, of_lead: np.ndarray) -> np.ndarray:
        return of_lead if self.first_from_lead is None else move_covariance(self.first_from_lead, of_lead)

    def first_fix(self, fix: Fix) -> Fix:
        jacobian = np.eye(7) if self.first_from_lead is None else adjoint(self.first_from_lead)
        return Fix(
            self.first_pose(fix.pose), self.first_covariance(fix.own_covariance),
            jacobian @ fix.map_covariance @ jacobian.T, fix.scale,
            fix.keyframe, self.first_pose(fix.keyframe_from_camera), fix.inliers,
        )  # fmt: skip

    def first_revision(self, revision: Revision) -> Revision:
        return replace(revision, keyframe_from_camera=self.first_pose(revision.keyframe_from_camera))

    def successor(self, before: FrameSet, now: FrameSet) -> str | None:
        """The camera to take over from a lead that has failed, if one's view has clearly changed less."""
        steadiness = {name: _likeness(before.seeing(name), now.seeing(name)) for name in now.may_lead}
        own = steadiness.pop(self.name or now.first.frame_id, -1.0)
        best = max(steadiness, key=steadiness.__getitem__, default=None)
        return best if best is not None and steadiness[best] > own + _STEADIER else None


def _likeness(before: CheckedFrame | None, now: CheckedFrame | None) -> float:
    """The best correlation of two images under a shift. It is least for a camera that sees nothing now."""
    if before is None or now is None:
        return -1.0 if now is None else -0.5
    first, second = (cv2.resize(each.small, (64, 48), interpolation=cv2.INTER_AREA) for each in (before, now))
    return float(cv2.matchTemplate(first, second[6:-6, 8:-8], cv2.TM_CCOEFF_NORMED).max())
