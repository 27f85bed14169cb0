"""What constrains poses besides landmarks."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from wam_ros.estimator.equations import DOF, SHARED
from wam_ros.estimator.tables import Cameras
from wam_ros.geometry.rigid import adjoint, invert, to_vector
from wam_ros.geometry.statistics import UNUSUAL, chi2

Linearised = tuple[np.ndarray, np.ndarray, float]


class Factor(Protocol):
    @property
    def cameras(self) -> np.ndarray: ...

    def linearise(self, cameras: Cameras, shared: np.ndarray) -> Linearised:
        """The Hessian, gradient and cost at its cameras' values, over their unknowns and the shared ones."""


@dataclass(frozen=True, eq=False)
class Prior:
    """A quadratic cost around fixed values. It is all that remains of what was marginalised."""

    cameras: np.ndarray
    values: Cameras
    shared: np.ndarray
    hessian: np.ndarray  # (DOF·K + SHARED) square
    gradient: np.ndarray

    @classmethod
    def on_shared(cls, sigmas: np.ndarray) -> "Prior":
        none = Cameras.unskewed(np.zeros((0, 4, 4)))
        return cls(np.zeros(0, int), none, np.zeros(SHARED), np.diag(sigmas**-2), np.zeros(SHARED))

    def linearise(self, cameras: Cameras, shared: np.ndarray) -> Linearised:
        moves = [
            to_vector(invert(then) @ now) for then, now in zip(self.values.pose, cameras.pose, strict=True)
        ]
        change = np.append(
            np.hstack([np.reshape(moves, (-1, 6)), cameras.skew - self.values.skew]), shared - self.shared
        )
        gradient = self.gradient + self.hessian @ change
        return self.hessian, gradient, float(change @ (self.gradient + gradient))


@dataclass(frozen=True, eq=False)
class Between:
    """A measured relative pose, under Cauchy's kernel."""

    cameras: np.ndarray  # (2,)
    first_from_second: np.ndarray
    information: np.ndarray  # 6×6

    def linearise(self, cameras: Cameras, shared: np.ndarray) -> Linearised:
        second_from_first = invert(cameras.pose[1]) @ cameras.pose[0]
        error = to_vector(invert(second_from_first @ self.first_from_second))
        jacobian = np.hstack([-adjoint(second_from_first) @ np.eye(6, DOF), np.eye(6, DOF + SHARED)])
        misfit = float(error @ self.information @ error) / chi2(6, UNUSUAL)
        weighted = jacobian.T @ self.information / (1 + misfit)
        return weighted @ jacobian, weighted @ error, chi2(6, UNUSUAL) * float(np.log1p(misfit))
