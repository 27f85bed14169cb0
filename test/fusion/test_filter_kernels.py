"""The kernels of the Kalman filters, against their equations in plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from builds import every_build  # noqa: F401

from wam_ros.core.motion import ImuNoise
from wam_ros.core.native import call
from wam_ros.estimator.preintegration import GRAVITY, preintegrate
from wam_ros.fusion.state import BIAS, DOWN, LOG_UNITS, POSE, SIZE, State, _update, propagate
from wam_ros.geometry.rigid import from_vector, invert, to_vector
from wam_ros.sensors.imu_log import ImuPieces
from wam_ros.sensors.sample_log import interpolated


def covariance_of(rng, size):
    root = rng.normal(size=(size, 2 * size))
    return root @ root.T / size


def plain_update(covariance, jacobian, error, noise):
    information = np.linalg.inv(jacobian @ covariance @ jacobian.T + noise)
    gain = covariance @ jacobian.T @ information
    return gain @ error, covariance - gain @ jacobian @ covariance, error @ information @ error


@pytest.mark.parametrize("size", [SIZE, SIZE + 6])
def test_the_update_is_kalmans(size):
    rng = np.random.default_rng(0)
    given = covariance_of(rng, size), rng.normal(size=(6, size)), rng.normal(size=6), covariance_of(rng, 6)
    for ours, plain in zip(_update(*given), plain_update(*given), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-10)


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


def test_a_covariance_is_carried_as_small_errors_of_the_state_are():
    rng, lever, silent = np.random.default_rng(2), np.array([0.1, -0.2, 0.05]), ImuNoise(1e-9, 1e-9, 0, 0)
    pieces = ImuPieces(
        np.full(20, 0.01), rng.normal(0, 2, 6) + rng.normal(0, 0.3, (20, 6)), np.zeros((20, 2))
    )
    values = np.append(np.zeros(6), rng.normal(0, 0.5, SIZE - 6))
    values[DOWN] *= GRAVITY / np.linalg.norm(values[DOWN])
    state = State(0, from_vector(rng.normal(size=6)), values, 1e3 * covariance_of(rng, SIZE), np.zeros(6))

    def carried(change):
        pose, own = state.pose @ from_vector(change[POSE]), values + np.pad(change[LOG_UNITS:], (6, 0))
        return propagate(
            replace(state, pose=pose, values=own), preintegrate(pieces, own[BIAS]), lever, silent
        )

    def error(step):
        pose, motion = invert(exact.state.pose) @ step.state.pose, invert(exact.motion) @ step.motion
        return np.concatenate(
            [to_vector(pose), (step.state.values - exact.state.values)[6:], to_vector(motion)]
        )

    exact = carried(np.zeros(SIZE))
    jacobian = np.column_stack([error(carried(change)) / 1e-6 for change in np.eye(SIZE) * 1e-6])
    expected = jacobian @ state.covariance @ jacobian.T
    sigmas = np.sqrt(expected.diagonal())
    np.testing.assert_allclose((exact.covariance - expected) / np.outer(sigmas, sigmas), 0, atol=1e-3)


def test_samples_are_interpolated_and_held_beyond_their_ends():
    times, values = np.array([0.0, 0.1, 0.4]), np.random.default_rng(3).normal(size=(3, 4))
    at = np.array([-0.2, 0.05, 0.1, 0.3, 0.45])
    found, gaps = interpolated(times, values, at)
    np.testing.assert_allclose(found.T, [np.interp(at, times, column) for column in values.T])
    np.testing.assert_allclose(gaps, [0.4, 0.1, 0.1, 0.3, 0.1])
