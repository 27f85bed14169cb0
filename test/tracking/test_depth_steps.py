import numpy as np
import pytest

from wam_ros.core.config import DepthConfig
from wam_ros.sensors.depth import DepthError, DepthImage
from wam_ros.tracking.depth_steps import DepthSteps


def after_a_step(error, expected, rng, *, is_pair=False):
    steps = DepthSteps()
    for own in [DepthError()] * 20 + [error]:
        measured = (expected / own.gain + own.offset) * rng.normal(1, 0.01, len(expected))
        steps.judge(measured, expected, is_sudden=True, is_pair=is_pair)
    return steps.error


@pytest.mark.parametrize("error", [DepthError(), DepthError(1.2), DepthError(0.5), DepthError(offset=0.06)])
def test_the_cause_of_a_step_is_found_in_a_room(error):
    for rng in map(np.random.default_rng, range(20)):
        found = after_a_step(error, rng.uniform(0.2, 1, 100), rng)
        assert found.gain == pytest.approx(error.gain, rel=0.01)
        assert found.offset == pytest.approx(error.offset, abs=0.005)


@pytest.mark.parametrize(("error", "is_pair"), [(DepthError(1.2), False), (DepthError(offset=0.06), True)])
def test_before_a_wall_the_likelier_cause_is_taken(error, is_pair):
    for rng in map(np.random.default_rng, range(200)):
        found = after_a_step(error, rng.normal(0.5, 0.005, 60), rng, is_pair=is_pair)
        assert (found.gain == 1, found.offset == 0) == (is_pair, not is_pair)


def test_a_few_far_and_noisy_depths_make_no_step():
    for rng in map(np.random.default_rng, range(500)):
        steps = DepthSteps()
        for noise, count in [(0.005, 100)] * 40 + [(0.04, 8)]:
            expected = rng.uniform(0.2, 1, count)
            steps.judge(expected * rng.normal(1, noise, count), expected, is_sudden=True, is_pair=False)
        assert steps.error == DepthError()


def test_a_pair_has_no_gain_to_correct():
    """Its depths seem to have one when a camera lags on a car, and must then be left out."""
    for rng in map(np.random.default_rng, range(20)):
        assert after_a_step(DepthError(0.5), rng.uniform(0.02, 0.2, 100), rng, is_pair=True).gain == 1


@pytest.mark.parametrize(("error", "is_pair"), [(DepthError(1.2), False), (DepthError(offset=0.06), True)])
def test_a_correction_ends_with_its_fault_even_after_a_gap_in_the_depths(error, is_pair):
    rng, steps = np.random.default_rng(0), DepthSteps(error)
    expected = rng.uniform(0.2, 1, 100)
    sound = error.undone(expected * rng.normal(1, 0.01, 100))
    assert not steps.judge(expected * rng.normal(1, 0.01, 100), expected, is_sudden=False, is_pair=is_pair)
    assert steps.judge(sound, expected, is_sudden=False, is_pair=is_pair) and steps.error == DepthError()


def test_a_correction_leaves_unknown_depths_unknown():
    image = DepthImage(np.array([[0, np.nan, np.inf, -np.inf, 2]]), (5, 1), DepthConfig())
    np.testing.assert_allclose(image.corrected(DepthError(offset=-0.5)).image(), [[np.nan] * 4 + [1]])
