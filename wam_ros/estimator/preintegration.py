"""An IMU's readings between two moments, summed up as one measurement (Forster et al. 2017).

The errors are ordered [rotation, velocity, position]. The rotation's is applied on the right, and the others
are in the first moment's axes.
"""

from dataclasses import dataclass

import numpy as np

from wam_ros.core.native import call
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
    rate: np.ndarray  # (3,): the angular velocity at the end
    pieces: ImuPieces


def preintegrate(pieces: ImuPieces, bias: np.ndarray) -> Preintegrated:
    """Each piece's acceleration acts in the axes half way through it.

    The paper's recursions are unrolled into sums: a turn that errs in one piece swings all that is gained
    after it.
    """
    out, bias = np.empty(150), np.ascontiguousarray(bias, float)
    call("preintegrate", pieces.seconds, pieces.readings, pieces.variances, bias, out, len(pieces.seconds))
    return Preintegrated(
        sum(pieces.seconds.tolist()), out[:9].reshape(3, 3), out[9:12], out[12:15],
        out[15:69].reshape(9, 6), out[69:].reshape(9, 9), pieces.readings[-1, :3] - bias[:3], pieces,
    )  # fmt: skip
