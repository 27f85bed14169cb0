"""Normal equations whose unknowns are DOF for each free camera, and then the offset of measured depths."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

DOF = 9  # a camera's rotation, translation and skew

_RIDGE = 1e-6  # keeps an unknown that nothing constrains where it is


class NormalEquations:
    """The Hessian is DOF×DOF blocks. `pairs` lists those of a sparse one, as (2, N) places sorted by row."""

    def __init__(self, block_of: np.ndarray, pairs: np.ndarray | None) -> None:
        self._block_of, self._pairs, size = block_of, pairs, DOF * len(block_of) + 1
        self.blocks = np.zeros((block_of.size if pairs is None else pairs.shape[1], DOF, DOF))
        self.offset_row, self.gradient = np.zeros(size), np.zeros(size)
        self.cost = np.zeros(1)

    def add(self, places: np.ndarray, hessian: np.ndarray, gradient: np.ndarray, cost: float) -> None:
        """Adds a dense part over some cameras and the offset. A camera that is held has the place -1."""
        count, free = len(places), places >= 0
        chosen = places[free]
        blocks = hessian[:-1, :-1].reshape(count, DOF, count, DOF).swapaxes(1, 2)
        self.blocks[self._block_of[np.ix_(chosen, chosen)]] += blocks[free][:, free]
        for total, part in ((self.offset_row, hessian[-1]), (self.gradient, gradient)):
            total[:-1].reshape(-1, DOF)[chosen] += part[:-1].reshape(-1, DOF)[free]
            total[-1] += part[-1]
        self.cost += cost

    def add_skew_prior(self, places: np.ndarray, skews: np.ndarray, information: float) -> None:
        self.blocks[self._block_of[places, places], 6:, 6:] += np.eye(3) * information
        self.gradient[:-1].reshape(-1, DOF)[places, 6:] += skews * information
        self.cost += np.vdot(skews, skews) * information

    def block(self, place: int | np.ndarray) -> np.ndarray:
        """A camera's information, with everything else held."""
        return self.blocks[self._block_of[place, place]] + _RIDGE * np.eye(DOF)

    def dense(self) -> np.ndarray:
        count, size = len(self._block_of), len(self.gradient)
        hessian = np.empty((size, size))
        hessian[:-1, :-1] = (
            self.blocks.reshape(count, count, DOF, DOF).swapaxes(1, 2).reshape(size - 1, size - 1)
        )
        hessian[-1] = hessian[:, -1] = self.offset_row
        return hessian

    def covariance(self) -> np.ndarray:
        """Of all the cameras' unknowns, given the offset."""
        hessian = self.dense()[:-1, :-1]
        scales = (np.abs(hessian.diagonal()) + _RIDGE) ** -0.5
        values, vectors = np.linalg.eigh(hessian * np.outer(scales, scales))
        root = scales[:, None] * vectors / np.sqrt(np.maximum(values, 1e-12))
        return root @ root.T

    def solve(self, damping: float, *, with_offset: bool) -> np.ndarray:
        """The Levenberg-Marquardt step."""
        step, size = np.zeros(len(self.gradient)), len(self.gradient) - (not with_offset)
        if self._pairs is None:
            hessian = self.dense()[:size, :size]
            hessian.flat[:: size + 1] += damping * np.abs(hessian.diagonal()) + _RIDGE
            step[:size] = np.linalg.solve(hessian, -self.gradient[:size])
            return step
        rows, columns = self._pairs
        starts, row = np.searchsorted(rows, np.arange(len(self._block_of) + 1)), self.offset_row[None]
        cameras = sparse.bsr_matrix((self.blocks, columns, starts), (len(step) - 1,) * 2)
        hessian = sparse.bmat([[cameras, row[:, :-1].T], [row[:, :-1], row[:, -1:]]], "csc")[:size, :size]
        hessian += sparse.diags(damping * np.abs(hessian.diagonal()) + _RIDGE)
        factor = splu(hessian.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
        step[:size] = factor.solve(-self.gradient[:size])
        return step
