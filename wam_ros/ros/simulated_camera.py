"""A camera that flies round a generated room."""

import itertools
from collections.abc import Iterator

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.errors import WamError
from wam_ros.core.frame import Frame
from wam_ros.geometry.rigid import make_pose
from wam_ros.io.transforms import BODY_FROM_OPTICAL
from wam_ros.scenes import World, loop_pose

FRAME_ID = "camera_optical_frame"
BASE_FROM_CAMERA = make_pose(BODY_FROM_OPTICAL[:3, :3], (0.1, 0.0, 0.2))
START_NS = 10**9  # ROS reads a time of zero as "no clock yet"
_CLEAR_M = 2.0
_LEFT_FROM_RIGHT = make_pose(np.eye(3), (0.12, 0.0, 0.0))


class SimulatedCamera:
    def __init__(
        self, mode: str, size: tuple[int, int], seed: int = 0, speed_mps: float = 0.5, turn_dps: float = 30.0
    ) -> None:
        if (radius_m := speed_mps / np.radians(turn_dps)) > _CLEAR_M:
            raise WamError(
                f"{speed_mps:g} m/s at {turn_dps:g}°/s is a circle of radius {radius_m:.1f} m, and the "
                f"room is clear only to {_CLEAR_M:g} m: fly slower or turn faster"
            )
        width, height = size
        self.calibration = Calibration(*size, 0.8 * width, 0.8 * width, (width - 1) / 2, (height - 1) / 2)
        self._mode = mode
        self.world = World.room(seed)
        self._motion = speed_mps, turn_dps

    def shot(self, time_s: float) -> tuple[Frame, np.ndarray]:
        """The frame, and the true world_from_camera."""
        pose = loop_pose(time_s, *self._motion)
        pose[2, 3] += 0.15 * np.sin(0.37 * np.radians(self._motion[1]) * time_s)  # no lap repeats another
        lens = self.calibration
        view = self.world.render(pose, lens.intrinsics, lens.size)
        stamp_ns = START_NS + round(time_s * 1e9)
        if self._mode == "stereo":
            right = self.world.render(pose @ _LEFT_FROM_RIGHT, lens.intrinsics, lens.size).image
            return Frame(stamp_ns, view.image, lens, FRAME_ID, None, right, lens, _LEFT_FROM_RIGHT), pose
        depth_m = view.depth_m if self._mode == "rgbd" else None
        return Frame(stamp_ns, view.image, lens, FRAME_ID, depth_m), pose

    def shots(self, rate_hz: float, seconds: float | None = None) -> Iterator[tuple[Frame, np.ndarray]]:
        steps = itertools.count() if seconds is None else range(round(seconds * rate_hz))
        return (self.shot(step / rate_hz) for step in steps)
