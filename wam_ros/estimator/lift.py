"""Tells a ride in a lift from a faulty accelerometer. In a lift, all that the camera sees moves with it."""

import math
from collections.abc import Sequence

import numpy as np

from wam_ros.core.events import Notice
from wam_ros.estimator.nodes import Node, NodeChain
from wam_ros.estimator.preintegration import GRAVITY
from wam_ros.estimator.quadratic import pose_of
from wam_ros.estimator.trail import Step

RIDE = Notice(
    "lift",
    "the accelerometer felt a rise or a fall that the camera did not see, as in a lift: starting a new part "
    "of the map",
    "imu",
)
_LEAST_SPEED = 0.1  # m/s. The slowest lifts, for wheelchairs, reach 0.15.
_MOST_ACCELERATION = 2.0  # m/s², beyond what passengers bear


def is_ride(chain: NodeChain, steps: Sequence[Step]) -> bool:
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
    is_gentle = np.abs(gained[:, 2:] / seconds).max() < _MOST_ACCELERATION
    return bool(
        is_gentle and abs(upwards) > max(_LEAST_SPEED, 3 * math.hypot(*aside), 3 * np.abs(speeds[:, 2]).max())
    )
