"""Normal equations whose unknowns are DOF for each free camera, and then those that all share."""

import numpy as np

DOF = 9  # a camera's rotation, translation and skew
SHARED, OFFSET, LENS = 3, 0, slice(1, 3)  # a measured inverse depth less the true one, and the lens's error

_RIDGE = 1e-6  # keeps an unknown that nothing constrains where it is
_HELD = 1e30


class NormalEquations:
    """The Hessian is DOF×DOF blocks. `pairs` lists those of a sparse one, as (2, N) places sorted by row."""

    def __init__(self, block_of: np.ndarray, pairs: np.ndarray | None) -> None:
        self._block_of, self._pairs, size = block_of, pairs, DOF * len(block_of) + SHARED
        self.blocks = np.zeros((block_of.size if pairs is None else pairs.shape[1], DOF, DOF))
        self.shared_rows, self.gradient = np.zeros((SHARED, size)), np.zeros(size)
        self.cost = np.zeros(1)

    def add(self, places: np.ndarray, hessian: np.ndarray, gradient: np.ndarray, cost: float) -> None:
        """Adds a dense part over some cameras and what all share. One that is held has the place -1."""
        count, free = len(places), places >= 0
        chosen = places[free]
        blocks = hessian[:-SHARED, :-SHARED].reshape(count, DOF, count, DOF).swapaxes(1, 2)
        self.blocks[self._block_of[np.ix_(chosen, chosen)]] += blocks[free][:, free]
        own = np.append(DOF * places[:, None] + np.arange(DOF), np.arange(-SHARED, 0) + len(self.gradient))
        kept = own >= 0
        self.shared_rows[:, own[kept]] += hessian[-SHARED:, kept]
        self.gradient[own[kept]] += gradient[kept]
        self.cost += cost

    def add_skew_prior(self, places: np.ndarray, skews: np.ndarray, information: float) -> None:
        self.blocks[self._block_of[places, places], 6:, 6:] += np.eye(3) * information
        self.gradient[:-SHARED].reshape(-1, DOF)[places, 6:] += skews * information
        self.cost += np.vdot(skews, skews) * information

    def discount_lens(self, share: float) -> None:
        """Keeps that share of what they say of the lens. For the rest, it counts as known."""
        self.shared_rows[LENS] *= share
        self.shared_rows[OFFSET, -SHARED:][LENS] *= share
        self.gradient[-SHARED:][LENS] *= share

    def block(self, place: int | np.ndarray) -> np.ndarray:
        """A camera's information, with everything else held."""
        return self.blocks[self._block_of[place, place]] + _RIDGE * np.eye(DOF)

    def dense(self) -> np.ndarray:
        count, size = len(self._block_of), len(self.gradient)
        hessian = np.empty((size, size))
        blocks = self.blocks.reshape(count, count, DOF, DOF).swapaxes(1, 2)
        hessian[:-SHARED, :-SHARED] = blocks.reshape(DOF * count, DOF * count)
        hessian[-SHARED:], hessian[:, -SHARED:] = self.shared_rows, self.shared_rows.T
        return hessian

    def covariance(self) -> np.ndarray:
        """Of all the unknowns, given the offset."""
        hessian = self.dense()
        hessian[OFFSET - SHARED, OFFSET - SHARED] += _HELD
        scales = (np.abs(hessian.diagonal()) + _RIDGE) ** -0.5
        values, vectors = np.linalg.eigh(hessian * np.outer(scales, scales))
        root = scales[:, None] * vectors / np.sqrt(np.maximum(values, 1e-12))
        return root @ root.T

    def solve(self, damping: float, *, with_offset: bool) -> np.ndarray:
        """The Levenberg-Marquardt step."""
        held = np.zeros(len(self.gradient))
        held[OFFSET - SHARED] = 0.0 if with_offset else _HELD
        if self._pairs is None:
            hessian = self.dense()
            hessian.flat[:: len(held) + 1] += damping * np.abs(hessian.diagonal()) + _RIDGE + held
            return np.linalg.solve(hessian, -self.gradient)
        across, solved = self._eliminate_cameras(damping)
        own = self.shared_rows[:, -SHARED:]
        own = (
            own
            + np.diag(damping * np.abs(own.diagonal()) + _RIDGE + held[-SHARED:])
            - across @ solved[:, :-1]
        )
        shared = np.linalg.solve(own, across @ solved[:, -1] - self.gradient[-SHARED:])
        return np.append(-solved @ np.append(shared, 1.0), shared)

    def shared_information(self) -> np.ndarray:
        """SHARED square, with the cameras free."""
        across, solved = self._eliminate_cameras(0.0)
        return self.shared_rows[:, -SHARED:] - across @ solved[:, :-1]

    def _eliminate_cameras(self, damping: float) -> tuple[np.ndarray, np.ndarray]:
        """The shared rows over the cameras, and the cameras' solutions for those and for the gradient."""
        from wam_ros.estimator.banded import solve_blocks  # SciPy is slow to import

        across, count = self.shared_rows[:, :-SHARED], len(self._block_of)
        pairs = np.indices((count, count)).reshape(2, -1) if self._pairs is None else self._pairs
        sides = np.column_stack([across.T, self.gradient[:-SHARED]])
        return across, solve_blocks(self.blocks, pairs, sides, damping, _RIDGE)
