"""Gives a recording to ORB-SLAM3 (Campos et al., 2021), in a process and an environment of its own."""

import contextlib
import io
import itertools
import json
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, ClassVar

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.errors import WamError
from wam_ros.core.frame import Frame
from wam_ros.core.motion import ImuSample
from wam_ros.evaluation.systems import SystemRun
from wam_ros.geometry.rigid import from_quaternion
from wam_ros.io.source import Source
from wam_ros.io.trajectories import Trajectory
from wam_ros.matching.preparation import to_grey

_DRIVER = Path(__file__).with_name("orbslam3_driver.py")
_SENSORS = {"mono": "MONOCULAR", "rgbd": "RGBD", "stereo": "STEREO"}
_STAMP_SLACK_S = 1e-4
# It insists on these even without its viewer.
_VIEWER = "KeyFrameSize KeyFrameLineWidth GraphLineWidth PointSize CameraSize CameraLineWidth"
_VIEWPOINT = "XYZF"


@dataclass(frozen=True)
class OrbSlam3:
    name: ClassVar[str] = "ORB-SLAM3"
    python: Path  # an interpreter that has pyorbslam3
    vocabulary: Path | None = None  # default: the one in pyorbslam3's cache

    @staticmethod
    def suits(source: Source) -> bool:
        """With one camera and an IMU, it makes no map of a short clip."""
        return source.mode != "mono" or source.imu is None

    def run(self, source: Source) -> SystemRun:
        """The images are read here, and the time that takes is added to ORB-SLAM3's own."""
        frames = list(itertools.islice(source.frames(), 10))
        if len(frames) < 2 or source.cameras > 1:
            raise WamError(f"{source.path}: ORB-SLAM3 needs two frames or more, of one camera or stereo pair")
        origin_ns, sensor = frames[0].stamp_ns - 10**9, "IMU_" * bool(source.imu) + _SENSORS[source.mode]
        with tempfile.TemporaryDirectory() as name, Path(name, "log").open("w") as log:
            folder = Path(name)
            (folder / "settings.yaml").write_text(settings_text(source, frames))
            # -I keeps this package's own files, beside the driver, off its import path.
            command = [str(x) for x in (self.python, "-I", _DRIVER, folder, sensor, self.vocabulary) if x]
            process, reading_s = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log), 0.0
            with contextlib.suppress(BrokenPipeError), process:
                assert process.stdin
                reading_s = _feed(source, origin_ns, process.stdin)
            if not (folder / "result.json").exists():
                last = (folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
                raise WamError(f"ORB-SLAM3 ended with status {process.wait()}: {last}")
            return _result(folder, source, origin_ns, reading_s)


def settings_text(source: Source, frames: list[Frame]) -> str:
    """The features and depth limits are those of its examples: for TUM, EuRoC and KITTI."""
    first, rate_hz = frames[0], 1e9 / np.median(np.diff([frame.stamp_ns for frame in frames]))
    height, width = first.image.shape[:2]
    kitti, euroc = source.kind.startswith("kitti"), source.kind == "euroc"
    values: dict[str, object] = {
        "File.version": '"1.0"',
        "Camera.type": '"PinHole"',
        "Camera.width": width,
        "Camera.height": height,
        "Camera.RGB": 1,
        "Camera.fps": max(1, round(rate_hz)),
        **_lens("Camera1", first.calibration),
        "Stereo.ThDepth": 60.0 if euroc else 40.0,
        "ORBextractor.nFeatures": 2000 if kitti else 1200 if euroc else 1000,
        "ORBextractor.scaleFactor": 1.2,
        "ORBextractor.nLevels": 8,
        "ORBextractor.iniThFAST": 20,
        "ORBextractor.minThFAST": 7,
        **{f"Viewer.{name}": 1.0 for name in (*_VIEWER.split(), *(f"Viewpoint{x}" for x in _VIEWPOINT))},
    }
    if source.mode == "rgbd":
        values |= {"Stereo.b": 0.077, "RGBD.DepthMapFactor": 1.0}
    if source.mode == "stereo":
        values |= {
            **_lens("Camera2", first.right_calibration),
            "Stereo.T_c1_c2": _matrix(first.left_from_right),
        }
    if imu := source.imu:
        head = itertools.islice(source.read(), 50)
        stamps_ns = [item.stamp_ns for item in head if isinstance(item, ImuSample)]
        values |= {
            "IMU.T_b_c1": _matrix(imu.imu_from_camera),
            "IMU.Frequency": float(1e9 / np.median(np.diff(stamps_ns))),
            "IMU.NoiseGyro": imu.noise.gyroscope,
            "IMU.NoiseAcc": imu.noise.accelerometer,
            "IMU.GyroWalk": imu.noise.gyroscope_walk,
            "IMU.AccWalk": imu.noise.accelerometer_walk,
        }
    lines = (
        f"{key}: {value:.12e}" if isinstance(value, float) else f"{key}: {value}"
        for key, value in values.items()
    )
    return "\n".join(["%YAML:1.0", *lines, ""])


def _lens(name: str, lens: Calibration | None) -> dict[str, float]:
    if lens is None or lens.model == "equidistant" or any(lens.distortion[5:]):
        raise WamError("the comparison with ORB-SLAM3 needs a calibration of the plumb_bob model")
    numbers = (*lens.intrinsics, *lens.distortion, *[0.0] * 5)
    keys = "fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2", "k3"
    return {f"{name}.{key}": number for key, number in zip(keys, numbers, strict=False)}


def _matrix(pose: np.ndarray | None) -> str:
    return f"!!opencv-matrix\n  rows: 4\n  cols: 4\n  dt: f\n  data: {np.ravel(np.asarray(pose)).tolist()}"


def _feed(source: Source, origin_ns: int, pipe: IO[bytes]) -> float:
    """Returns the processor time that reading the recording took."""
    waiting, sending_s, start_s = list[list[float]](), 0.0, time.process_time()
    for item in source.read():
        if (
            isinstance(item, ImuSample)
            and item.angular_velocity is not None
            and item.acceleration is not None
        ):
            waiting.append([(item.stamp_ns - origin_ns) / 1e9, *item.angular_velocity, *item.acceleration])
        elif isinstance(item, Frame):
            stamp_s, packet = (item.stamp_ns - origin_ns) / 1e9, io.BytesIO()
            image, second = (
                to_grey(item.image),
                item.depth_m if item.right is None else to_grey(np.asarray(item.right)),
            )
            before_s = time.thread_time()
            due = sum(row[0] <= stamp_s + _STAMP_SLACK_S for row in waiting)
            for array in (stamp_s, image, () if second is None else np.nan_to_num(second), waiting[:due]):
                np.save(packet, array)
            del waiting[:due]
            pipe.write(packet.tell().to_bytes(8, "little") + packet.getvalue())
            sending_s += time.thread_time() - before_s
    return time.process_time() - start_s - sending_s


def _result(folder: Path, source: Source, origin_ns: int, reading_s: float) -> SystemRun:
    found, saved = json.loads((folder / "result.json").read_text()), folder / "final.txt"
    tracked = Trajectory.from_poses(
        (origin_ns + round(1e9 * row[0]), np.reshape(row[1:], (4, 4))) for row in found["tracked"]
    )
    rows = np.loadtxt(saved, ndmin=2) if saved.exists() and saved.stat().st_size else np.zeros((0, 8))
    final = Trajectory.from_poses(
        (origin_ns + round(row[0]), from_quaternion(row[1:4], row[4:])) for row in rows
    )
    if source.imu:  # it saves the IMU's poses
        final = replace(final, poses=final.poses @ source.imu.imu_from_camera)
    times_ms = found["track_ms"]
    return SystemRun(
        found["processor_s"] + reading_s, len(times_ms), float(np.median(times_ms)), final, tracked
    )
