import cv2
import numpy as np
import pytest
from builds import every_build  # noqa: F401

from wam_ros.sensors.disparity import search_disparity


@pytest.mark.parametrize(("width", "count"), [(203, 48), (40, 32)])
def test_a_slope_behind_a_box_is_matched_as_well_as_by_opencv(width, count):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:90, :width].astype(np.float32)
    wall, box = (128 + 150 * cv2.GaussianBlur(rng.normal(size=(90, 300)), (0, 0), 1.2) for _ in range(2))
    slope, in_box = 3 + y / 12, (abs(y - 45) < 20) & (abs(x - 120) < 30)
    left = np.where(in_box, box[:, :width], wall[:, :width])
    behind = cv2.remap(wall.astype(np.float32), x + slope, y, cv2.INTER_CUBIC)
    right = np.where(np.roll(in_box, -25, axis=1), box[:, 25 : 25 + width], behind)
    left, right = (
        (each + rng.normal(0, 2, each.shape)).clip(0, 255).astype(np.uint8) for each in (left, right)
    )
    true = np.where(in_box, 25, slope)

    ours = search_disparity(left, right, count) / 16
    reference = cv2.StereoSGBM.create(
        0, count, 5, 200, 800, 1, 31, 10, 140, 2, cv2.STEREO_SGBM_MODE_SGBM_3WAY
    )
    theirs = (
        reference.compute(*(np.pad(each, ((0, 0), (count, 0))) for each in (left, right)))[:, count:] / 16
    )
    (own_right, own_wrong), (their_right, their_wrong) = (
        (np.mean(abs(each - true) < 0.5), np.mean((each > 0) & (abs(each - true) > 1)))
        for each in (ours, theirs)
    )
    assert own_right > max(0.7, their_right - 0.02) and own_wrong < their_wrong + 0.02


def test_a_blank_pair_has_no_disparity():
    blank = np.full((40, 64), 90, np.uint8)
    assert (search_disparity(blank, blank, 16) <= 0).all()
