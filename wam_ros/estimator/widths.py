"""A prior that is one of several Gaussians about zero. The evidence decides which (MacKay 1992).

Most stated values are right, and a wide prior would only add noise to them. Some are far off.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Widths:
    sigmas: np.ndarray  # (H, K): the choices for K unknowns, from the narrowest to the widest
    chances: np.ndarray  # (H,): of each, before any evidence

    def __mul__(self, other: "Widths") -> "Widths":
        """Every choice of one with every choice of the other."""
        sigmas = np.array([np.append(one, two) for one in self.sigmas for two in other.sigmas])
        return Widths(sigmas, np.kron(self.chances, other.chances))

    def log_odds(self, information: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """(..., H), given the measurements' information (..., K, K) and its product with their mean."""
        values, axes = np.linalg.eigh(
            information[..., None, :, :] * self.sigmas[:, None] * self.sigmas[..., None]
        )
        values = 1 + np.maximum(values, 0)
        pulls = ((pull[..., None, :] * self.sigmas)[..., None, :] @ axes)[..., 0, :]
        return (pulls**2 / values - np.log(values)).sum(axis=-1) / 2 + np.log(self.chances)

    def spread(self, information: np.ndarray, pull: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """(K, K): the mean square of the unknowns about `centre`, over all the choices."""
        log_odds, scales = self.log_odds(information, pull), self.sigmas[:, None] * self.sigmas[..., None]
        values, axes = np.linalg.eigh(information * scales)
        covariances = axes / (1 + np.maximum(values, 0))[:, None] @ axes.swapaxes(1, 2) * scales
        shifts, odds = covariances @ pull - centre, np.exp(log_odds - log_odds.max())
        return np.tensordot(odds / odds.sum(), covariances + shifts[:, None] * shifts[..., None], 1)
