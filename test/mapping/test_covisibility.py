import numpy as np
import pytest

from wam_ros import Calibration
from wam_ros.core.config import KeyframeConfig
from wam_ros.geometry.camera import homogeneous, project, unproject
from wam_ros.geometry.rigid import from_vector, invert, transform
from wam_ros.mapping.covisibility import view_change


@pytest.mark.parametrize("seed", range(5))
def test_the_change_of_view_is_the_share_of_a_wall_out_of_sight_or_else_the_parallax(seed):
    rng, lens, depth = np.random.default_rng(seed), Calibration(640, 480, 500, 500, 320, 240), 3.0
    pose = from_vector(rng.normal(size=6))
    poses = np.array([pose @ from_vector(rng.normal(size=6) * rng.uniform(0, 0.4)) for _ in range(12)])
    wall = transform(pose, depth * homogeneous(unproject(lens, rng.uniform(0, lens.size, (20000, 2)))))
    unseen = []
    for own in poses:
        points = transform(invert(own), wall)
        pixels = project(lens, points[:, :2] / points[:, 2:])
        unseen.append(1 - (((pixels > 0) & (pixels < lens.size)).all(axis=1) & (points[:, 2] > 0)).mean())
    by_overlap = view_change(poses, pose, lens, 1 / depth, KeyframeConfig(0.0, np.inf))
    np.testing.assert_allclose(by_overlap, unseen, atol=0.02)
    by_parallax = view_change(poses, pose, lens, 1 / depth, KeyframeConfig(-np.inf, 1.0), (0.3, 0.5))
    travel = np.linalg.norm([(invert(own) @ pose)[:3, 3] * (0.3, 0.3, 0.5) for own in poses], axis=1)
    np.testing.assert_allclose(by_parallax, np.degrees(travel / depth), rtol=1e-5)
