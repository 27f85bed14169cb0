import numpy as np
import pytest
from lens_views import SIZE, matched

from wam_ros.geometry.camera import project
from wam_ros.geometry.self_calibration import estimate_lens


@pytest.mark.parametrize(("focal", "k1", "k2"), [(380.0, -0.25, 0.07), (500.0, 0.05, 0.0), (900.0, 0.0, 0.0)])
def test_the_lens_is_found(focal, k1, k2):
    lens = estimate_lens(list(matched(focal, 0.12, distortion=(k1, k2, 0, 0), centre=(326, 174))), SIZE)
    assert lens.calibration.fx == pytest.approx(focal, rel=0.02) and lens.focal_sigma < 0.02
    x = 250 / focal
    true_px = 326 + 250 * (1 + k1 * x**2 + k2 * x**4), 174
    assert project(lens.calibration, np.array([[x, 0]]))[0] == pytest.approx(true_px, abs=4)


@pytest.mark.parametrize("readout", [(0, 0.9 / 360), (-0.9 / 640, 0)], ids=["rows", "an upright phone"])
def test_a_rolling_shutter_is_undone_and_widens_the_sigma(readout):
    pairs = list(matched(500.0, 0.04, count=24, readout=readout))
    lens = estimate_lens(pairs, SIZE)
    blind = estimate_lens([(a * [1, 1, 0, 0], b * [1, 1, 0, 0]) for a, b in pairs], SIZE)
    error, blind_error = (abs(each.calibration.fx / 500 - 1) for each in (lens, blind))
    assert error < 0.01 and blind_error > 0.02 and lens.focal_sigma > blind_error / 2


def test_a_camera_that_never_turns_or_matches_nothing_keeps_the_guess():
    rng = np.random.default_rng(0)
    for pairs in (list(matched(380.0, 0.0)), [tuple(rng.uniform(0, 360, (2, 99, 4)))] * 5, []):
        lens = estimate_lens(pairs, SIZE)
        assert lens.focal_sigma is None and lens.calibration.fx == pytest.approx(512)
