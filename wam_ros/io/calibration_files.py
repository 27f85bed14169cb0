"""Calibration files: ROS (YAML and INI), Kalibr, EuRoC, OpenCV and KITTI."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from wam_ros.core.calibration import Calibration
from wam_ros.core.errors import WamError
from wam_ros.core.input_config import InputConfig
from wam_ros.geometry import rigid
from wam_ros.io.camera_info import CameraInfo
from wam_ros.io.faults import naming
from wam_ros.io.text import parse_numbers, read_text

_MAX_BYTES = 16 << 20
_MODEL_NAMES = {
    **dict.fromkeys(["radtan", "radial-tangential", "radial_tangential", "none"], "plumb_bob"),
    **dict.fromkeys(["equi", "fisheye"], "equidistant"),
}

# OpenCV leaves the names to each program, and `ros2 topic echo` prints those of the message.
_KEYS = {
    "camera_matrix": "cameramatrix|k|mtx",
    "distortion_coefficients": "d|dist(ortion)?(coef+s?|coefficients)?",
    "rectification_matrix": "rectificationmatrix|r",
    "projection_matrix": "projectionmatrix|p",
    "image_width": "(image)?width",
    "image_height": "(image)?height",
}


def read_cameras(path: Path) -> list[CameraInfo]:
    """The cameras of a file, in its order."""
    text = read_text(path, _MAX_BYTES).replace("\N{NO-BREAK SPACE}", " ").expandtabs(2)  # YAML takes neither
    with naming(path):
        if re.search(r"^\s*P0:", text, re.MULTILINE):
            cameras = _kitti(text)
        elif re.search(r"^\s*\[image\]", text, re.MULTILINE):
            cameras = [_ros_ini(text)]
        else:
            cameras = _from_yaml(text)
        for camera in cameras[:2]:
            camera.calibration((1, 1))
    return cameras


def read_calibration(path: str | Path, image_shape: tuple[int, ...]) -> Calibration:
    """The file's first camera. The image's shape is used only where the file gives no size."""
    return read_cameras(Path(path))[0].calibration(image_shape)


def configured_cameras(config: InputConfig) -> tuple[CameraInfo | None, CameraInfo | None]:
    """The left and right cameras that the settings name."""
    cameras = read_cameras(Path(config.calibration).expanduser()) if config.calibration else []
    right = (
        read_cameras(Path(config.right_calibration).expanduser()) if config.right_calibration else cameras[1:]
    )
    return next(iter(cameras), None), next(iter(right), None)


def _from_yaml(text: str) -> list[CameraInfo]:
    try:
        # OpenCV's first line is not YAML. BaseLoader passes over its tags, and leaves 1e-5 and 010 as text.
        plain = re.sub(r"^\s*%YAML.*", "", text, flags=re.MULTILINE)
        content = next(filter(None, yaml.load_all(plain, yaml.BaseLoader)), None)
    except (yaml.YAMLError, RecursionError) as error:
        raise WamError(f"not valid YAML: {' '.join(str(error).split())}") from error
    fields = content if isinstance(content, dict) else {}
    if "cam0" in fields:
        return _kalibr(fields)
    if "intrinsics" in fields:
        return [_listed_intrinsics(fields, _pose(fields, "T_BS") if "T_BS" in fields else None)]
    fields = {_usual_key(key): value for key, value in fields.items()}
    if "camera_matrix" in fields:
        return [_ros_or_opencv(fields)]
    raise WamError("not a calibration file of ROS, Kalibr, EuRoC, OpenCV or KITTI")


def _usual_key(key: str) -> str:
    squeezed = re.sub(r"[^a-z]", "", key.lower()) if not re.search(r"\d", key) else ""
    return next((usual for usual, pattern in _KEYS.items() if re.fullmatch(pattern, squeezed)), key)


def _ros_or_opencv(fields: dict[str, Any]) -> CameraInfo:
    matrix = _numbers(fields, "camera_matrix", 9).reshape(3, 3)
    if matrix[2, :2].any():
        raise WamError("camera_matrix is transposed, as MATLAB writes it: its last row must be 0, 0, 1")
    distortion = tuple(_numbers(fields, "distortion_coefficients", 0, 4, 5, 8, 12, 14))
    usual = "rational_polynomial" if len(distortion) > 5 else "plumb_bob"
    model = str(fields.get("distortion_model", "fisheye" if fields.get("fisheye_model") == "1" else usual))
    rectification = _numbers(fields, "rectification_matrix", 0, 9)
    projection = _numbers(fields, "projection_matrix", 0, 12)
    roi = fields["roi"] if isinstance(fields.get("roi"), dict) else {}
    x, y, roi_width, roi_height = (_count(roi, name) for name in ("x_offset", "y_offset", "width", "height"))
    return CameraInfo(
        (_count(fields, "image_width"), _count(fields, "image_height")),
        matrix,
        _MODEL_NAMES.get(model.lower(), model.lower()),
        distortion,
        rectification.reshape(3, 3) if rectification.any() else np.eye(3),
        projection.reshape(3, 4) if projection.any() else np.zeros((3, 4)),
        (_count(fields, "binning_x") or 1, _count(fields, "binning_y") or 1),
        (x, y, roi_width, roi_height),
    )


def _kalibr(fields: dict[str, Any]) -> list[CameraInfo]:
    cameras: list[CameraInfo] = []
    first_from_camera: np.ndarray | None = np.eye(4)
    while isinstance(camera := fields.get(f"cam{len(cameras)}"), dict):
        if cameras and "T_cn_cnm1" in camera and first_from_camera is not None:
            first_from_camera = first_from_camera @ rigid.invert(_pose(camera, "T_cn_cnm1"))
        elif cameras:
            first, own = _imu_from_camera(fields["cam0"]), _imu_from_camera(camera)
            first_from_camera = None if first is None or own is None else rigid.invert(first) @ own
        cameras.append(_listed_intrinsics(camera, first_from_camera))
    if not cameras:
        raise WamError("cam0 holds no camera")
    return cameras


def _imu_from_camera(camera: dict[str, Any]) -> np.ndarray | None:
    if "T_cam_imu" in camera:
        return rigid.invert(_pose(camera, "T_cam_imu"))
    return _pose(camera, "T_imu_cam") if "T_imu_cam" in camera else None


def _listed_intrinsics(fields: dict[str, Any], rig_from_camera: np.ndarray | None) -> CameraInfo:
    """One camera of Kalibr or EuRoC."""
    if (projection := str(fields.get("camera_model", "pinhole"))).lower() != "pinhole":
        raise WamError(f"camera model {projection!r} is not supported: use pinhole, radtan or equidistant")
    fx, fy, cx, cy = _numbers(fields, "intrinsics", 4)
    width, height = _numbers(fields, "resolution", 2)
    model = str(fields.get("distortion_model", "none"))
    name = "distortion_coeffs" if "distortion_coeffs" in fields else "distortion_coefficients"
    return CameraInfo(
        (int(width), int(height)),
        np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]),
        _MODEL_NAMES.get(model.lower(), model.lower()),
        tuple(_numbers(fields, name, 0, 1, 4, 5, 8)),
        rig_from_camera=rig_from_camera,
    )


def _kitti(text: str) -> list[CameraInfo]:
    rows = sorted(re.findall(r"^\s*(P\d):([^#\n]*)", text, re.MULTILINE))
    projections = [parse_numbers(values.split(), [12], name).reshape(3, 4) for name, values in rows]
    return [CameraInfo((0, 0), projection[:, :3], projection=projection) for projection in projections]


def _ros_ini(text: str) -> CameraInfo:
    names = {
        "width": "image_width",
        "height": "image_height",
        "camera matrix": "camera_matrix",
        "distortion": "distortion_coefficients",
        "rectification": "rectification_matrix",
        "projection": "projection_matrix",
    }
    plain = re.sub(r"[#;].*|\[.*\]", "", text)
    _, *parts = re.split(f"({'|'.join(names)})", plain)
    # A stereo ost.txt repeats every entry; reversed, the left camera's win.
    entries = reversed(list(zip(parts[::2], parts[1::2], strict=True)))
    return _ros_or_opencv({names[name]: values.split() for name, values in entries})


def _pose(fields: dict[str, Any], name: str) -> np.ndarray:
    pose = _numbers(fields, name, 16).reshape(4, 4)
    if not np.allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=1e-2):
        raise WamError(f"{name} does not hold a rotation")
    return pose


def _count(fields: dict[str, Any], name: str) -> int:
    """0 where it is not given."""
    return int(sum(_numbers(fields, name, 0, 1)))


def _numbers(fields: dict[str, Any], name: str, *counts: int) -> np.ndarray:
    """A number, a list, a list of rows or a mapping with `data`, flattened."""
    value = fields.get(name) or []
    value = value.get("data", []) if isinstance(value, dict) else value
    rows = value if isinstance(value, list) else [value]
    words = [word for row in rows for word in (row if isinstance(row, list) else [row])]
    return parse_numbers([word if isinstance(word, str) else "[...]" for word in words], counts, name)
