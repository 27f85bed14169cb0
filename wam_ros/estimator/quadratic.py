"""Gaussians over named variables, in information form. Priors and linearised factors are all of this kind.

A variable's value is a flat array: a 4×4 pose and then plain numbers, or fewer than 16 plain numbers.
Its change is [rotation, translation] on the right of the pose, and then the changes of the numbers.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain

import numpy as np

from wam_ros.geometry.rigid import from_vector, invert, to_vector

Values = Mapping[Hashable, np.ndarray]

_POSE = 16
_RIDGE = 1e-6  # makes an unknown that nothing constrains harmless


def with_pose(pose: np.ndarray, *numbers: np.ndarray | float) -> np.ndarray:
    return np.concatenate([pose.ravel(), *map(np.ravel, numbers)])


def pose_of(value: np.ndarray) -> np.ndarray:
    return value[:_POSE].reshape(4, 4)


def numbers_of(value: np.ndarray) -> np.ndarray:
    """A view that is indexed as a change is. Its first six entries mean nothing."""
    return value[_POSE - 6 :]


def freedom(value: np.ndarray) -> int:
    return len(value) - _POSE + 6 if len(value) >= _POSE else len(value)


def moved(value: np.ndarray, change: np.ndarray) -> np.ndarray:
    if len(value) < _POSE:
        return value + change
    return np.concatenate([(pose_of(value) @ from_vector(change[:6])).ravel(), value[_POSE:] + change[6:]])


def change_between(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    if len(before) < _POSE:
        return after - before
    if before is after:
        return np.zeros(freedom(before))
    return np.concatenate([to_vector(invert(pose_of(before)) @ pose_of(after)), (after - before)[_POSE:]])


def starts_of(values: Values) -> dict[Hashable, int]:
    """Where each variable's unknowns begin."""
    return dict(zip(values, accumulate(map(freedom, values.values()), initial=0), strict=False))


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The cost xᵀHx + 2gᵀx of a change x from `values`, in their order."""

    values: Values
    hessian: np.ndarray
    gradient: np.ndarray

    @classmethod
    def around(cls, values: Values, information: np.ndarray | None = None) -> "Quadratic":
        """Without `information`, it says nothing."""
        size = sum(map(freedom, values.values()))
        return cls(
            dict(values), np.zeros((size, size)) if information is None else information, np.zeros(size)
        )

    def unknowns(self, keys: Iterable[Hashable]) -> np.ndarray:
        starts = self._starts
        ranges = (range(starts[key], starts[key] + freedom(self.values[key])) for key in keys)
        return np.fromiter(chain.from_iterable(ranges), int)

    def at(self, values: Values) -> "Quadratic":
        """The same cost around `values`, which hold all of its variables and may hold more.

        The Hessian stays that of the first estimates.
        """
        total = Quadratic.around(values)
        total.absorb(self)
        return total

    def absorb(self, other: "Quadratic", weight: float = 1.0) -> None:
        """Adds a cost over some of its variables, in place."""
        if other.values:
            change = np.concatenate(
                [change_between(own, self.values[key]) for key, own in other.values.items()]
            )
            own = self.unknowns(other.values)
            rows = self.hessian[own]  # in half of the time that indexing by both axes takes
            rows[:, own] += weight * other.hessian
            self.hessian[own] = rows
            self.gradient[own] += weight * (other.gradient + other.hessian @ change)

    def __add__(self, other: "Quadratic") -> "Quadratic":
        """Around the values of `other`, where both have one."""
        total = self.at({**self.values, **other.values})
        total.absorb(other)
        return total

    def without(self, keys: Collection[Hashable]) -> "Quadratic":
        """Marginalises those of the variables that it has, by the Schur complement."""
        values = {key: value for key, value in self.values.items() if key not in keys}
        kept, gone = self.unknowns(values), self.unknowns(key for key in self.values if key in keys)
        shared, own = (self.hessian[gone].take(columns, 1) for columns in (kept, gone))
        own.flat[:: len(own) + 1] += _RIDGE + 1e-13 * own.diagonal()
        gain = np.linalg.solve(own, shared).T
        hessian = self.hessian[kept].take(kept, 1) - gain @ shared
        return Quadratic(values, (hessian + hessian.T) / 2, self.gradient[kept] - gain @ self.gradient[gone])

    def loosened(self, key: Hashable, part: slice, variances: np.ndarray) -> "Quadratic":
        """After some of a variable's unknowns have taken a random step."""
        own = self.unknowns([key])[part]
        gain = np.linalg.solve(self.hessian[np.ix_(own, own)] + np.diag(1 / variances), self.hessian[own]).T
        return Quadratic(
            self.values, self.hessian - gain @ self.hessian[own], self.gradient - gain @ self.gradient[own]
        )

    def loosened_along(self, step: np.ndarray) -> "Quadratic":
        """After all its unknowns have taken a random multiple of this step, of variance one."""
        pull = self.hessian @ step
        gain = pull / (1 + step @ pull)
        return Quadratic(
            self.values, self.hessian - np.outer(gain, pull), self.gradient - gain * (step @ self.gradient)
        )

    def values_after(self, change: np.ndarray) -> dict[Hashable, np.ndarray]:
        starts = self._starts
        return {
            key: moved(value, change[starts[key] : starts[key] + freedom(value)])
            for key, value in self.values.items()
        }

    @cached_property
    def _starts(self) -> dict[Hashable, int]:
        return starts_of(self.values)
