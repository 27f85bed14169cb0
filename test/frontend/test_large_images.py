import cv2
import numpy as np
from flights import ate, lap, run
from room_recordings import INTRINSICS, SIZE, stamp, view

from wam_ros import Calibration, Frame
from wam_ros.core.events import Keyframe

ZOOM = 4


def test_a_soft_noisy_megapixel_is_tracked_as_well_as_its_detail_allows():
    """As from a webcam in a dim room. It shows what the small image does, so it needs no more keyframes."""
    (fx, fy, cx, cy), size, noise = INTRINSICS, (ZOOM * SIZE[0], ZOOM * SIZE[1]), np.random.default_rng(0)
    camera = Calibration(*size, ZOOM * fx, ZOOM * fy, ZOOM * (cx + 0.5) - 0.5, ZOOM * (cy + 0.5) - 0.5)

    def large(index):
        image = cv2.resize(cv2.cvtColor(view(index % 60).image, cv2.COLOR_RGB2GRAY), size)
        image = (image + 8 * noise.standard_normal(image.shape, np.float32)).clip(0, 255).astype(np.uint8)
        depth_m = cv2.resize(view(index % 60).depth_m, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return Frame(stamp(index), image, camera, depth_m=depth_m)

    flown = run(map(large, range(66)))
    assert len(flown.of(Keyframe)) <= 1.25 * len(lap("rgbd").of(Keyframe))
    assert len(flown.odometry) == 66 and ate(flown.odometry) < 0.01
