"""An IMU's readings between two moments, summed up as one measurement (Forster et al. 2017).

The errors are ordered [rotation, velocity, position]. The rotation's is applied on the right, and the others
are in the first moment's axes.
"""

from dataclasses import dataclass

import numpy as np

from wam_ros.geometry.rigid import rotations_of, skews
from wam_ros.sensors.imu_log import ImuPieces

GRAVITY = 9.81


@dataclass(frozen=True, eq=False)
class Preintegrated:
    """The motion of a body that starts at rest, in a frame that falls freely."""

    seconds: float
    rotation: np.ndarray  # 3×3
    velocity: np.ndarray  # (3,)
    position: np.ndarray  # (3,)
    by_bias: np.ndarray  # 9×6: the Jacobian by the gyroscope's and the accelerometer's biases
    covariance: np.ndarray  # 9×9
    rates: np.ndarray  # (2, 3): the angular velocity at the start and at the end


def preintegrate(pieces: ImuPieces, bias: np.ndarray) -> Preintegrated:
    """Each piece's acceleration acts in the axes half way through it.

    The paper's recursions are unrolled into sums: a turn that errs in one piece swings all that is gained
    after it.
    """
    seconds, readings = pieces.seconds[:, None], pieces.readings - bias
    halves = rotations_of(readings[:, :3] * seconds / 2)
    middles, rotation = np.empty_like(halves), np.eye(3)
    for index, half in enumerate(halves):
        middles[index] = rotation = rotation @ half
        rotation = rotation @ half
    length = float(seconds.sum())
    left = length - np.cumsum(seconds, axis=0) + seconds / 2
    gained = np.einsum("nij,nj->ni", middles, readings[:, 3:]) * seconds
    gained = np.stack([gained, gained * left])  # velocity and position
    total = gained.sum(axis=1)
    later = total[:, None] - np.cumsum(gained, axis=1) + gained / 2

    effects = np.zeros((len(seconds), 9, 6))  # of a unit impulse in each piece
    effects[:, :3, :3] = rotation.T @ middles
    effects[:, 3:6, :3], effects[:, 6:, :3] = -skews(later) @ middles
    effects[:, 3:6, 3:], effects[:, 6:, 3:] = middles, middles * left[:, None]
    weighted = effects * (pieces.variances.repeat(3, axis=1) * seconds)[:, None]
    covariance = (weighted @ effects.swapaxes(1, 2)).sum(axis=0)
    by_bias = -(effects * seconds[:, None]).sum(axis=0)
    return Preintegrated(length, rotation, total[0], total[1], by_bias, covariance, readings[[0, -1], :3])
