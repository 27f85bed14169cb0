import numpy as np
from builds import every_build  # noqa: F401

from wam_ros.sensors.sample_log import interpolated


def test_samples_are_interpolated_and_held_beyond_their_ends():
    times, values = np.array([0.0, 0.1, 0.4]), np.random.default_rng(3).normal(size=(3, 4))
    at = np.array([-0.2, 0.05, 0.1, 0.3, 0.45])
    found, gaps = interpolated(times, values, at)
    np.testing.assert_allclose(found.T, [np.interp(at, times, column) for column in values.T])
    np.testing.assert_allclose(gaps, [0.4, 0.1, 0.1, 0.3, 0.1])
