import numpy as np
import pytest

from wam_ros.geometry.rigid import from_vector, invert, to_vector
from wam_ros.tracking.velocity import VelocityFilter


def swaying(seconds):
    return from_vector(
        np.array([0.1, 0.2, 0.05, 0.3, 0.1, 0.2]) * np.sin(seconds * np.array([2, 1.5, 3, 2, 3, 1]))
    )


@pytest.mark.parametrize(("rate_hz", "sigma"), [(30, 2e-3), (20, 2e-4), (60, 1e-3)])
def test_beats_a_difference_of_poses_and_knows_its_error(rate_hz, sigma):
    rng, velocity, last = np.random.default_rng(0), VelocityFilter(), swaying(0)
    ours, plain, claimed = [], [], []
    for seconds in np.arange(1, 10 * rate_hz) / rate_hz:
        pose = swaying(seconds) @ from_vector(rng.normal(0, sigma, 6))
        motion, last = invert(last) @ pose, pose
        twist, covariance = velocity.update(motion, np.eye(6) * sigma**2, 1 / rate_hz)
        true = to_vector(invert(swaying(seconds - 1e-5)) @ swaying(seconds + 1e-5)) / 2e-5
        ours.append(twist - true)
        plain.append(to_vector(motion) * rate_hz - true)
        claimed.append(np.trace(covariance))
    assert np.linalg.norm(ours) < 0.8 * np.linalg.norm(plain)
    assert 0.5 < np.sqrt(np.sum(claimed)) / np.linalg.norm(ours) < 2


def test_an_error_that_stays_from_frame_to_frame_does_not_make_it_lag():
    rng, velocity, last, errors = np.random.default_rng(0), VelocityFilter(), swaying(0), []
    for seconds in np.arange(1, 300) / 30:
        pose = swaying(seconds) @ from_vector(4e-3 * np.sin(seconds / 2) + rng.normal(0, 1e-3, 6))
        motion, last = invert(last) @ pose, pose
        true = to_vector(invert(swaying(seconds - 1e-5)) @ swaying(seconds + 1e-5)) / 2e-5
        errors.append(velocity.update(motion, np.eye(6) * 3e-3**2, 1 / 30)[0] - true)
    assert np.sqrt(np.mean(np.square(errors[30:]))) < 0.033


def test_a_car_at_speed_is_right_from_the_second_frame():
    twist, _ = VelocityFilter().update(from_vector(np.array([0, 0, 0, 0, 0, 3.0])), np.eye(6) * 1e-5, 0.1)
    np.testing.assert_allclose(twist, [0, 0, 0, 0, 0, 30], atol=0.01)
