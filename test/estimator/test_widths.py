"""A mixture of Gaussian priors, against sums over a grid."""

import numpy as np
import pytest

from wam_ros.estimator.widths import Widths

WIDTHS = Widths(np.array([[0.3, 0.3], [1.0, 0.5], [2.0, 2.0]]), np.array([0.7, 0.2, 0.1]))
GRID = np.stack(np.meshgrid(*[np.linspace(-12, 12, 481)] * 2), -1).reshape(-1, 2)


@pytest.mark.parametrize("seed", range(5))
def test_the_odds_and_the_spread_are_the_posteriors(seed):
    rng = np.random.default_rng(seed)
    root, measured, centre = rng.normal(size=(2, 2)), rng.normal(0, 1.5, 2), rng.normal(size=2)
    information = root @ root.T
    likelihood = np.exp(-np.sum((GRID - measured) @ information * (GRID - measured), axis=1) / 2)
    priors = np.exp(-np.sum((GRID / WIDTHS.sigmas[:, None]) ** 2, axis=2) / 2)
    joint = priors * (WIDTHS.chances / priors.sum(axis=1))[:, None] * likelihood
    joint /= joint.sum()

    odds = np.exp(WIDTHS.log_odds(information, information @ measured))
    np.testing.assert_allclose(odds / odds.sum(), joint.sum(axis=1), atol=1e-5)
    spread = (GRID - centre).T * joint.sum(axis=0) @ (GRID - centre)
    np.testing.assert_allclose(WIDTHS.spread(information, information @ measured, centre), spread, atol=1e-4)
