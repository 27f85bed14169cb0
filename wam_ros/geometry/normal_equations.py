"""Sparse normal equations, gathered from small dense parts."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu


class NormalEquations:
    def __init__(self, size: int) -> None:
        self._gradient = np.zeros(size)
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, unknowns: np.ndarray, hessian: np.ndarray, gradient: np.ndarray) -> None:
        self._gradient[unknowns] += gradient
        self._parts.append(
            (hessian.ravel(), unknowns.repeat(len(unknowns)), np.tile(unknowns, len(unknowns)))
        )

    def solve(
        self, eliminated: np.ndarray, eliminated_gradient: np.ndarray, held: np.ndarray, damping: float
    ) -> np.ndarray:
        """The step of the unknowns not marked in `held`, after a Schur complement's terms are subtracted."""
        size, free = len(self._gradient), np.flatnonzero(~held)
        values, rows, columns = map(np.concatenate, zip(*self._parts, strict=True))
        hessian = sparse.csc_matrix((values, (rows, columns)), (size, size)) - sparse.csc_matrix(eliminated)
        hessian = hessian[free][:, free]
        hessian = hessian + sparse.diags(damping * np.abs(hessian.diagonal()) + 1e-6)
        factor = splu(hessian.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
        step = np.zeros(size)
        step[free] = factor.solve((eliminated_gradient - self._gradient)[free])
        return step
