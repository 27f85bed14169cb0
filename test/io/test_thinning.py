import numpy as np
import pytest

from wam_ros.io.thinning import Thinner


@pytest.mark.parametrize(
    ("camera_hz", "limit_hz", "kept_hz"),
    [(60, 30, 30), (40, 30, 30), (30, 30, 30), (15, 30, 15), (90, 0, 90)],
)
def test_the_rate_is_kept_through_jitter_and_a_jump_back(camera_hz, limit_hz, kept_hz):
    stamps = np.arange(4 * camera_hz) / camera_hz + np.random.default_rng(0).uniform(0, 0.002, 4 * camera_hz)
    thinner = Thinner()
    for start_s in (1.7e9, 5.0):
        kept = sum(thinner.keeps(round(1e9 * (start_s + stamp)), limit_hz) for stamp in stamps)
        assert 4 * kept_hz <= kept <= 4 * kept_hz + 1
