"""The last seconds of motion, as each sensor measured it by itself. Sensors are examined on it, and the
window's nodes are built from it."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from wam_ros.core.events import Revision
from wam_ros.estimator.footing import UNKNOWN_UNIT
from wam_ros.estimator.motion_factors import (
    KEYFRAME_RAD,
    MOTION_ERROR,
    Measured,
    Readings,
    camera_factor,
    drift_factor,
    step_covariance,
)
from wam_ros.estimator.motion_state import WHEELS, Moment, Sighting
from wam_ros.geometry.rigid import invert, make_pose
from wam_ros.geometry.similarity import rigid_part
from wam_ros.sensors.motion_sensors import MotionSensors

MOST_STEPS = 50  # about ten seconds, in which even a slow robot changes its speed

PoseOf = Callable[[int], np.ndarray | None]  # a keyframe's similarity in the map, while it is there


@dataclass(eq=False)
class Step:
    """From one moment to the next."""

    start_ns: int
    moment: Moment
    anchor: Moment  # the last one before it that the camera placed
    readings: Readings
    motion: np.ndarray | None = None  # the camera's from the anchor, in the map's units
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))
    seen: Measured | None = None  # that motion as a factor
    tied: bool = False  # whether its keyframes' landmarks have stood in for that factor
    believed: set[str] = field(default_factory=set)  # the other sensors whose readings count
    unit_variance: float = 0.0  # of the logarithm of one camera's unit, as a keyframe has taken it over

    @property
    def drift(self) -> Measured:
        """Of one camera's unit, which a lens's error also changes as it travels."""
        travelled = 0.0 if self.moment.metric else MOTION_ERROR**2 * self.parallax_rad / KEYFRAME_RAD
        return drift_factor(self.unit_variance + travelled)

    @property
    def begins_unit(self) -> bool:
        return self.unit_variance >= UNKNOWN_UNIT**2

    @property
    def seconds(self) -> float:
        return (self.moment.stamp_ns - self.start_ns) / 1e9

    @property
    def ends(self) -> tuple[Sighting, Sighting]:
        assert self.anchor.sighting and self.moment.sighting
        return self.anchor.sighting, self.moment.sighting

    @property
    def is_seen(self) -> bool:
        """Whether the camera measured just this step."""
        return self.motion is not None and self.anchor.stamp_ns == self.start_ns

    @property
    def parallax_rad(self) -> float:
        if self.motion is None:
            return 0.0
        return float(np.linalg.norm(self.motion[:3, 3])) * self.ends[1].inverse_depth

    def covers(self, sensor: str) -> bool:
        return (self.readings.wheels if sensor == WHEELS else self.readings.imu) is not None

    def look(self, pose_of: PoseOf) -> None:
        """Takes the camera's motion from the map as it is now."""
        if not (self.moment.sighting and self.moment.sighting.linked):
            return
        first, second = (pose_of(end.keyframe) for end in self.ends)
        if first is not None and second is not None:
            before, after = (
                first @ self.ends[0].keyframe_from_camera,
                second @ self.ends[1].keyframe_from_camera,
            )
            self.motion = invert(rigid_part(before)) @ rigid_part(after)
            seconds = (self.moment.stamp_ns - self.anchor.stamp_ns) / 1e9
            self.covariance = step_covariance(self.motion, self.ends, seconds)
            self.seen = camera_factor(self.motion, self.ends, self.covariance)

    def read(self, sensors: MotionSensors, calibration: np.ndarray) -> None:
        """Sums the samples again, if the calibration has changed or more of them may have come."""
        if not self.readings.suit(calibration):
            self.readings = Readings.between(sensors, (self.start_ns, self.moment.stamp_ns), calibration)


class Trail:
    def __init__(self, first: Moment, pose_of: PoseOf) -> None:
        """The camera placed the first moment."""
        self.pose_of = pose_of
        self.steps: deque[Step] = deque(maxlen=MOST_STEPS)
        self.anchor, self.stamp_ns = first, first.stamp_ns
        self.count = 0  # of all the steps so far

    def add(self, step: Step) -> None:
        self.steps.append(step)
        self.count += 1
        self.anchor, self.stamp_ns = (
            step.moment if step.moment.sighting else self.anchor,
            step.moment.stamp_ns,
        )

    def revise(self, revision: Revision) -> None:
        def revised(moment: Moment) -> Moment:
            old = moment.sighting
            if not old or (moment.stamp_ns, old.keyframe) != (revision.stamp_ns, revision.keyframe):
                return moment
            return replace(moment, sighting=replace(old, keyframe_from_camera=revision.keyframe_from_camera))

        self.anchor = revised(self.anchor)
        for step in self.steps:
            step.moment, step.anchor = revised(step.moment), revised(step.anchor)

    def anchor_turn(self) -> np.ndarray | None:
        """The first camera's rotation in the map at the anchor. None if its keyframe has been retired."""
        if not (sighting := self.anchor.sighting) or (keyframe := self.pose_of(sighting.keyframe)) is None:
            return None
        return rigid_part(keyframe)[:3, :3] @ sighting.keyframe_from_first

    def latest(self, holds: Callable[[Step], object]) -> list[Step]:
        """The unbroken run of the latest steps that the camera measured in one unit, and that `holds`."""
        run: list[Step] = []
        for step in reversed(self.steps):
            if not (step.is_seen and not step.begins_unit and holds(step)):
                break
            run.append(step)
        return run[::-1]


def path_of(run: Sequence[Step]) -> tuple[np.ndarray, np.ndarray]:
    """(N + 1, 4, 4) each: the first camera's axes at the position of the camera that was tracked, in the
    map's units, and where that camera is on the first, in metres."""
    poses, mounts = [np.eye(4)], [run[0].ends[0].first_from_camera]
    for step in run:
        assert step.motion is not None
        poses.append(poses[-1] @ step.motion)
        mounts.append(step.ends[1].first_from_camera)
    turned = [pose @ make_pose(mount[:3, :3].T, (0, 0, 0)) for pose, mount in zip(poses, mounts, strict=True)]
    return np.array(turned), np.array(mounts)
