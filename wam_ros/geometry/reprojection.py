"""Points as a ray and an inverse depth in one camera, seen from another."""

from dataclasses import dataclass

import numpy as np

from wam_ros.core.native import call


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


def reproject_rays(
    second_from_first: np.ndarray,
    rays: np.ndarray,
    inverse_depth: np.ndarray,
    which: np.ndarray | None = None,
) -> Reprojection:
    """With (K, 4, 4) motions, `which` says the one that each ray takes."""
    out, in_front = np.empty((2, len(rays), 3)), np.empty(len(rays), bool)
    motions, rays, inverse_depth = (
        np.ascontiguousarray(each, float) for each in (second_from_first, rays, inverse_depth)
    )
    assert inverse_depth.shape == in_front.shape
    call("reproject", motions, which, rays, inverse_depth, out, in_front, len(rays))
    return Reprojection(out[0], out[1], in_front)
