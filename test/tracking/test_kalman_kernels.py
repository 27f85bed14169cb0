"""The Kalman kernels, against their equations in plain NumPy."""

import numpy as np
from builds import every_build  # noqa: F401

from wam_ros.core.native import call


def covariance_of(rng, size):
    root = rng.normal(size=(size, 2 * size))
    return root @ root.T / size


def plain_update(covariance, jacobian, error, noise):
    information = np.linalg.inv(jacobian @ covariance @ jacobian.T + noise)
    gain = covariance @ jacobian.T @ information
    return gain @ error, covariance - gain @ jacobian @ covariance, error @ information @ error


def test_the_update_is_kalmans():
    rng = np.random.default_rng(0)
    covariance, jacobian, errors, change = (
        covariance_of(rng, 46),
        *(rng.normal(size=n) for n in ((6, 46), 6, 46)),
    )
    step, expected, misfit = plain_update(covariance, jacobian, -errors - jacobian @ change, np.eye(6))
    ours, found = change.copy(), np.empty(1)
    call("kalman_update", ours, covariance, jacobian, errors, found, 46, 6)
    np.testing.assert_allclose(
        [*ours, *covariance.ravel(), *found], [*(change + step), *expected.ravel(), misfit], atol=1e-10
    )


def test_the_velocity_filter_predicts_and_updates_each_axis_by_one_model():
    rng = np.random.default_rng(1)
    state, covariance, noise = rng.normal(size=(3, 6)), covariance_of(rng, 18), covariance_of(rng, 6)
    model, jerk = np.array([rng.normal(size=(3, 3)), covariance_of(rng, 3)]), np.array([2.0, 0.3])
    step, measured, slopes = np.kron(model[0], np.eye(6)), rng.normal(size=6), np.empty(6)
    moved, predicted = (
        step @ state.ravel(),
        step @ covariance @ step.T + np.kron(model[1], np.diag(jerk.repeat(3))),
    )
    change, expected, _ = plain_update(predicted, np.eye(6, 18), measured - moved[:6], noise)
    information = np.linalg.inv(predicted[:6, :6] + noise)
    spread = np.sqrt(information.diagonal().reshape(2, 3).sum(axis=1)).repeat(3)
    call("filter_velocity", state, covariance, model, jerk, measured, noise, slopes)
    np.testing.assert_allclose(state.ravel(), moved + change - np.pad(measured, (0, 12)), atol=1e-10)
    np.testing.assert_allclose(covariance, expected, atol=1e-10)
    np.testing.assert_allclose(slopes, information @ (measured - moved[:6]) / spread, atol=1e-10)
