"""A path whose frames err more and more on the way to each keyframe, against the true one."""

import numpy as np
import pytest

from wam_ros.core.events import Odometry, Scale
from wam_ros.geometry.continuity import continuous
from wam_ros.geometry.rigid import from_vector, make_pose

EVERY, COUNT, SIGMA = 10, 31, 1e-3


def drawn(seed, *, drift, noise):
    """The true poses, those that hang on true keyframes, and odometry in a world and a unit of its own."""
    rng = np.random.default_rng(seed)
    motion, unit = rng.normal(0, 0.02, 6) + 0.05 * np.eye(6)[5], np.exp(rng.normal())
    step = from_vector(motion)
    true, odometry, placed, frames = [np.eye(4)], from_vector(rng.normal(size=6)), [], []
    measured = from_vector(motion + rng.normal(0, drift, 6))
    for index in range(COUNT):
        way = np.linalg.matrix_power(measured, index % EVERY)
        way = way @ from_vector(rng.normal(0, noise, 6)) if index % EVERY else np.eye(4)
        placed.append(true[index - index % EVERY] @ way)
        frames.append(
            Odometry(
                index, "camera", make_pose(odometry[:3, :3], unit * odometry[:3, 3]), np.eye(6), np.zeros(6),
                np.eye(6), Scale.RELATIVE, 0, index // EVERY, way, 100,
                np.eye(6) * SIGMA**2,
            )
        )  # fmt: skip
        odometry, true = odometry @ measured, [*true, true[-1] @ step]
    return np.array(true[:COUNT]), placed, frames


def worst(poses, true):
    return np.linalg.norm((poses - true)[:, :3, 3], axis=1).max()


@pytest.mark.parametrize("seed", range(10))
def test_an_error_that_grows_on_the_way_is_mostly_taken_out_and_keyframes_stay(seed):
    true, placed, frames = drawn(seed, drift=0.005, noise=0.0)
    moved = np.array(continuous(placed, frames))
    assert worst(moved, true) < worst(np.array(placed), true) / 3
    np.testing.assert_array_equal(moved[::EVERY], placed[::EVERY])


@pytest.mark.parametrize("seed", range(10))
def test_the_noise_of_the_frame_before_a_keyframe_moves_no_other(seed):
    _, placed, frames = drawn(seed, drift=0.0, noise=SIGMA / 2)
    np.testing.assert_array_equal(continuous(placed, frames), placed)
