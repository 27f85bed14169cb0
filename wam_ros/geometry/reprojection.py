"""Points as a ray and an inverse depth in one camera, seen from another."""

from dataclasses import dataclass

import numpy as np

_MIN_Z = 1e-3


@dataclass(frozen=True, eq=False)
class InverseDepths:
    """1/z with its standard deviation. Stereo and structured light have even noise in these terms."""

    value: np.ndarray  # (N,); finite also where unknown
    sigma: np.ndarray  # (N,); inf where unknown

    @classmethod
    def from_depth(cls, depth: np.ndarray, sigma: float | np.ndarray) -> "InverseDepths":
        known = np.isfinite(depth) & (depth > 0)
        return cls(np.where(known, 1 / np.where(known, depth, 1.0), 0.0), np.where(known, sigma, np.inf))

    @classmethod
    def unknown(cls, count: int) -> "InverseDepths":
        return cls(np.zeros(count), np.full(count, np.inf))

    @property
    def known(self) -> np.ndarray:
        return np.isfinite(self.sigma)

    @property
    def sharp(self) -> np.ndarray:
        """Which are known well enough to build on."""
        return self.sigma < 0.3 * self.value

    def __getitem__(self, index: np.ndarray) -> "InverseDepths":
        return InverseDepths(self.value[index], self.sigma[index])

    def filled(self, typical: float) -> "InverseDepths":
        """Unknown points get a weak prior, which keeps them in place when there is no parallax."""
        known = self.known
        return InverseDepths(np.where(known, self.value, typical), np.where(known, self.sigma, 2 * typical))


@dataclass(frozen=True, eq=False)
class Reprojection:
    seen: np.ndarray  # (N, 3): the ray and the inverse depth in the second camera
    by_depth: np.ndarray  # (N, 3): its derivative by the inverse depth in the first
    in_front: np.ndarray  # (N,) bool

    def by_pose(self) -> np.ndarray:
        """(N, 3, 6): the derivative of `seen` by a small motion of the second camera."""
        u, v, q = self.seen.T
        uv, qu, qv, zero = u * v, q * u, q * v, np.zeros_like(u)
        rows = [
            [uv, -1 - u * u, v, -q, zero, qu],
            [1 + v * v, -uv, -u, zero, -q, qv],
            [qv, -qu, zero, zero, zero, q * q],
        ]
        return np.ascontiguousarray(np.array(rows).transpose(2, 0, 1))


def reproject(rotated: np.ndarray, translation: np.ndarray, inverse_depth: np.ndarray) -> Reprojection:
    """`rotated` is R·(x, y, 1), (N, 3); `translation` is (3,) or (N, 3); both of second_from_first."""
    scaled = rotated + translation * inverse_depth[:, None]
    in_front = scaled[:, 2] > _MIN_Z
    z = np.maximum(scaled[:, 2:], _MIN_Z)
    scaled[:, 2] = inverse_depth
    seen = scaled / z
    numerator = np.array(translation)
    numerator[..., 2] = 1.0
    return Reprojection(seen, (numerator - seen * translation[..., 2:]) / z, in_front)


def reproject_rays(
    second_from_first: np.ndarray, rays: np.ndarray, inverse_depth: np.ndarray
) -> Reprojection:
    rotated = rays @ second_from_first[:3, :2].T + second_from_first[:3, 2]
    return reproject(rotated, second_from_first[:3, 3], inverse_depth)


def robust_sigma(errors: np.ndarray) -> float:
    """The standard deviation of zero-mean errors, from their median size."""
    return 1.4826 * median(np.abs(errors)) if len(errors) else 0.0


def median(values: np.ndarray) -> float:
    """As np.median for values that hold no NaN, whose checks cost more than the work on a thousand."""
    middle = (values.size - 1) // 2, values.size // 2
    ordered = np.partition(values, middle, axis=None)
    return float(ordered[middle[0]] + ordered[middle[1]]) / 2
