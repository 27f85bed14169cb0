"""The whole system for a Python program: frames and samples in, poses and maps out."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import Alignment, Event, GraphEvent, Notice, Odometry, Scale
from wam_ros.core.frame import Frame
from wam_ros.core.gnss import Antenna, GnssFix
from wam_ros.core.hindsight import Hindsight
from wam_ros.core.motion import ImuCalibration, ImuSample, MotionSample, Mounts, WheelSample
from wam_ros.core.thread_pools import SingleThreaded, loading_passive_openmp
from wam_ros.exports.colmap.frames import USUAL_IMAGES
from wam_ros.exports.geodetic import GeodeticPath
from wam_ros.formats.map_file import MapFile
from wam_ros.frontend.configured_matcher import configured_matcher
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.earth import to_geodetic
from wam_ros.geometry.rigid import transform
from wam_ros.geometry.self_calibration import LensEstimate
from wam_ros.io.calibration.imu import configured_imu
from wam_ros.io.robot_frames import RobotFrames
from wam_ros.io.trajectories import Trajectory
from wam_ros.matching.interface import PairMatcher
from wam_ros.runner import arguments
from wam_ros.runner.frame_log import FrameLog
from wam_ros.runner.held_frames import HeldFrames, can_show_lens
from wam_ros.runner.map_contents import Landmarks, MapKeyframe, map_keyframes
from wam_ros.runner.slam_exports import slam_export
from wam_ros.runner.unknown_lens import bends_path, describe_lens, find_lens, lens_of_map
from wam_ros.sensors.calibration_watch import CalibrationWatch

if TYPE_CHECKING:
    from wam_ros.backend.backend import Backend

_log = logging.getLogger(__name__)

_Uncertain = tuple[np.ndarray, np.ndarray]  # a pose and its covariance
_FRAMES_DROPPED = (
    "the frames' scratch file is full, so trajectories keep only the keyframes of the oldest stretch: "
    "raise memory.max_disk_mb"
)


class Slam:
    """Visual SLAM without ROS. Use it from one thread, in a `with` block.

    `mode` is mono, stereo or rgbd. `settings` go by their dotted names, as {"map.load": "office.wam"}.
    `base_from_camera` is the optical frame's 4×4 pose on a robot. The map's frame is then the robot's first
    pose. Without it, the map's x points along the camera's first view, and its z to the top of that image
    until an RGB-D or stereo camera has seen the floor, by which the map is then levelled.
    An IMU, given as `imu` or by the setting imu.calibration, makes z point up. Wheels need `base_from_camera`
    and the setting wheels.enabled. `gnss_antenna` is the antenna's position in the optical frame, in metres.

    Without `backend` there is odometry alone, and no need for GTSAM. With `worker_delay`, a keyframe takes
    that many frames, as on a robot.
    """

    def __init__(
        self,
        mode: str,
        settings: Mapping[str, object] | None = None,
        *,
        base_from_camera: np.ndarray | None = None,
        imu: ImuCalibration | None = None,
        gnss_antenna: Antenna = (0.0, 0.0, 0.0),
        matcher: PairMatcher | None = None,
        backend: bool = True,
        worker_delay: int = 0,
    ) -> None:
        given = arguments.of_type({} if settings is None else settings, Mapping, "settings")  # type: ignore[type-abstract]
        values = {str(name): os.fspath(own) if isinstance(own, Path) else own for name, own in given.items()}
        config = Config().with_values({**values, "mode": mode})
        arguments.amount(worker_delay, "worker_delay")
        if matcher is not None and not all(
            hasattr(matcher, name) for name in ("encode", "match", "describe")
        ):
            raise WamError(
                f"matcher must be a Matcher, not {type(matcher).__name__}: a name goes in matcher.name"
            )
        if imu is None and config.imu.calibration and values.get("imu.enabled", True):
            imu = configured_imu(config).calibration()
        self.config = config = config.with_values({"imu.enabled": imu is not None})
        self.robot = RobotFrames(
            config.ros.base_frame, expects_metres=config.imu.enabled or config.wheels.enabled
        )
        self.posed = FrameLog(config.memory)
        self.lens: LensEstimate | None = None  # the best that is known of a camera without a calibration
        self._tracking_lens: Calibration | None = None  # which stays, since a new one would begin a segment
        self._held: HeldFrames | None = None
        self._matcher, self._has_tracked = matcher, False
        self._covariance: np.ndarray | None = None
        self._hindsight = Hindsight()
        self._watch = CalibrationWatch(trusting=config.input.trust_calibration)
        self._warned: set[str] = set()
        self._unsaved = False
        self._given: _Uncertain | None = None  # not yet taken
        self._antenna = arguments.point(gnss_antenna, "gnss_antenna")
        self._mounts = Mounts(
            None if base_from_camera is None else arguments.pose(base_from_camera, "base_from_camera"),
            None if imu is None else arguments.imu(imu),
        )
        with loading_passive_openmp(), ExitStack() as stack:
            saved = MapFile(config.map.load) if config.map.load else None  # once, for both ends
            self.backend = stack.enter_context(self._open_backend(saved)) if backend else None
            self._single_threaded = SingleThreaded()
            with self._single_threaded:
                self.frontend = stack.enter_context(
                    Frontend(config, matcher, worker_delay=worker_delay, saved=saved)
                )
            self._mount(self._mounts.base_from_camera)
            stack.callback(self._save_at_end)
            self._cleanup, self._closed = stack.pop_all(), False

    def __enter__(self) -> "Slam":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def sense(self, sample: MotionSample | GnssFix) -> None:
        """Takes a sample of the IMU or the wheels. Give those up to 50 ms past a frame before that frame.

        A GNSS fix may come before its frames, or some seconds after them.
        """
        self._check_open()
        if isinstance(sample, GnssFix):
            return self._map().add(arguments.fix(sample))
        sample = arguments.sample(sample)
        if isinstance(sample, ImuSample) and self._mounts.imu is None:
            raise WamError("an ImuSample needs the IMU's mount: pass imu=ImuCalibration(...) to Slam")
        if isinstance(sample, WheelSample) and not (
            self.config.wheels.enabled and self.robot.mount is not None
        ):
            raise WamError('a WheelSample needs base_from_camera, and the setting {"wheels.enabled": True}')
        if self._held:
            return self._held.append(sample)
        if events := self.frontend.sense(sample):
            self._deliver(events)

    def track(self, frame: Frame) -> np.ndarray | None:
        """The 4×4 pose of the optical frame in the map, or None while that is not known.

        A frame that cannot be used gives None, and its cause is logged once. The arrays are copied.
        A field of the wrong type or shape raises WamError.

        If one camera has no calibration, its first 300 frames give None and wait on disk. Their lens is then
        estimated, and they are tracked. `trajectories`, `export` and `save_map` end the wait early.
        """
        with self._working():
            frame = arguments.frame(frame)
            if frame.calibration or self._has_tracked or self.lens or self.config.mode == "stereo":
                self._track_held(frame.calibration)
            elif can_show_lens(frame):
                self._held = self._held or HeldFrames(self.config.memory)
                self._held.append(frame)
                return self._track_held() if self._held.is_enough else None
            return self._track(frame)

    def calibrate(self, frames: Iterable[Frame]) -> Calibration:
        """Estimates the lens from up to 3,600 successive frames, for the frames that come without one."""
        with self._working():
            usable = filter(can_show_lens, map(arguments.frame, arguments.frames(frames)))
            if not (lens := self._find_lens(usable)):
                raise WamError("a lens is estimated from two or more frames of one camera")
            return lens.calibration

    @property
    def calibration(self) -> Calibration | None:
        """The lens that was estimated, if one was. `trajectories` and a COLMAP export refine it."""
        return self.lens.calibration if self.lens else None

    @property
    def covariance(self) -> np.ndarray | None:
        """6×6, of the pose that `track` last gave: [rotation, translation] in the camera's own axes."""
        return None if self._covariance is None else self._covariance.copy()

    def use_lens(self, lens: LensEstimate) -> None:
        self.lens, self._tracking_lens = lens, lens.calibration
        self._watch.trusting = True  # these images are all that it was found by

    def _find_lens(self, frames: Iterable[Frame]) -> LensEstimate | None:
        if lens := find_lens(frames, self._matcher or configured_matcher(self.config.matcher, live=False)):
            self.use_lens(lens)
            self.hear(Notice("estimated_lens", describe_lens(lens), "calibration"))
        return lens

    def _refine_lens(self, paths: list[Trajectory]) -> None:
        if self.lens and self._tracking_lens and self.backend is not None and paths:
            first = replace(self.lens, calibration=self._tracking_lens)
            if (refined := lens_of_map(self.backend, max(paths, key=len), first)) is not first:
                self.lens = refined

    def _track_held(self, calibration: Calibration | None = None) -> np.ndarray | None:
        """With that calibration, or else with the lens that they show. Gives the last one's pose."""
        held, self._held, pose = self._held, None, None
        if held:
            with closing(held):
                if not (calibration or self.lens):
                    self._find_lens(held.frames())
                for item in held:
                    if isinstance(item, Frame):
                        pose = self._track(replace(item, calibration=calibration))
                    else:
                        self.sense(item)
        return pose

    def _track(self, frame: Frame) -> np.ndarray | None:
        self._covariance, self._has_tracked = None, self._has_tracked or frame.calibration is not None
        if not frame.calibration:
            frame = replace(frame, calibration=self._tracking_lens)
        if refusal := self._watch.refusal(frame.calibration):
            self.hear(refusal)
            return None
        with self._timed("front end, a frame"):
            events = self.frontend.process(frame)
        poses, stamp_ns = self._deliver(events), self.frontend.taken_ns(self.frontend.paired_ns)
        if (given := self._take_given_pose()) is not None:
            poses[stamp_ns] = given
        if self.posed.dropped:
            self.hear(Notice("frame_log", _FRAMES_DROPPED, "map"))
        # Saving begins with the first pose, so that a run without a result leaves the map as it was.
        if self.backend is not None and self.config.map.save and self.posed:
            self._keep_saved(self.backend)
        pose, self._covariance = poses.get(stamp_ns, (None, None))
        return pose

    def restamped(self, frame: Frame) -> Frame:
        """A frame that was tracked, with the stamp that its pose has. That is earlier for a late camera."""
        return replace(frame, stamp_ns=self.frontend.taken_ns(frame.stamp_ns))

    def set_pose(self, map_from_camera: np.ndarray, sigma_m: float = 0.5, sigma_deg: float = 15.0) -> None:
        """Says where the optical frame is in the loaded map, as `initialpose` does for the nodes.

        It is the pose of the latest frame, or if that has no odometry in metres, of the first that has.
        """
        if not self._map().loaded_from:
            raise WamError("a pose can be given only in a loaded map: set map.load")
        if self.config.mode == "mono" and not (self.config.imu.enabled or self.config.wheels.enabled):
            raise WamError("a pose is in metres, which one camera has only with an IMU or wheels")
        sigma_m, sigma_deg = arguments.amount(sigma_m, "sigma_m"), arguments.amount(sigma_deg, "sigma_deg")
        covariance = np.diag(np.repeat([np.radians(sigma_deg), sigma_m], 3) ** 2)
        self._given = arguments.pose(map_from_camera, "map_from_camera"), covariance
        self._take_given_pose()

    def odometry(self) -> Trajectory:
        """The camera's poses in the odometry frame, as they came out."""
        return self._in_odom(self.posed)

    def trajectories(self) -> list[Trajectory]:
        """Optimises the map, and gives the `stamps_ns` and `poses` of the frames in each connected part.

        The loaded map's part comes first, even if no frame lies in it, or else the longest.
        """
        with self._working():
            self._track_held()
            self._optimise()
            self._refine_lens(paths := self._paths())
            if self.lens and self._tracking_lens and bends_path(self._tracking_lens, self.lens):
                problem = f"{describe_lens(self.lens)}, which is not the one that they were tracked with"
                remedy = "track them again with Slam.calibration, for a straighter path"
                self.hear(Notice("refined_lens", f"{problem}: {remedy}", "calibration"))
            return paths

    def keyframes(self, part: int = 0) -> list[MapKeyframe]:
        """Those of one connected part of the map as it is now, oldest first. Part 0 has the map's frame."""
        return map_keyframes(self._map(), self._keys(part), self._check_open)

    def landmarks(self, part: int = 0, max_points: int = 1_000_000) -> Landmarks:
        """The `positions` and `colours` of that part's tracked points."""
        most = int(arguments.amount(max_points, "max_points"))
        if not (keys := self._keys(part)):
            return Landmarks(np.zeros((0, 3), np.float32), np.zeros((0, 3), np.uint8))
        return Landmarks(*self._map().point_cloud(most, keys))

    def geodetic(self, position: np.ndarray) -> np.ndarray | None:
        """The latitude, longitude and altitude of a point in the map that the camera is in.

        None until fixes have placed that map on the Earth.
        """
        self._check_open()
        backend, position = self._map(), arguments.point(position, "position")
        newest = self._localiser.newest()
        place = backend.earth.earth_from_map(newest[0].keyframe) if newest else None
        return None if place is None else to_geodetic(transform(place, position))

    def geodetic_paths(self) -> list[GeodeticPath]:
        """The frames of each part that has a place on the Earth. Call `trajectories` first, to optimise."""
        self._check_open()
        if self.backend is None:
            return []
        return [GeodeticPath(*own) for own in self.backend.earth.paths(self._hindsight.applied(self.posed))]

    def save_map(self, path: str | Path) -> None:
        with self._working():
            self._track_held()
            self._save(arguments.path(path, "path"))

    def export(
        self,
        path: str | Path,
        format: str | None = None,
        *,
        frames: Iterable[Frame] | Callable[[], Iterable[Frame]] | None = None,
        images: int = USUAL_IMAGES,
    ) -> list[Path]:
        """As `wam export`: the suffix chooses the format. Returns a file or folder for each connected part.

        .csv and .geojson give the path on the Earth. The `format` "frames" gives every frame's pose as .tum
        or .kitti, "dense" all the depth as .ply, and "colmap" a folder. That holds the keyframes, or about
        `images` of the `frames` that were tracked: a list of them, or a function that yields them anew.
        """
        with self._working():
            self._track_held()
            return slam_export(self, arguments.path(path, "path").expanduser(), format, frames, images)

    def close(self) -> None:
        """Saves the map to `map.save`, if that is set."""
        try:
            self._cleanup.close()
        finally:
            self._closed = True

    def hear(self, notice: Notice) -> None:
        """Logs the first warning of each kind. A subclass may do otherwise."""
        if notice.key not in self._warned:
            self._warned.add(notice.key)
            _log.warning("warning: %s", notice.message)

    def _witness(self, event: Event) -> None:
        """For a subclass: an event of the front end, once the back end has it."""

    def _map_changed(self, backend: "Backend") -> None:
        """For a subclass: the back end has taken new keyframes or loops."""

    def _keys(self, part: int) -> list[int]:
        self._check_open()
        parts = self._map().maps() or [[]]
        if not 0 <= arguments.integer(part, "part") < len(parts):
            raise WamError(f"there is no part {part}, since the map has {len(parts)}")
        return parts[part]

    def _check_open(self) -> None:
        if self._closed:
            raise WamError("this Slam has been closed: use it inside its `with` block")

    def _working(self) -> SingleThreaded:
        self._check_open()
        return self._single_threaded

    def _save(self, path: Path) -> None:
        self._unsaved &= path != Path(self.config.map.save)
        self._map().save(path)

    def _optimise(self) -> None:
        self._deliver(self.frontend.finish())
        if self.backend is not None:
            self._unsaved = bool(self.posed)
            with self._timed("back end, the final adjustment"):
                self.backend.finish(self._hindsight.applied(self.posed))
            if warning := self.backend.earth.warning():
                self.hear(Notice("gnss", warning, "gnss"))

    def _paths(self) -> list[Trajectory]:
        if self.backend is None:
            segments = defaultdict(list)
            for event in self._hindsight.applied(self.posed):
                segments[event.segment].append(event)
            return sorted(map(self._in_odom, segments.values()), key=len, reverse=True)
        return [
            Trajectory.from_poses(path)
            for path in self.backend.trajectories(self._hindsight.applied(self.posed))
        ]

    def _keep_saved(self, backend: "Backend") -> None:
        """A failure costs no frame. It is tried again, and the last save raises it if it lasts."""
        try:
            backend.keep_saved(self.config.map.save)
        except WamError as error:
            self.hear(Notice("saving", str(error), "map"))
        if "storage" not in self._warned and (warning := backend.storage_warning()):
            self.hear(Notice("storage", warning, "map"))

    def _open_backend(self, saved: MapFile | None) -> "Backend":
        from wam_ros.backend.backend import Backend  # not above, since this package loads without GTSAM
        from wam_ros.backend.localisation import Localiser

        backend = Backend(self.config, saved=saved)
        self._localiser, backend.earth.receiver.antenna = Localiser(backend), self._antenna
        backend.keep_saved(self.config.map.save)
        return backend

    def _map(self) -> "Backend":
        if self.backend is None:
            raise WamError("maps come from the back end: leave out backend=False")
        return self.backend

    def _mount(self, base_from_camera: np.ndarray | None) -> None:
        self.robot.mount, self._mounts = (
            base_from_camera,
            replace(self._mounts, base_from_camera=base_from_camera),
        )
        self.frontend.mount(self._mounts)

    def _take_given_pose(self) -> _Uncertain | None:
        if self._given is None or not self._localiser.has_metres:
            return None
        given, self._given = self._given, None
        self._localiser.suggest(*given)
        for verdict in self._map().verdicts():
            self.frontend.hear(verdict)
        return given

    def _save_at_end(self) -> None:
        if self._held:
            with closing(self._held), self._single_threaded:
                if self.config.map.save:
                    self._track_held()
        if self.config.map.save and self._unsaved and self.backend is not None and len(self.backend):
            with self._single_threaded:
                self._deliver(self.frontend.finish())
            self._save(Path(self.config.map.save))

    def _deliver(self, events: list[Event]) -> dict[int, _Uncertain]:
        """Passes the front end's events on. Returns the poses in the map that they give, by stamp."""
        for event in events:
            if isinstance(event, Notice):
                self.hear(event)
                continue
            if isinstance(event, GraphEvent):
                event = self.robot.graph_event(event)
            elif isinstance(event, Odometry):
                self.posed.append(event)
                self._unsaved = True
            self._hindsight.hear(event)
            if self.backend is not None:
                self.backend.add(event)
            self._witness(event)
            for notice in self._watch.hear([event]):
                self.hear(notice)
        odometry = [event for event in events if isinstance(event, Odometry)]
        frames = list(map(self.robot.frame_pose, odometry))
        if self.backend is None:
            return {
                f.stamp_ns: (f.odom_from_camera, o.covariance) for f, o in zip(frames, odometry, strict=True)
            }
        if any(isinstance(event, GraphEvent | Alignment) for event in events):
            with self._timed("back end, an update"):
                self.backend.update()
            for verdict in self.backend.verdicts():
                self.frontend.hear(verdict)
            if self.config.map.load and (warning := self._localiser.ambiguity()):
                self.hear(Notice("ambiguous", warning, "map"))
            self._map_changed(self.backend)
        return {
            f.stamp_ns: (at.map_from_camera, at.covariance) for f in frames if (at := self._localiser.note(f))
        }

    def _in_odom(self, events: Iterable[Odometry]) -> Trajectory:
        return Trajectory.from_poses(
            (event.stamp_ns, self.robot.in_odom(event.odom_from_camera, event.scale == Scale.METRIC))
            for event in events
        )

    def _timed(self, stage: str) -> AbstractContextManager[None]:
        """For a subclass: surrounds each stage of the work."""
        return nullcontext()
