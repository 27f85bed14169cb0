"""Odometry's velocity against the truth, and whether its claimed uncertainty matches its real error."""

from collections.abc import Iterable, Sequence

import numpy as np

from wam_ros.core.events import UNKNOWN_VARIANCE, Odometry
from wam_ros.io.trajectories import Trajectory
from wam_ros.runner.trajectory_errors import compare

_HALF_SPAN_NS = 25_000_000  # the true velocity is a central difference over twice this


def consistency(odometry: Iterable[Odometry], truth: Trajectory, scale: float) -> dict[str, float | None]:
    """Over the longest segment, with its first pose aligned, since that is where its covariance begins.

    Errors and sigmas are root mean squares of 3D lengths. `scale` turns odometry's units into metres.
    """
    odometry = list(odometry)
    segments, counts = np.unique([event.segment for event in odometry], return_counts=True)
    events = [event for event in odometry if event.segment == segments[counts.argmax()]]
    known = [(event, pose) for event in events if (pose := truth.at(event.stamp_ns)) is not None]
    velocity_errors, velocity_variances = [], []
    for event, pose in known:
        before, after = (truth.at(event.stamp_ns + sign * _HALF_SPAN_NS) for sign in (-1, 1))
        variance = np.trace(event.twist_covariance[3:, 3:])
        if before is not None and after is not None and variance < UNKNOWN_VARIANCE:
            true = (after - before)[:3, 3] @ pose[:3, :3] * 1e9 / (2 * _HALF_SPAN_NS)
            velocity_errors.append(np.sum((scale * event.twist[3:] - true) ** 2))
            velocity_variances.append(scale**2 * variance)
    position_errors: Sequence[float] = []
    if len(known) > 1:
        path = Trajectory.from_poses((event.stamp_ns, event.odom_from_camera.copy()) for event, _ in known)
        path.poses[:, :3, 3] *= scale
        true_path = Trajectory.from_poses((event.stamp_ns, pose) for event, pose in known)
        position_errors = (compare(path, true_path, "origin").position_errors ** 2).tolist()
    return {
        "velocity_rmse_m_s": _root_mean(velocity_errors),
        "velocity_sigma_m_s": _root_mean(velocity_variances),
        "position_rmse_m": _root_mean(position_errors),
        "position_sigma_m": _root_mean([scale**2 * np.trace(event.covariance[3:, 3:]) for event, _ in known]),
    }


def _root_mean(squares: Sequence[float]) -> float | None:
    return float(np.sqrt(np.mean(squares))) if len(squares) else None
