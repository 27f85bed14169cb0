import cv2
import numpy as np
import pytest
from builds import every_build  # noqa: F401

from wam_ros.core.config import DepthConfig
from wam_ros.core.pictures import compress_depth
from wam_ros.core.smoothing import halved, smoothed
from wam_ros.io.images.depth import depth_in_metres
from wam_ros.matching.preparation import resized
from wam_ros.sensors.depth import within


@pytest.mark.parametrize("shape", [(1, 40), (40, 1), (2, 2), (3, 67), (120, 161)])
def test_smoothing_is_opencvs_gaussian(shape):
    grey = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    grey[: shape[0] // 3] = 255
    np.testing.assert_array_equal(smoothed(grey), cv2.GaussianBlur(grey, (3, 3), 0.6))


def test_every_millimetre_survives_metres_and_compression():
    counts = np.arange(65536, dtype=np.uint16).reshape(256, 256).T
    metres = depth_in_metres(counts)
    np.testing.assert_allclose(metres, np.where(counts == 65535, 0, counts / 1000), rtol=2e-7)
    back = cv2.imdecode(np.frombuffer(compress_depth(metres), np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(back, np.where(counts == 65535, 0, counts))


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_depths_that_are_no_lengths_or_out_of_range_are_unknown(kind):
    metres = np.array([[np.nan, np.inf, -1, 0, 0.5, 0.75, 4, 4.25, 70]], kind)
    kept = within(metres, DepthConfig(min_m=0.5, max_m=4.0))
    np.testing.assert_array_equal(kept, [[*[np.nan] * 5, 0.75, 4, np.nan, np.nan]])
    back = cv2.imdecode(np.frombuffer(compress_depth(metres), np.uint8), cv2.IMREAD_UNCHANGED)
    assert back.tolist() == [[0, 0, 0, 0, 500, 750, 4000, 4250, 0]]


@pytest.mark.parametrize(
    ("shape", "size"),
    [((480, 640), (448, 336)), ((97, 1001), (45, 40)), ((40, 90), (41, 40)), ((64, 64), (32, 32))],
)
def test_shrinking_is_opencvs_mean_over_the_area(shape, size):
    grey = np.random.default_rng(1).integers(0, 256, shape, np.uint8)
    exact = cv2.resize(grey.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    assert np.abs(resized(grey, size, as_released=False)[..., 0] - exact).max() < 0.6


@pytest.mark.parametrize("shape", [(480, 752), (131, 259), (2, 3)])
def test_halving_is_opencvs_to_the_last_bit(shape):
    grey, (height, width) = np.random.default_rng(2).integers(0, 256, shape, np.uint8), np.array(shape) // 2
    exact = cv2.resize(grey[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    np.testing.assert_array_equal(halved(grey), exact)
