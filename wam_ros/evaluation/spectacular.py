"""Gives a recording to Spectacular AI's visual-inertial odometry, in an environment of its own."""

import json
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.frame import Frame
from wam_ros.core.motion import ImuSample
from wam_ros.evaluation.systems import SystemRun
from wam_ros.io.datasets.euroc_writer import write_euroc
from wam_ros.io.source import Source
from wam_ros.io.trajectories import Trajectory

_DRIVER = Path(__file__).with_name("spectacular_driver.py")
_EPOCH_NS = 10**18  # gives all stamps as many digits, since ffmpeg sorts the images' names as text


@dataclass(frozen=True)
class SpectacularAi:
    name: ClassVar[str] = "Spectacular AI"
    python: Path  # an interpreter that has spectacularAI[full]

    @staticmethod
    def suits(source: Source) -> bool:
        return source.imu is not None and source.mode != "rgbd" and source.cameras == 1

    def run(self, source: Source) -> SystemRun:
        """Its time leaves out the decoding of the images, which ffmpeg does for it in another process."""
        stamps_ns = [frame.stamp_ns for frame in source.frames()]
        if len(stamps_ns) < 2 or not self.suits(source):
            raise WamError(f"{source.path}: {self.name} needs an IMU, and video of one camera or stereo pair")
        with tempfile.TemporaryDirectory() as name:
            items = (item for item in source.read() if isinstance(item, Frame | ImuSample))
            shots = ((replace(item, stamp_ns=item.stamp_ns + _EPOCH_NS), None) for item in items)
            write_euroc(Path(name, "euroc"), shots, source.imu)
            cameras, rate_hz = 1 + (source.mode == "stereo"), 1e9 / np.median(np.diff(stamps_ns))
            command = map(str, (self.python, "-I", _DRIVER, name, cameras, rate_hz))
            ended = subprocess.run(list(command), capture_output=True, text=True, errors="replace")
            if ended.returncode:
                last = ended.stderr.strip().rpartition("\n")[2]
                raise WamError(f"{self.name} ended with status {ended.returncode}: {last}")
            found = json.loads(Path(name, "result.json").read_text())
        if not found["poses"]:  # its time would be that of giving up
            raise WamError(
                f"{self.name} gave no pose: check that it can read video with this version of ffmpeg"
            )
        path = Trajectory.from_poses(
            (stamps_ns[0] + round(1e9 * row[0]), np.reshape(row[1:], (4, 4))) for row in found["poses"]
        )
        return SystemRun(found["processor_s"], len(stamps_ns), None, path, path)
