import cv2
import numpy as np
import pytest
from builds import every_build  # noqa: F401
from scipy.ndimage import map_coordinates

from wam_ros.core.native import call
from wam_ros.matching.polish import align
from wam_ros.sensors.flow import evenly_lit, follow, pyramid


def texture(rng, shape=(150, 200)):
    waves = sum(s * cv2.GaussianBlur(rng.standard_normal(shape), (0, 0), s) for s in (1.5, 4, 9))
    return (110 + 30 * waves / waves.std()).clip(0, 255)


def warped(image, affine, gain=1.0):
    """The image whose pixel affine · (x, y, 1) shows what the given one has at (x, y)."""
    pixels = np.mgrid[: image.shape[0], : image.shape[1]][::-1].reshape(2, -1)
    x, y = np.linalg.solve(affine[:, :2], pixels - affine[:, 2:])
    return as_bytes(gain * map_coordinates(image, (y, x), order=3, mode="nearest").reshape(image.shape))


def as_bytes(image):
    return np.rint(image).clip(0, 255).astype(np.uint8)


def test_flow_finds_a_long_shift_under_another_exposure_as_opencv_does_without():
    rng = np.random.default_rng(0)
    image, shift = texture(rng), np.array([[1, 0, 13.3], [0, 1, -8.6]])
    start = rng.uniform((8, 18), (178, 142), (200, 2)).astype(np.float32)
    end, found = follow(pyramid(as_bytes(image)), pyramid(warped(image, shift, 0.7)), start, start)
    theirs = cv2.calcOpticalFlowPyrLK(as_bytes(image), warped(image, shift), start, None, winSize=(11, 11))[0]
    own_share, their_share = (
        (np.hypot(*(each - start - shift[:, 2]).T) < 1).mean() for each in (end, theirs)
    )
    assert found.mean() > 0.97 and own_share > max(0.9, their_share - 0.03)


def test_flow_is_not_led_astray_by_the_bands_of_a_flickering_lamp():
    rng = np.random.default_rng(0)
    image, shift = texture(rng), np.array([[1, 0, 9.3], [0, 1, -5.6]])
    start = rng.uniform((8, 18), (178, 142), (200, 2)).astype(np.float32)
    first, second = (
        evenly_lit(pyramid(as_bytes(own * (0.8 + 0.2 * np.sin(np.arange(150) / 8 + phase))[:, None])))
        for own, phase in ((image, 0), (warped(image, shift), 2))
    )
    end, _ = follow(first, second, start, start)
    assert (np.hypot(*(end - start - shift[:, 2]).T) < 1).mean() > 0.9


@pytest.mark.parametrize("count", [1, 2, 37, 200])
def test_the_deviation_of_the_points_gains_is_numpys(count):
    rng, deviation = np.random.default_rng(count), np.empty(1)
    images = as_bytes(texture(rng)), as_bytes(texture(rng, (90, 170)))
    places = rng.uniform(-5, 300, (2, count, 2)).astype(np.float32)
    before, after = (
        map_coordinates(image.astype(float), at.T[::-1] / 2, order=1, mode="nearest")
        for image, at in zip(images, places, strict=True)
    )
    logs = np.log((after + 8) / (before + 8))
    call("gain_deviation", *images, *places, deviation, 150, 200, 90, 170, count, 2, 8)
    assert deviation[0] == pytest.approx(np.median(np.abs(logs - np.median(logs))), abs=1e-3)


def test_flow_finds_nothing_on_a_bare_wall_or_outside_the_image():
    image = as_bytes(texture(np.random.default_rng(1)))
    image[:, :60] = 90
    start = np.array([(20, 70), (-40, 70), (np.nan, 5), (199, 149), (120, 70), (120, 70)])
    guess = np.array([*start[:5], (900, 1e9)])
    end, found = follow(pyramid(image), pyramid(image), start, guess)
    assert found.tolist() == [False, False, False, True, True, False]
    np.testing.assert_allclose(end[found], start[found], atol=0.01)


_TURNS = (0, 1), (4, 1), (-20, 0.7), (90, 1), (170, 1.2), (10, 5)
# About the largest zooms that a shuffle serves.
_REACHES = (0, 1.89), (180, 1.89), (0, 1.94), (180, 1.94), (0, 2.2), (3, 3.45)


@pytest.mark.parametrize(("degrees", "zoom"), [*_TURNS, *_REACHES])
def test_patches_are_aligned_under_any_map(degrees, zoom):
    """A row of samples crosses from one row of the image to sixteen, which takes both ways of reading it."""
    rng = np.random.default_rng(2)
    image, affine = texture(rng), cv2.getRotationMatrix2D((100, 75), degrees, zoom)
    points = (100, 75) + rng.uniform(-40, 40, (50, 2)) / max(zoom, 1) ** 1.2
    true, maps = points @ affine[:, :2].T + affine[:, 2], np.tile(affine[:, :2], (50, 1, 1))
    found, correlation = align(as_bytes(image), warped(image, affine), points, true + 0.8, maps)
    assert correlation.min() > 0.95 and np.median(np.hypot(*(found - true).T)) < 0.06 * max(zoom, 1)
