"""Cameras, landmarks and their observations, as columns that the kernel reads."""

from dataclasses import dataclass

import numpy as np

from wam_ros.core.table import Table


@dataclass(frozen=True, eq=False)
class Cameras(Table):
    """A rolling shutter exposes each row at its own moment, and the camera turns meanwhile.

    That turn is estimated with the pose (Hedborg et al. 2012), so nobody has to know the shutter's speed.
    """

    pose: np.ndarray  # (K, 4, 4) world_from_camera, at the row of the principal point
    skew: np.ndarray  # (K, 3): the rotation vector for each unit of a ray's y

    @classmethod
    def unskewed(cls, poses: np.ndarray) -> "Cameras":
        return cls(poses, np.zeros((len(poses), 3)))


@dataclass(frozen=True, eq=False)
class Landmarks(Table):
    """Each is a ray and an inverse depth in its host camera, so distant points behave."""

    id: np.ndarray  # (N,) int64
    host: np.ndarray  # (N,) int64
    ray: np.ndarray  # (N, 2) float64
    inverse_depth: np.ndarray  # (N,)
    prior_mean: np.ndarray  # (N,): what is known of the inverse depth apart from the observations
    prior_sigma: np.ndarray  # (N,), finite

    def __post_init__(self) -> None:
        object.__setattr__(self, "host", np.ascontiguousarray(self.host, np.int64))
        object.__setattr__(self, "ray", np.ascontiguousarray(self.ray, float))

    @classmethod
    def none(cls) -> "Landmarks":
        return cls(np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 2)), *np.zeros((3, 0)))


@dataclass(frozen=True, eq=False)
class Observations(Table):
    """In a landmark's own host, only the inverse depth counts."""

    landmark: np.ndarray  # (M,) int64
    camera: np.ndarray  # (M,) int64
    ray: np.ndarray  # (M, 2)
    inverse_depth: np.ndarray  # (M,), measured; NaN where there is none
    weight: np.ndarray  # (M,): the noise of a usual ray over this one's
    slope: np.ndarray  # (M,): of the measured inverse depth, for a unit of the ray

    def __post_init__(self) -> None:
        object.__setattr__(self, "camera", np.ascontiguousarray(self.camera, np.int64))

    @classmethod
    def none(cls) -> "Observations":
        return cls(np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 2)), *np.zeros((3, 0)))
