"""Names what is wrong with an IMU that cannot be describing the camera's motion."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from wam_ros.estimator.preintegration import GRAVITY, Preintegrated

_LARGEST_BIAS = 0.3  # rad/s, several times that of any gyroscope
_CAMERA_ERROR = np.radians(0.3)  # of a step's turn, on poor video
_UNEXPLAINED = 0.2  # the share of the camera's turning that a sound IMU may leave: a mount off by 12°
_DEGREES = 10.0  # a gyroscope that reads this many times too much counts in degrees


class ImuFaultError(Exception):
    """Its message is for the user. An empty one means that an earlier fault has not been disproved."""


def check_acceleration(steps: Sequence[Preintegrated]) -> None:
    """Over a second or so, a robot's own acceleration is small beside gravity."""
    mean = float(np.median([np.linalg.norm(step.velocity) / step.seconds for step in steps]))
    spinning = (
        max(float(np.abs(step.rates).max()) * step.seconds for step in steps) > 1
    )  # which averages it out
    if abs(mean / GRAVITY - 1) < 0.4 or (spinning and mean < GRAVITY):
        return
    cause = "its readings seem to be in g" if 0.6 < mean < 1.4 else "it must read m/s², with gravity in it"
    raise ImuFaultError(f"the accelerometer reads {mean:.2f} where gravity is 9.81 m/s²: {cause}")


def check_turns(
    steps: Sequence[Preintegrated], seen: np.ndarray, errors: np.ndarray, bias: np.ndarray
) -> bool:
    """Whether the camera has turned enough to show that the gyroscope agrees with it.

    `steps` are without a bias. The camera's (N, 3) turns are `seen`, and the best `bias` leaves `errors`.
    """
    seconds = np.array([[step.seconds] for step in steps])
    turning = _typical(seen - seconds * seen.sum(axis=0) / seconds.sum())  # a steady turn could be a bias
    allowed = max(_CAMERA_ERROR, _UNEXPLAINED * turning)
    if _typical(errors) < allowed and np.linalg.norm(bias) < _LARGEST_BIAS:
        return allowed > _CAMERA_ERROR
    rates = np.array([step.rates.mean(axis=0) for step in steps])
    if _typical(rates * seconds) > _DEGREES * _typical(seen):
        raise ImuFaultError(
            "the gyroscope turns far more than the camera: its readings seem to be in degrees"
        )
    felt = Rotation.from_matrix([step.rotation for step in steps]).as_rotvec()
    left, _, right = np.linalg.svd((seen - seen.mean(axis=0)).T @ (felt - felt.mean(axis=0)))
    left[:, 2] *= np.linalg.det(left @ right)
    angle = np.degrees(Rotation.from_matrix(left @ right).magnitude())
    raise ImuFaultError(
        f"the gyroscope contradicts the camera's rotation, as if its mount were {angle:.0f}° off: "
        "check the mount, and that both are stamped by one clock"
    )


def _typical(vectors: np.ndarray) -> float:
    return float(np.median(np.linalg.norm(vectors, axis=1)))
