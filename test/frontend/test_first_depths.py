"""One camera's first depths may be wrong, and must not stay."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from drives import LENS, drive, run, simulation

from wam_ros.geometry.rigid import angle_deg, from_vector


def sideways(time_s):
    return drive(0) @ from_vector(np.array([0, 0, 0, 0.2 * time_s, 0, 0]))


@pytest.mark.parametrize("shear", [-0.05, 0.05])
def test_a_jolt_of_a_rolling_shutter_that_passes_for_parallax_does_not_turn_the_path(shear):
    """The camera never turns. The jolt moves the rows at the image's edge by 1.3°, and no more may remain."""
    frames = [frame for frame, _ in simulation(sideways).shots(30, 2)]
    warp = np.array([[1, shear, -shear * LENS.cy], [0, 1, 0]])
    sheared = cv2.warpAffine(frames[1].image, warp, LENS.size, borderMode=cv2.BORDER_REPLICATE)
    flown = run(sideways, [frames[0], replace(frames[1], image=sheared), *frames[2:]], "mono")
    assert len(flown.odometry) == 60 and max(angle_deg(pose) for _, pose in flown.odometry) < 1.3
