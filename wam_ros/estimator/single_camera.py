"""Bundle adjustment of one camera against held ones. Every frame needs it, so it is all `kernels/pose.c`."""

from dataclasses import dataclass

import numpy as np

from wam_ros.core.native import call
from wam_ros.estimator.bundle import Noise
from wam_ros.estimator.equations import DOF
from wam_ros.estimator.tables import Cameras, Landmarks


@dataclass(frozen=True, eq=False)
class CameraSolution:
    pose: np.ndarray
    skew: np.ndarray
    noise: Noise
    inverse_depth: np.ndarray  # (N,) of the landmarks
    ray_errors: np.ndarray  # (N,)
    covariance: np.ndarray  # DOF square, as if the observations were independent
    correlation: float


def solve_camera(
    hosts: Cameras,
    landmarks: Landmarks,
    rays: np.ndarray,
    inverse_depths: np.ndarray,
    pose: np.ndarray,
    noises: tuple[Noise, Noise],
    *,
    iterations: int,
    offset: float,
    depth_share: float,
) -> CameraSolution:
    """As `Bundle.solve`, for a camera that sees each landmark along one of the (N, 2) `rays`, at a measured
    inverse depth or NaN. `noises` are the first and the least."""
    (first, least), count = noises, len(landmarks)
    poses, skews = np.concatenate([hosts.pose, pose[None]]), np.concatenate([hosts.skew, np.zeros((1, 3))])
    noise = np.array([first.ray, first.inverse_depth, first.skew, least.ray, least.inverse_depth])
    found, covariance = np.empty((2, count)), np.empty(DOF * DOF + 1)
    columns = landmarks.prior_mean, landmarks.prior_sigma, rays, inverse_depths
    call(
        "fit_pose", poses, skews, landmarks.host, landmarks.ray,
        *(np.ascontiguousarray(column, float) for column in columns), noise, found, covariance,
        count, len(hosts), iterations, float(offset), float(depth_share),
    )  # fmt: skip
    return CameraSolution(
        poses[-1], skews[-1], Noise(*noise[:3].tolist()), found[0], found[1],
        covariance[:-1].reshape(DOF, DOF), float(covariance[-1]),
    )  # fmt: skip
