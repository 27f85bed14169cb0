import cv2
import numpy as np
from flights import ate, run
from room_recordings import pose, stamp, truth, world

from wam_ros.core.calibration import Calibration
from wam_ros.core.frame import Frame

SIDE, FACE, HALF_ANGLE = 320, 160, np.radians(100)
FOCAL, MIDDLE = SIDE / 2 / HALF_ANGLE, (SIDE - 1) / 2
FACES = [pose(turn) for turn in ((0, 0, 0), (0, 90, 0), (0, -90, 0), (90, 0, 0), (-90, 0, 0))]


def fisheye_view(world_from_camera):
    """Put together from the faces of a cube."""
    offsets = (np.mgrid[:SIDE, :SIDE][::-1].transpose(1, 2, 0) - MIDDLE) / FOCAL
    angle = np.linalg.norm(offsets, axis=2, keepdims=True)
    bearings = np.concatenate([offsets / angle * np.sin(angle), np.cos(angle)], axis=2)
    nearest = np.argmax([bearings @ face[:3, 2] for face in FACES], axis=0)
    image, intrinsics = np.zeros((SIDE, SIDE, 3), np.uint8), (0.45 * FACE, 0.45 * FACE, 79.5, 79.5)
    for index, face in enumerate(FACES):
        seen, own = (
            world().render(world_from_camera @ face, intrinsics, (FACE, FACE)).image,
            bearings @ face[:3, :3],
        )
        where = (own[..., :2] / np.maximum(own[..., 2:], 0.1) * 0.45 * FACE + 79.5).astype(np.float32)
        inside = (nearest == index) & (angle[..., 0] < HALF_ANGLE)
        image[inside] = cv2.remap(seen, where, None, cv2.INTER_LINEAR)[inside]
    return image


def test_a_lens_of_200_degrees_is_tracked():
    lens = Calibration(SIDE, SIDE, FOCAL, FOCAL, MIDDLE, MIDDLE, model="equidistant", distortion=(0.0,) * 4)
    flown = run([Frame(stamp(index), fisheye_view(truth(index)), lens) for index in range(24)], "mono")
    (path,) = flown.maps()
    assert len(path) == 24 and flown.status.worker_errors == 0 and ate(path, "sim3") < 0.03
