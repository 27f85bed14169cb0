"""The three levels of evidence that the estimator and the graph decide by, and robust measures of noise."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np

# In sigmas. An unusual error counts for less, an outlier is dropped, and only a decisive one proves a fault.
UNUSUAL, OUTLYING, DECISIVE = 2.0, 3.0, 4.0
CAUCHY_CHI2 = 6.0  # at which an error in two axes counts half: about an unusual one


@cache
def chi2(freedom: int, sigmas: float) -> float:
    """The χ² that is as rare as an error of so many sigmas in one axis."""
    return _quantile(freedom, -NormalDist().inv_cdf(2 * NormalDist().cdf(-sigmas)))


@cache
def median_length(axes: int) -> float:
    """Of a Gaussian error, in sigmas."""
    if axes > 2:
        return math.sqrt(_quantile(axes, 0.0))
    return math.sqrt(2 * math.log(2)) if axes == 2 else NormalDist().inv_cdf(0.75)


def robust_sigma(errors: np.ndarray) -> float:
    """The standard deviation of zero-mean errors, from their median size."""
    return median(np.abs(errors)) / median_length(1) if len(errors) else 0.0


def median(values: np.ndarray) -> float:
    """As np.median for values that hold no NaN, whose checks cost more than the work on a thousand."""
    ordered = np.partition(values, middle := values.size // 2, axis=None)  # two ranks at once are far slower
    return float(ordered[middle] if values.size % 2 else (ordered[middle] + ordered[:middle].max()) / 2)


def _quantile(freedom: int, normal_quantile: float) -> float:
    """Of χ², whose cube root is nearly Gaussian (Wilson and Hilferty 1931). SciPy is slow to import."""
    variance = 2 / (9 * freedom)
    return freedom * (1 - variance + normal_quantile * math.sqrt(variance)) ** 3
