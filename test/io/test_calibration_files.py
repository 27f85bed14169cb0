import json

import cv2
import numpy as np
import pytest
import yaml
from room_recordings import K, numbers, pose
from shared_data import DATA, needs_data

from wam_ros.core.calibration import Calibration
from wam_ros.core.errors import WamError
from wam_ros.io.calibration_files import read_calibration, read_cameras
from wam_ros.io.camera_info import stereo_extrinsics

D = (-0.25, 0.07, 1e-05, -0.0003, 0.0)
EXPECTED = Calibration(320, 240, 250, 252, 158, 121, "plumb_bob", D)
KALIBR = f"""cam0:
  camera_model: pinhole
  intrinsics: [250, 252, 158, 121]
  distortion_model: radtan
  distortion_coeffs: {list(D)}
  resolution: [320, 240]
"""
ROS = f"""image_width: 320
image_height: 240
camera_name: 0815
camera_matrix:
  rows: 3
  cols: 3
  data: [{numbers(K, ", ")}]
distortion_model: plumb_bob
distortion_coefficients:
  data: {list(D)}
"""
FILES = {
    "ros": ROS,
    "kalibr": KALIBR,
    "euroc": "%YAML:1.0\n"
    + KALIBR.replace("cam0:\n", "").replace("  ", "").replace("radtan", "radial-tangential"),
    "ini": "[image]\nwidth\n320\nheight\n240\n[left]\n"
    f"camera matrix\n{numbers(K)}\ndistortion\n{numbers(D)}\n",
    "echo": yaml.dump(dict(width=320, height=240, k=K.ravel().tolist(), d=list(D), binning_x=0)) + "---\n",
    "json": json.dumps(dict(imageWidth=320, imageHeight=240, cameraMatrix=K.tolist(), dist_coeff=[D])),
}
SAVED = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "typed": lambda text: text.replace("\n  ", "\n\t").replace(": ", ":\xa0").replace("radtan", "RadTan"),
    "commented": lambda text: "# Kamera für vorn\n\n" + text.replace("\n", "  \n\n# note\n"),
}


def read(tmp_path, text):
    (tmp_path / "camera.txt").write_bytes(text.encode())
    return read_cameras(tmp_path / "camera.txt")


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_same_camera(tmp_path, kind, saved):
    assert read(tmp_path, SAVED[saved](FILES[kind]))[0].calibration((1, 1)) == EXPECTED


def test_what_opencv_writes(tmp_path):
    storage = cv2.FileStorage(str(tmp_path / "camera.yml"), cv2.FILE_STORAGE_WRITE)
    storage.write("camera_matrix", K)
    storage.write("distortion_coefficients", np.array([D]))
    storage.release()
    assert read_calibration(tmp_path / "camera.yml", (240, 320, 3)) == EXPECTED


@pytest.mark.parametrize("saved", SAVED)
def test_kitti_gives_the_baseline(tmp_path, saved):
    text = "".join(f"P{n}: {numbers(np.column_stack([K, (-125 * n, 0, 0)]))}\n" for n in (0, 1))
    left, right = read(tmp_path, SAVED[saved](text))
    assert left.calibration((240, 320)) == Calibration(320, 240, 250, 252, 158, 121)
    np.testing.assert_allclose(
        stereo_extrinsics(left, right, False), pose(translation=(0.5, 0, 0)), atol=1e-12
    )


def test_a_kalibr_chain_gives_the_extrinsics(tmp_path):
    left_from_right = pose((1, -2, 3), (0.11, 0.002, -0.001))
    second = KALIBR.replace("cam0", "cam1") + f"  T_cn_cnm1: {np.linalg.inv(left_from_right).tolist()}\n"
    np.testing.assert_allclose(stereo_extrinsics(*read(tmp_path, KALIBR + second), False), left_from_right)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a calibration file"),
        ("a: [1", "not valid YAML"),
        (ROS.replace("plumb_bob", "double_sphere"), "unknown distortion model 'double_sphere'"),
        (ROS.replace("250", "0"), "K is zero"),
        (ROS.replace("250", ".nan"), "'.nan' is not a finite number"),
        (ROS.replace("250, ", ""), "camera_matrix: expected 9 numbers, found 8"),
        (ROS.replace(numbers(K, ", "), numbers(K.T, ", ")), "transposed"),
        (KALIBR.replace("pinhole", "omni"), "'omni' is not supported"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, text, cause):
    with pytest.raises(WamError, match=f"camera.txt: .*{cause}"):
        read(tmp_path, text)


@needs_data
@pytest.mark.parametrize(
    ("name", "size", "fx", "cy", "model", "k1"),
    [
        ("ros_camera_info.yaml", (640, 480), 1168.68, 252.247, "plumb_bob", -1.04482),
        ("ros_camera_info.ini", (640, 480), 369.344588, 203.59245, "plumb_bob", 0.189544),
        ("opencv_calibration.yml", (640, 480), 452.510722, 277.751559, "plumb_bob", 0.1213693),
        ("kalibr_radtan_d455.yaml", (848, 480), 416.852234, 237.761806, "plumb_bob", -0.0457619),
        ("kalibr_equidistant_stereo.yaml", (752, 480), 461.34185, 248.841557, "equidistant", -0.01160261),
    ],
)
def test_files_of_other_software(name, size, fx, cy, model, k1):
    found = read_calibration(DATA / "formats" / name, (1, 1))
    assert (found.size, found.model) == (size, model)
    assert (found.fx, found.cy, found.distortion[0]) == pytest.approx((fx, cy, k1))
