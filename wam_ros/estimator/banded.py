"""Solves a large bundle's equations, as a band, in the order of Cuthill and McKee (1969).

A path's keyframes share landmarks with few others, loops or not. LAPACK factorises that band several times as
fast as SciPy's sparse solver does the same equations.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded
from scipy.sparse.csgraph import reverse_cuthill_mckee

_LEAST_DAMPING = 1e-10  # outweighs the rounding of sums that cancel, as along one camera's free scale


def solve_blocks(
    blocks: np.ndarray, pairs: np.ndarray, sides: np.ndarray, damping: float, ridge: float
) -> np.ndarray:
    """`blocks` (N, D, D) stand at the (2, N) `pairs` of a positive matrix. `sides` has a column for each."""
    size = blocks.shape[1]
    count = len(sides) // size
    joined = sparse.csr_matrix((np.ones(len(blocks)), tuple(pairs)), (count, count))
    order = reverse_cuthill_mckee(joined, symmetric_mode=True)
    rows, columns = np.argsort(order)[pairs]
    lower = rows >= columns
    width = size * (int((rows - columns).max()) + 1)
    # A column's entries begin at the diagonal, so each block column is sheared.
    tall = np.zeros((count, size, width + size))
    tall.reshape(count, size, -1, size)[columns[lower], :, (rows - columns)[lower]] = blocks[lower].swapaxes(
        1, 2
    )
    band = np.stack([tall[:, own, own : own + width] for own in range(size)], axis=1).reshape(-1, width)
    band[:, 0] += max(damping, _LEAST_DAMPING) * np.abs(band[:, 0]) + ridge
    unknowns = (size * order[:, None] + np.arange(size)).ravel()
    solved = np.empty_like(sides)
    solved[unknowns] = solveh_banded(
        band.T, sides[unknowns], overwrite_ab=True, lower=True, check_finite=False
    )
    return solved
