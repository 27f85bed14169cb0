"""When a view that no single keyframe holds may go without one."""

from types import SimpleNamespace

import numpy as np
import pytest

from wam_ros.core.config import KeyframeConfig
from wam_ros.core.events import Scale
from wam_ros.scenes.simulation import pinhole
from wam_ros.tracking.keyframe_policy import KeyframePolicy


def is_wanted(*, vouched=True, landmarks=200, spread=1.0, view_change=1.2, depths=1.0, parallax_rad=0.05):
    """The established landmarks cover the share `spread` of the image's width."""
    pixels = np.random.default_rng(0).uniform(0, (320 * spread, 240), (landmarks, 2))
    sharp = np.arange(landmarks) < depths * landmarks
    tracked = SimpleNamespace(
        reference=0,
        found=1.0,
        view_change=view_change,
        view_changes=np.array([view_change]),
        inliers=SimpleNamespace(pixels=pixels, established=np.ones(landmarks, bool), sharp=sharp),
        scale=Scale.RELATIVE,
        parallax_rad=parallax_rad,
    )
    grey, lens = np.zeros((240, 320), np.uint8), pinhole((320, 240))
    frame = SimpleNamespace(stamp_ns=10**10, grey=grey, calibration=lens, max_error_px=1.5)
    return KeyframePolicy().wants_keyframe(frame, tracked, KeyframeConfig(), vouched=vouched)


def test_a_pose_that_other_sensors_and_landmarks_all_over_the_image_hold_needs_no_keyframe():
    assert not is_wanted()


@pytest.mark.parametrize(
    "lack", [{"vouched": False}, {"landmarks": 20}, {"spread": 0.3}, {"view_change": 2.5}]
)
def test_a_pose_that_is_held_less_well_takes_a_keyframe(lack):
    assert is_wanted(**lack)


def test_one_camera_whose_landmarks_mostly_lack_depths_takes_a_keyframe_once_that_can_give_them_some():
    assert is_wanted(view_change=0.5, depths=0.1)
    assert not is_wanted(view_change=0.5, depths=0.1, parallax_rad=0.005) and not is_wanted(view_change=0.5)
