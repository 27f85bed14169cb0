import cv2
import numpy as np
import pytest

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import DepthConfig
from wam_ros.geometry.rigid import make_pose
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
