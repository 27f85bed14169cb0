"""Tells a ride in a lift from a faulty accelerometer. In a lift, all that the camera sees moves with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wam_ros.core.events import Notice
from wam_ros.estimator.nodes import Node, NodeChain
from wam_ros.estimator.preintegration import GRAVITY
from wam_ros.estimator.quadratic import pose_of
from wam_ros.estimator.trail import Step
from wam_ros.estimator.trust import LEAST_STEPS
from wam_ros.geometry.assumptions import ACCELERATION

RIDE = Notice(
    "lift",
    "the accelerometer feels a rise or a fall that the camera does not see, so it is left out: if that "
    "ends as a lift's does, a new part of the map begins",
    "imu",
)
_LEAST_SPEED = 0.1  # m/s. The slowest lifts, for wheelchairs, reach 0.15.
_LONGEST_NS = 10**10  # in which a lift would reach 10 m/s, as only the fastest do


@dataclass(frozen=True)
class Rise:
    """A vertical acceleration that only the accelerometer feels. A lift's ends, and a fault's stays."""

    since_ns: int
    before: float  # the accelerometer's reading of gravity, m/s²
    during: float

    @classmethod
    def found(cls, chain: NodeChain, steps: Sequence[Step], since_ns: int) -> "Rise | None":
        """In the trail's steps, of which those since that time have failed their test."""
        before, during = (
            [own for own in steps if (own.start_ns >= since_ns) == late] for late in (False, True)
        )
        if not _is_vertical(chain, chain.steps[-2 * LEAST_STEPS :]):
            return None
        return cls(since_ns, _force(before) if before else GRAVITY, _force(during))

    def has_ended(self, steps: Sequence[Step]) -> bool:
        force = _force(steps[-LEAST_STEPS:])
        return (force - (self.before + self.during) / 2) * (self.during - self.before) < 0

    def is_overdue(self, stamp_ns: int) -> bool:
        return stamp_ns - self.since_ns > _LONGEST_NS


def _force(steps: Sequence[Step]) -> float:
    """NaN if the IMU was silent."""
    forces = [math.hypot(*imu.velocity) / imu.seconds for step in steps if (imu := step.readings.imu)]
    return float(np.median(forces)) if forces else math.nan


def _is_vertical(chain: NodeChain, steps: Sequence[Step]) -> bool:
    """Whether the speed that the accelerometer gained on the camera over these steps is all vertical."""
    steps = [step for step in steps if step.is_seen and Node(step.start_ns) in chain.nodes]
    imus = [step.readings.imu for step in steps if step.readings.imu]
    if len(steps) < 2 or len(imus) < len(steps):
        return False
    starts, ends = (
        np.array([pose_of(chain.nodes[Node(stamp)]) for stamp in stamps])
        for stamps in zip(*((step.start_ns, step.moment.stamp_ns) for step in steps), strict=True)
    )
    seconds, turns = (
        np.array([[step.seconds] for step in steps]),
        starts[:, :3, :3] @ pose_of(chain.calibration)[:3, :3].T,
    )
    gained = np.einsum("nij,nj->ni", turns, [imu.velocity for imu in imus]) - seconds * (0, 0, GRAVITY)
    # At the steps' middles, where the camera's speeds hold. Braking takes back what was gained before it.
    speeds = (ends - starts)[:, :3, 3] / seconds
    lead = gained.cumsum(axis=0) - gained / 2 - speeds
    *aside, upwards = max(lead[-1] - lead[:-1], key=np.linalg.norm)
    is_gentle = np.abs(gained[:, 2:] / seconds).max() < ACCELERATION
    return bool(
        is_gentle and abs(upwards) > max(_LEAST_SPEED, 3 * math.hypot(*aside), 3 * np.abs(speeds[:, 2]).max())
    )
