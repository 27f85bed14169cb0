import numpy as np
import pytest
from lenses import LENSES, pixels_of

from wam_ros.core.calibration import Calibration
from wam_ros.geometry.camera import homogeneous, project, unproject

PRISM = (-0.2, 0.05, 0, 0, 0, 0, 0, 0, 2e-3, -1e-3, 1e-3, 5e-4, 0.01, -0.02)
EVERY_LENS = {**LENSES, "prism and tilt": Calibration(640, 480, 500, 500, 320, 240, "plumb_bob", PRISM)}


@pytest.mark.parametrize("camera", EVERY_LENS.values(), ids=EVERY_LENS)
def test_every_pixel_has_the_ray_that_opencv_projects_back_to_it(camera):
    corners = np.array([(0, 0), (639, 0), (0, 479), (639, 479)])
    pixels = np.vstack([corners, np.random.default_rng(0).uniform((0, 0), camera.size, (500, 2))])
    rays = unproject(camera, pixels)
    np.testing.assert_allclose(pixels_of(homogeneous(rays), camera), pixels, atol=0.01)
    np.testing.assert_allclose(project(camera, rays), pixels, atol=0.01)
    assert unproject(camera, np.zeros((0, 2))).shape == project(camera, np.zeros((0, 2))).shape == (0, 2)


def test_pixels_beyond_a_fisheyes_usable_field_have_no_ray():
    camera = Calibration(800, 800, 200, 200, 400, 400, "equidistant", (0, 0, 0, 0))
    rays = unproject(camera, np.array([(600, 400), (790, 400)]))
    np.testing.assert_allclose(rays[0], (np.tan(1), 0), atol=1e-6)
    assert np.isnan(rays[1]).all()
