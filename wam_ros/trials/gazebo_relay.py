"""Stands in for ros_gz_bridge, which needs a system ROS. It reads the same configuration."""

import contextlib
import json
import pickle
import subprocess
import threading
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from wam_ros.core.calibration import Calibration
from wam_ros.ros.messages import FACTORY, TYPES
from wam_ros.trials.rig import Rig

_FLOAT32_PIXELS = 13  # gz.msgs.PixelFormatType.R_FLOAT32


class GazeboRelay:
    def __init__(self, rig: Rig, config: Path, python: str, environment: dict[str, str]) -> None:
        entries = yaml.safe_load(config.read_bytes())
        command = [python, "-I", str(Path(__file__).with_name("gazebo_tap.py")), json.dumps(entries)]
        self.process = rig.run(
            "relay", command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._publishers = {}
        for entry in entries:
            kind, topic = TYPES[entry["ros_type_name"]], entry["ros_topic_name"]
            if entry["direction"] == "GZ_TO_ROS":
                self._publishers[topic] = (
                    rig.node.create_publisher(kind, topic, 100),
                    _TO_ROS[entry["gz_type_name"]],
                )
            else:
                rig.node.create_subscription(kind, topic, lambda twist, to=topic: self._drive(to, twist), 10)
        self._thread = threading.Thread(target=self._republish, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.process.interrupt()
        self._thread.join()

    def _republish(self) -> None:
        assert self.process.popen.stdout
        with contextlib.suppress(EOFError, pickle.UnpicklingError):  # how the tap's end shows
            while True:
                topic, fields = pickle.load(self.process.popen.stdout)
                publisher, convert = self._publishers[topic]
                publisher.publish(convert(fields))

    def _drive(self, topic: str, twist: Any) -> None:
        assert self.process.popen.stdin
        fields = {
            part: {a: getattr(getattr(twist, part), a) for a in "xyz"} for part in ("linear", "angular")
        }
        self.process.popen.stdin.write(json.dumps([topic, fields]).encode() + b"\n")
        self.process.popen.stdin.flush()


# Protocol buffers leave out every field that is zero.
def _nanoseconds(time: dict[str, int]) -> int:
    return time.get("sec", 0) * 10**9 + time.get("nsec", 0)


def _header(message: dict[str, Any], key: str = "frame_id") -> Any:
    names = {entry["key"]: entry["value"][0] for entry in message["header"]["data"]}
    return FACTORY.header(_nanoseconds(message["header"].get("stamp", {})), names[key])


def _clock(message: dict[str, Any]) -> Any:
    return FACTORY.make("rosgraph_msgs/Clock", clock=FACTORY.time(_nanoseconds(message.get("sim", {}))))


def _image(message: dict[str, Any]) -> Any:
    depth = message["pixel_format_type"] == _FLOAT32_PIXELS
    pixels = np.frombuffer(message["data"], np.float32 if depth else np.uint8)
    return FACTORY.image(_header(message), pixels.reshape(message["height"], message["width"], -1).squeeze())


def _camera_info(message: dict[str, Any]) -> Any:
    fx, _, cx, _, fy, cy, *_ = message["intrinsics"]["k"]
    return FACTORY.camera_info(
        _header(message), Calibration(message["width"], message["height"], fx, fy, cx, cy)
    )


def _odometry(message: dict[str, Any]) -> Any:
    child = _header(message, "child_frame_id").frame_id
    odometry = FACTORY.make("nav_msgs/Odometry", header=_header(message), child_frame_id=child)
    pose = odometry.pose.pose
    pose.position = FACTORY.make("geometry_msgs/Point", **message["pose"].get("position", {}))
    pose.orientation = FACTORY.make(
        "geometry_msgs/Quaternion", **{"w": 0.0, **message["pose"]["orientation"]}
    )
    return odometry


def _imu(message: dict[str, Any]) -> Any:
    halves = {
        name: FACTORY.make("geometry_msgs/Vector3", **message.get(name, {}))
        for name in ("angular_velocity", "linear_acceleration")
    }
    return FACTORY.make("sensor_msgs/Imu", header=_header(message), **halves)


_TO_ROS = {
    "gz.msgs.IMU": _imu,
    "gz.msgs.Clock": _clock,
    "gz.msgs.Image": _image,
    "gz.msgs.CameraInfo": _camera_info,
    "gz.msgs.Odometry": _odometry,
}
