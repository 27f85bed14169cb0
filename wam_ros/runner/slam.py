"""The whole system for a Python program: frames in, poses and maps out."""

import copy
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import Alignment, Event, GraphEvent, Notice, Odometry, Revision
from wam_ros.core.frame import Frame
from wam_ros.exports.files import export_map
from wam_ros.formats.event_checks import is_pose
from wam_ros.frontend.pipeline import Frontend
from wam_ros.io.robot_frames import RobotFrames
from wam_ros.io.trajectories import Trajectory

_log = logging.getLogger(__name__)


class Slam:
    """Visual SLAM without ROS. Use it from one thread, in a `with` block.

    `mode` is mono, stereo or rgbd. `settings` go by their dotted names, as {"map.load": "office.wam"}.
    `base_from_camera` is the optical frame's 4×4 pose on a robot. The map's frame is then the robot's first
    pose; without it, the map's x points along the camera's first view, and its z to the top of that image.
    """

    def __init__(
        self,
        mode: str,
        settings: Mapping[str, object] | None = None,
        *,
        base_from_camera: np.ndarray | None = None,
    ) -> None:
        from wam_ros.backend.backend import Backend  # not above, since this package loads without GTSAM
        from wam_ros.backend.localisation import Localiser

        self._config = config = Config().with_values({**(settings or {}), "mode": mode})
        self._robot = RobotFrames(config.ros.base_frame)
        self._robot.mount = None if base_from_camera is None else np.array(base_from_camera, float)
        if self._robot.mount is not None and not is_pose(self._robot.mount):
            raise WamError("base_from_camera must be a 4×4 rigid pose")
        self._posed: dict[tuple[int, int], Odometry] = {}  # by keyframe and stamp
        self._warned: set[str] = set()
        with ExitStack() as stack:
            self._backend = stack.enter_context(Backend(config))
            self._frontend = stack.enter_context(Frontend(config))
            self._localiser = Localiser(self._backend)
            self._backend.keep_saved(config.map.save)
            stack.callback(self._save_at_end)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> "Slam":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def track(self, frame: Frame) -> np.ndarray | None:
        """The 4×4 pose of the optical frame in the map, or None while that is not known.

        A frame that cannot be used gives None, and its cause is logged once. The arrays are copied.
        """
        poses = self._deliver(self._frontend.process(copy.deepcopy(frame)))
        self._backend.keep_saved(self._config.map.save)
        return poses.get(frame.stamp_ns)

    def trajectories(self) -> list[Trajectory]:
        """Optimises the map, and gives the `stamps_ns` and `poses` of the frames in each connected part.

        The loaded map's part comes first, even if no frame lies in it, or else the longest.
        """
        self._deliver(self._frontend.finish())
        self._backend.finish()
        return [Trajectory.from_poses(path) for path in self._backend.trajectories(self._posed.values())]

    def save_map(self, path: str | Path) -> None:
        self._backend.save(path)

    def export(self, path: str | Path) -> list[Path]:
        """As `wam export`: the suffix chooses the format. Returns a file for each connected part."""
        return export_map(self._backend, Path(path).expanduser(), self._config.grid)

    def close(self) -> None:
        """Saves the map to `map.save`, if that is set."""
        self._cleanup.close()

    def _save_at_end(self) -> None:
        if self._config.map.save and len(self._backend):
            self._backend.save(self._config.map.save)

    def _deliver(self, events: list[Event]) -> dict[int, np.ndarray]:
        """Passes the front end's events on. Returns the poses in the map that they give, by stamp."""
        for event in events:
            if isinstance(event, GraphEvent):
                self._backend.add(self._robot.graph_event(event))
            elif isinstance(event, Alignment):
                self._backend.add(event)
            elif isinstance(event, Odometry):
                self._posed[event.keyframe, event.stamp_ns] = event
            elif isinstance(event, Revision) and (key := (event.keyframe, event.stamp_ns)) in self._posed:
                self._posed[key] = replace(self._posed[key], keyframe_from_camera=event.keyframe_from_camera)
            elif isinstance(event, Notice) and event.key not in self._warned:
                self._warned.add(event.key)
                _log.warning("warning: %s", event.message)
        self._backend.update()
        for verdict in self._backend.verdicts():
            self._frontend.hear(verdict)
        frames = [self._robot.frame_pose(event) for event in events if isinstance(event, Odometry)]
        return {f.stamp_ns: placed.map_from_camera for f in frames if (placed := self._localiser.note(f))}
