import numpy as np
import pytest
from scipy import stats

from wam_ros.geometry.statistics import DECISIVE, OUTLYING, UNUSUAL, chi2, median_length, robust_sigma


@pytest.mark.parametrize("freedom", [3, 6, 7])
@pytest.mark.parametrize("sigmas", [UNUSUAL, OUTLYING, DECISIVE])
def test_a_gate_is_scipys_quantile(freedom, sigmas):
    assert chi2(freedom, sigmas) == pytest.approx(
        stats.chi2.isf(2 * stats.norm.sf(sigmas), freedom), rel=0.05
    )


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_median_length_is_scipys(axes):
    assert median_length(axes) == pytest.approx(stats.chi.median(axes), rel=0.01)


def test_a_few_wild_errors_hardly_change_the_robust_sigma():
    errors = np.random.default_rng(0).normal(0, 2, 10_000)
    errors[:100] = 1e6
    assert robust_sigma(errors) == pytest.approx(2, rel=0.05)
