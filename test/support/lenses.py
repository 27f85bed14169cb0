"""Cameras of every lens model, with OpenCV's projection as the reference."""

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration

LENSES = {
    "pinhole": Calibration(640, 480, 500, 505, 322, 238),
    "plumb_bob": Calibration(640, 480, 460, 458, 318, 245, "plumb_bob", (-0.28, 0.074, 2e-4, 2e-5)),
    "rational": Calibration(
        640, 480, 520, 520, 320, 240, "rational_polynomial", (0.5, -0.1, 1e-3, -1e-3, 0.01, 0.8, 0.02, 0.01)
    ),
    "fisheye": Calibration(640, 480, 320, 321, 316, 242, "equidistant", (-0.01, 0.04, -0.03, 0.005)),
}


def pixels_of(points, camera):
    project = cv2.fisheye.projectPoints if camera.model == "equidistant" else cv2.projectPoints
    distortion = np.array(camera.distortion or (0.0,) * 4)
    return project(points[:, None].copy(), np.zeros(3), np.zeros(3), camera.matrix, distortion)[0][:, 0]
