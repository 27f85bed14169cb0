import gtsam
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from wam_ros.geometry import rigid, similarity


def random_pose(seed):
    rng = np.random.default_rng(seed)
    return rigid.make_pose(Rotation.random(random_state=seed).as_matrix(), rng.normal(size=3))


@pytest.mark.parametrize("angle", [0, 1e-12, 1e-6, 0.3, 2.0, 2.7, np.pi - 1e-7])
def test_rotation_vectors_agree_with_scipy(angle):
    for axis in Rotation.random(5, random_state=0).apply((0, 0, 1)):
        vector = np.append(axis * angle, (1, 2, 3))
        pose = rigid.from_vector(vector)
        np.testing.assert_allclose(pose[:3, :3], Rotation.from_rotvec(vector[:3]).as_matrix(), atol=1e-14)
        np.testing.assert_allclose(rigid.to_vector(pose), vector, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("seed", range(3))
def test_adjoints_agree_with_gtsam_and_with_small_motions(seed):
    pose = random_pose(seed)
    np.testing.assert_allclose(rigid.adjoint(pose), gtsam.Pose3(pose).AdjointMap(), atol=1e-12)
    scaled, small = similarity.with_scale(pose, 1.7), np.random.default_rng(seed).normal(0, 1e-7, 7)
    motion = similarity.with_scale(rigid.from_vector(small), np.exp(small[6]))
    moved = similarity.difference(scaled @ motion @ np.linalg.inv(scaled))
    np.testing.assert_allclose(moved, similarity.adjoint(scaled) @ small, atol=1e-12)


def test_ros_covariance_is_that_of_sampled_poses_about_fixed_axes():
    rng, pose = np.random.default_rng(0), random_pose(1)
    root = rng.normal(0, 1e-3, (6, 6))
    samples = np.array([pose @ rigid.from_vector(root @ noise) for noise in rng.normal(size=(5000, 6))])
    turns = Rotation.from_matrix(samples[:, :3, :3] @ pose[:3, :3].T).as_rotvec()
    ros = rigid.covariance_to_ros(pose, root @ root.T)
    np.testing.assert_allclose(np.cov(np.hstack([samples[:, :3, 3], turns]).T), ros, atol=0.06 * ros.max())
    np.testing.assert_allclose(rigid.covariance_from_ros(pose, ros), root @ root.T, atol=1e-18)


def test_quaternions_are_scipys():
    half_turns = Rotation.from_rotvec(np.pi * np.eye(3)).as_matrix()
    for matrix in (*Rotation.random(200, 0).as_matrix(), *half_turns):
        found = rigid.to_quaternion(rigid.make_pose(matrix, (0, 0, 0)))
        np.testing.assert_allclose(found, Rotation.from_matrix(matrix).as_quat(), atol=1e-12)
        np.testing.assert_allclose(rigid.from_quaternion(np.zeros(3), 3 * found)[:3, :3], matrix, atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_a_rigid_part_drops_the_scale_and_does_not_gather_rounding_errors(seed):
    rng = np.random.default_rng(seed)
    start = pose = random_pose(seed)
    for scale in np.exp(rng.normal(size=100)):
        pose = similarity.rigid_part(pose @ rigid.invert(pose) @ pose @ np.diag([scale, scale, scale, 1]))
    np.testing.assert_allclose(pose, start, atol=1e-9)
