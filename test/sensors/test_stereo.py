from dataclasses import replace

import cv2
import numpy as np
import pytest
from builds import every_build  # noqa: F401

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import DepthConfig
from wam_ros.geometry.camera import project, unproject
from wam_ros.geometry.rigid import from_vector, make_pose
from wam_ros.sensors.depth import DepthError
from wam_ros.sensors.stereo import StereoDepth, StereoRig

LENS, BASELINE_M = Calibration(640, 400, 400.0, 400.0, 319.5, 199.5), 0.1


@pytest.mark.parametrize("disparity", [20, 150, 240])
def test_a_near_surface_is_not_taken_for_a_far_one(disparity):
    """Grain that almost repeats, as on planks, matches at many wrong disparities too."""
    rng = np.random.default_rng(0)
    grain = np.tile(rng.normal(size=(50, 10)), (1, 12)) + 0.7 * rng.normal(size=(50, 120))
    wall = (
        cv2.resize(128 + 35 * grain, (960, 400), interpolation=cv2.INTER_CUBIC).clip(0, 255).astype(np.uint8)
    )
    rig = StereoRig(LENS, LENS, make_pose(np.eye(3), (BASELINE_M, 0, 0)))
    depth = StereoDepth(rig, wall[:, :640].copy(), wall[:, disparity:][:, :640].copy, DepthConfig())
    found = depth.at(rng.uniform((300, 20), (620, 380), (300, 2)))
    assert np.mean(np.abs(found * disparity / (LENS.fx * BASELINE_M) - 1) < 0.01) > 0.8


def skewed_rig():
    lens = replace(
        LENS, width=322, height=203, fx=220.0, fy=221.0, cx=160.0, cy=99.0, distortion=(-0.28, 0.07, 0.0, 0.0)
    )
    return StereoRig(lens, lens, from_vector([0.01, -0.03, 0.02, BASELINE_M, 0.004, 0.008]))


def test_the_interpolated_maps_are_the_lenses_own():
    rig, pixels = skewed_rig(), np.indices((203, 322))[::-1].reshape(2, -1).T
    rays = np.column_stack([unproject(rig.rectified, pixels), np.ones(len(pixels))]) @ rig.rectified_from_left
    true = project(rig.left, rays[:, :2] / rays[:, 2:])
    np.testing.assert_allclose(rig._maps[0].reshape(-1, 2), true, atol=1 / 32)
    rectified, left_z = rig.to_rectified(pixels)
    np.testing.assert_allclose(rig.left_z.ravel(), left_z, rtol=1e-4)
    assert np.mean(rig.coarse_pixels.reshape(-1, 2) == rig.to_coarse(rectified)) > 0.98


def test_the_depth_image_is_that_of_each_pixels_coarse_disparity():
    rig, error = skewed_rig(), DepthError(1.1, 0.02)
    depth = StereoDepth(
        rig, np.zeros((203, 322), np.uint8), None, DepthConfig(min_m=0.8, max_m=2.0)
    ).corrected(error)
    depth._coarse = np.random.default_rng(0).uniform(8, 30, rig.coarse_size[::-1]).astype(np.float32)
    x, y = (np.clip(rig.coarse_pixels[..., k], -1, rig.coarse_size[k]) for k in (0, 1))
    disparity = np.pad(depth._coarse, 1, constant_values=np.nan)[y + 1, x + 1]
    true = 1 / error.undone(disparity / (rig.rectified.fx * rig.baseline_m * rig.left_z))
    true[(true <= 0.8) | (true > 2.0)] = np.nan
    assert np.isnan(disparity).any() and np.isnan(true).mean() < 0.5
    np.testing.assert_allclose(depth.image(), true, rtol=1e-5)
