import cv2
import numpy as np
import pytest
from builds import every_build  # noqa: F401
from flights import CAMERA
from hazards import seen_from
from room_recordings import truth
from scipy.ndimage import map_coordinates

from wam_ros.core.config import DepthConfig
from wam_ros.geometry.rigid import from_vector
from wam_ros.sensors.depth import DepthImage
from wam_ros.sensors.disparity import refine_disparity, row_surface
from wam_ros.sensors.moved_depth import MovedDepth


def test_depth_is_interpolated_as_its_inverse_and_unknown_at_edges_and_holes():
    rows, columns = np.mgrid[:60, :80]
    inverse = 0.5 + 0.002 * columns + 0.001 * rows + 0.3 * (columns >= 40)
    depth = 1 / inverse
    depth[50:] = 0
    pixels = np.random.default_rng(0).uniform(4, (156, 116), (2000, 2))
    x, y = ((pixels + 0.5) / 2 - 0.5).T
    found = DepthImage(depth[:, ::-1].copy()[:, ::-1], (160, 120), DepthConfig()).at(pixels)
    unknown = ((x > 37.5) & (x < 41.5)) | (y > 49.5)
    np.testing.assert_array_equal(np.isnan(found), unknown)
    clear = ~unknown & (y < 49)
    np.testing.assert_allclose(found[clear], 1 / map_coordinates(inverse, (y, x), order=1)[clear], rtol=1e-6)


def test_a_slanted_planes_disparity_is_found_though_rows_and_gain_differ():
    rng = np.random.default_rng(0)
    right = cv2.GaussianBlur(rng.uniform(0, 255, (120, 200)).astype(np.float32), (0, 0), 1.2)
    rows, columns = np.mgrid[:120, :200]

    def disparity(x, y):
        return 12 + 0.04 * x + 0.03 * y

    left = 1.2 * map_coordinates(right, (rows - 0.4, columns - disparity(columns, rows)), order=3) - 9
    left, right = (np.rint(image).clip(0, 255).astype(np.uint8) for image in (left, right))
    pixels = rng.uniform((30, 8), (190, 112), (300, 2))
    true = disparity(*pixels.T)
    coarse = true + rng.uniform(-0.7, 0.7, 300)
    surface = row_surface(left, right, pixels, coarse)
    errors = refine_disparity(left, right, pixels, coarse, surface) - true
    assert np.isfinite(errors).mean() > 0.95 and np.nanquantile(np.abs(errors), 0.9) < 0.06
    assert np.isnan(refine_disparity(left, right, pixels, true + 15, surface)).mean() > 0.97


@pytest.mark.parametrize("seed", range(4))
def test_moved_depth_is_what_the_renderer_sees_from_there(seed):
    rng = np.random.default_rng(seed)
    where, motion = truth(int(rng.integers(60))), from_vector(rng.normal(0, 0.03, 6))
    taken, true = (seen_from(own).depth_m for own in (where, where @ motion))
    if seed % 2:
        taken = 1 / cv2.resize(1 / taken, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    taken = DepthImage(taken, CAMERA.size, DepthConfig())
    moved = MovedDepth(taken, CAMERA, motion)
    pixels = rng.integers(CAMERA.size, size=(1000, 2))
    at_pixels = moved.at(pixels.astype(float)) / true[pixels[:, 1], pixels[:, 0]]
    for ratios, tolerance in ((at_pixels, 0.003), (moved.image() / true, 0.01)):
        assert np.isfinite(ratios).mean() > 0.6 and np.nanquantile(np.abs(ratios - 1), 0.9) < tolerance
    assert np.isnan(MovedDepth(taken, CAMERA, from_vector(np.array([0, 3.0, 0, 0, 0, 0]))).image()).all()
