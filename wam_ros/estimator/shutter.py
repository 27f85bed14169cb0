"""How large a camera's skews are, learnt from the skews that it has shown (MacKay 1992).

A global shutter's fall to the floor, where they cost the pose next to nothing.
"""

import math

import numpy as np

FIRST_SKEW_SIGMA = 0.002  # a turn of 4° a second, read out in 30 ms

_LEAST, _MOST = 1e-4, 0.02


def skew_evidence(skews: np.ndarray, covariance: np.ndarray, sigma: float, correlation: float) -> np.ndarray:
    """The skews' sum of squares, and how many of their components the images rather than the prior decided.

    `skews` (..., 3) were solved under a prior of `sigma`, which `covariance` (..., DOF, DOF) includes.
    The solver takes observations as independent, and so overrates them by their `correlation` factor. The
    prior must be overrated alike, or skews would take up the errors that neighbouring observations share.
    """
    variances = covariance.diagonal(axis1=-2, axis2=-1)[..., 6:].ravel().tolist()
    squares = math.hypot(*skews.ravel().tolist()) ** 2
    return np.array([squares / correlation, len(variances) - sum(variances) / sigma**2])


def skew_sigma(evidence: np.ndarray) -> float:
    return min(max(float(evidence[0] / max(evidence[1], 1e-9)) ** 0.5, _LEAST), _MOST)
