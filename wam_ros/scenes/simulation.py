"""Cameras, an IMU and wheels that move through a world together."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.frame import Frame
from wam_ros.core.motion import ImuCalibration, ImuSample, WheelSample
from wam_ros.geometry.rigid import invert, make_pose
from wam_ros.scenes import renderer
from wam_ros.scenes.motion_sensors import imu_samples, instants, wheel_samples
from wam_ros.scenes.paths import PoseFunction, look_along
from wam_ros.scenes.people import Walker, with_people
from wam_ros.scenes.solids import turn
from wam_ros.scenes.world import World

FRAME_ID = "camera_optical_frame"
BASE_FROM_CAMERA = look_along(np.array([0.1, 0.0, 0.2]), np.array([1.0, 0.0, 0.0]))
IMU = ImuCalibration(make_pose(turn(2, np.pi / 2) @ BASE_FROM_CAMERA[:3, :3], (0.02, 0.06, 0.03)))
START_NS = 10**9  # ROS reads a time of zero as "no clock yet"
_LEFT_FROM_RIGHT = make_pose(np.eye(3), (0.12, 0.0, 0.0))
_WINDOW_PX = 4
_SIDES = {"rear": np.pi, "port": np.pi / 2, "starboard": -np.pi / 2}


def pinhole(size: tuple[int, int], focal_widths: float = 0.8) -> Calibration:
    width, height = size
    return Calibration(*size, focal_widths * width, focal_widths * width, (width - 1) / 2, (height - 1) / 2)


def surround(count: int) -> dict[str, np.ndarray]:
    """The other cameras of a rig of `count`, up to four: first_from_camera, by the optical frame's name."""
    return {
        f"{side}_optical_frame": invert(BASE_FROM_CAMERA)
        @ make_pose(turn(2, yaw), (0, 0, 0))
        @ BASE_FROM_CAMERA
        for side, yaw in list(_SIDES.items())[: count - 1]
    }


def consumer_imu(
    world_from_camera: PoseFunction, seconds: float | None, start_ns: int, seed: int = 0
) -> Iterator[ImuSample]:
    """200 Hz, with the mount and the noise of `IMU`, and random biases."""
    rng, camera_from_imu = np.random.default_rng([seed, 1]), invert(IMU.imu_from_camera)
    return imu_samples(
        lambda time_s: world_from_camera(time_s) @ camera_from_imu,
        seconds,
        start_ns=start_ns,
        noise=IMU.noise,
        gyroscope_bias=rng.normal(0, 0.01, 3),
        accelerometer_bias=rng.normal(0, 0.05, 3),
        seed=seed,
    )


@dataclass(frozen=True)
class DepthSensor:
    """A depth camera that measures disparity, so that its error grows with the square of the distance."""

    range_m: float = 6.0  # it gives no depth beyond this
    noise_m: float = 0.002  # the standard deviation at 1 m, which is 7 cm at 6 m

    def measured(self, depth_m: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Neighbouring pixels err together, as they do in a matching window."""
        height, width = depth_m.shape
        blocks = rng.standard_normal((height // _WINDOW_PX + 1, width // _WINDOW_PX + 1), np.float32)
        # Bilinear interpolation leaves 2/3 of the standard deviation, on average.
        errors = cv2.resize(blocks, (width, height)) * np.float32(1.5 * self.noise_m)
        inverse = 1 / depth_m + errors
        return 1 / np.where(inverse > 1 / self.range_m, inverse, np.float32("nan"))


@dataclass(frozen=True, eq=False)
class Simulation:
    world: World
    world_from_camera: PoseFunction  # of the first camera
    calibration: Calibration  # a pinhole
    mode: str = "rgbd"
    others: Mapping[str, np.ndarray] = field(default_factory=dict)  # as `surround` gives them
    cover_s: float = 0.0  # after this long, each camera in turn is covered for as long
    people: tuple[Walker, ...] = ()
    masks: bool = False  # as a perfect segmenter would mask the people
    start_ns: int = START_NS
    base_from_camera: np.ndarray = field(default_factory=BASE_FROM_CAMERA.copy)
    rolled: PoseFunction | None = None  # the base by perfect wheels, if it is ever carried
    depth: DepthSensor | None = None  # without one, depth is exact at any distance

    def shot(self, time_s: float) -> tuple[Frame, np.ndarray]:
        """The frame, and the true world_from_camera."""
        pose, world = self.world_from_camera(time_s), with_people(self.world, self.people, time_s)
        covered = int(time_s // self.cover_s) - 1 if self.cover_s else -1
        frames = [
            replace(self._frame(world, time_s, pose @ place, number, number == covered), frame_id=name)
            for number, (name, place) in enumerate({FRAME_ID: np.eye(4), **self.others}.items())
        ]
        others = (replace(frame, first_from_camera=self.others[frame.frame_id]) for frame in frames[1:])
        return replace(frames[0], others=tuple(others)), pose

    def shots(self, rate_hz: float, seconds: float | None = None) -> Iterator[tuple[Frame, np.ndarray]]:
        return map(self.shot, instants(rate_hz, seconds))

    def imu(self, seconds: float | None, seed: int = 0) -> Iterator[ImuSample]:
        return consumer_imu(self.world_from_camera, seconds, self.start_ns, seed)

    def wheels(self, seconds: float | None, seed: int = 0, slip: bool = False) -> Iterator[WheelSample]:
        """Wheels at 50 Hz on base_link, which read distances 1% and turns 2% too large.

        With `slip`, they spin for one second in every ten of the first hour.
        """
        camera_from_base = invert(self.base_from_camera)
        return wheel_samples(
            self.rolled or (lambda time_s: self.world_from_camera(time_s) @ camera_from_base),
            seconds,
            start_ns=self.start_ns,
            scale=1.01,
            turn_scale=1.02,
            noise=0.005,
            slips=[(start, start + 1, 0.5) for start in range(5, 3600, 10) if slip],
            seed=seed,
        )

    def _frame(self, world: World, time_s: float, pose: np.ndarray, camera: int, covered: bool) -> Frame:
        lens = self.calibration

        def see(place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if covered:
                return np.zeros((*lens.size[::-1], 3), np.uint8), np.full(lens.size[::-1], np.nan, np.float32)
            view = world.render(place, lens.intrinsics, lens.size)
            return view.image, view.depth_m

        image, depth_m = see(pose)
        frame = Frame(self.start_ns + round(time_s * 1e9), image, lens)
        if self.masks:
            hit = renderer.cast(world.solids.seen_from(pose), lens.intrinsics, lens.size)[1]
            frame = replace(frame, mask=np.where(hit < len(self.world.solids), np.uint8(255), np.uint8(0)))
        if self.mode == "stereo":
            right = see(pose @ _LEFT_FROM_RIGHT)[0]
            return replace(frame, right=right, right_calibration=lens, left_from_right=_LEFT_FROM_RIGHT)
        if self.mode != "rgbd":
            return frame
        if self.depth:  # seeded so that a frame is the same in any order of rendering
            depth_m = self.depth.measured(depth_m, np.random.default_rng([abs(frame.stamp_ns), camera]))
        return replace(frame, depth_m=depth_m)
