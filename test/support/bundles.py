"""Cameras along a path, and noisy tracks that pass through several of them."""

from dataclasses import dataclass

import numpy as np
from room_recordings import pose
from scipy.spatial.transform import Rotation

from wam_ros.estimator.tables import Landmarks, Observations
from wam_ros.geometry.rigid import invert, transform

FOCAL, NOISE_PX, DEPTH_NOISE = 500.0, 0.2, 1e-3


@dataclass
class Problem:
    true: np.ndarray
    rough: np.ndarray
    landmarks: Landmarks
    observations: Observations


def problem(cameras, *, depths=(2, 6), offset=0.0, wrong=0.05, skews=None, each=100, turns=1, seed=0):
    """Each camera hosts `each` landmarks, which the next three see. A share of those views is `wrong`."""
    rng, landmarks, observations = np.random.default_rng(seed), [], []
    true = np.array([pose((0, turns * index, 0), (0.2 * index, 0, 0.02 * index)) for index in range(cameras)])
    skews = np.zeros((cameras, 3)) if skews is None else skews
    for host in range(cameras - 1):
        ids, rays = each * host + np.arange(each), rng.uniform(-0.5, 0.5, (each, 2))
        inverse_depth = rng.uniform(1 / depths[1], 1 / depths[0], each)
        points = np.column_stack([rays, np.ones(each)]) / inverse_depth[:, None]
        points = transform(true[host], Rotation.from_rotvec(skews[host] * rays[:, 1:]).apply(points))
        guess = np.full(each, np.median(inverse_depth))
        landmarks.append(Landmarks(ids, np.full(each, host), rays, guess, guess, 10 * guess))
        for camera in range(host, min(host + 4, cameras)):
            seen = still = transform(invert(true[camera]), points)
            for _ in range(4):  # the row that sees a point depends on the turn at that row
                seen = Rotation.from_rotvec(-skews[camera] * seen[:, 1:2] / seen[:, 2:]).apply(still)
            noise_px = np.where(rng.random((each, 1)) < wrong, 20, NOISE_PX) * (camera > host)
            ray = seen[:, :2] / seen[:, 2:] + rng.normal(size=(each, 2)) * noise_px / FOCAL
            measured = 1 / seen[:, 2] + offset + rng.normal(0, DEPTH_NOISE, each)
            observations.append(
                Observations(ids, np.full(each, camera), ray, measured, np.ones(each), np.zeros(each))
            )
    rough = true @ [np.eye(4), *(pose(rng.normal(0, 0.2, 3), rng.normal(0, 0.01, 3)) for _ in true[1:])]
    seen = Observations.joined(observations)
    return Problem(true, rough, Landmarks.joined(landmarks), seen[np.argsort(seen.landmark, kind="stable")])
