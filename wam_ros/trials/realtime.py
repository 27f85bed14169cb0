"""Whether the live nodes keep up with an RGB-D camera, and what that costs in accuracy."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from tqdm import tqdm

from wam_ros.core.config import Config
from wam_ros.core.events import Kind
from wam_ros.core.frame import Frame
from wam_ros.core.motion import MotionSample
from wam_ros.io.messages.drivers import Robot
from wam_ros.io.messages.images import stamp_ns
from wam_ros.io.source import Source
from wam_ros.io.trajectories import Trajectory
from wam_ros.io.transforms import TransformTree
from wam_ros.ros.camera_publisher import CameraPublisher, paced
from wam_ros.ros.simulated_camera import BASE_FROM_CAMERA, SimulatedRobot, circling
from wam_ros.runner.replay import Replay
from wam_ros.runner.trajectory_errors import compare
from wam_ros.scenes.simulation import Simulation
from wam_ros.trials.live_slam import LiveSlam, Parameters, Report
from wam_ros.trials.rig import Rig

_log = logging.getLogger(__name__)
_NOISE_GREY = 2.0
_DEPTH_NOISE_AT_1M = 0.001  # metres; it grows with the square of depth, as a stereo depth camera's does


def realtime(
    rig: Rig,
    out: Path,
    parameters: Parameters,
    size: tuple[int, int],
    fps: float,
    seconds: float,
    *,
    grid: bool = False,
    one_core: bool = False,
) -> Report:
    """Latency runs from just before a frame is published until its result arrives back in this process."""
    parameters = {"mode": "rgbd", **parameters}
    config = Config().with_values(parameters)
    imu, wheels = config.imu.enabled, config.wheels.enabled
    robot = SimulatedRobot(circling("rgbd", size, wheeled=wheels), imu, wheels)
    frames, truth = _film(robot.simulation, fps, seconds)
    items = [item for item, _ in robot.with_samples((frame, None) for frame in frames)]
    slam = LiveSlam(rig, parameters, *["map"] * grid)
    camera, nodes = CameraPublisher(rig.node, robot.description), (slam.frontend, slam.backend)
    cpus = sorted(os.sched_getaffinity(0))[-1 if one_core else 0 :]
    for thread in (thread for node in nodes for thread in psutil.Process(node.popen.pid).threads()):
        os.sched_setaffinity(thread.id, cpus)
    rig.wait(lambda: not camera.unheard(), "the front end to subscribe", slam.frontend)
    rig.spin(1.0)
    camera.deliver()
    _log.info("publishing %d frames at %g Hz", len(frames), fps)
    sent = {}
    busy_s = [node.cpu_s for node in nodes]
    for item, _ in paced(((item, None) for item in items), sleep=rig.spin):
        messages = camera.messages(item)
        if isinstance(item, Frame):
            sent[item.stamp_ns] = time.monotonic()
        camera.send(messages)
    took_s = time.monotonic() - min(sent.values()) + 1 / fps
    cores = [(node.cpu_s - before) / took_s for node, before in zip(nodes, busy_s, strict=True)]
    slam.settle()
    memory_mb = [node.peak_memory_mb for node in nodes]
    scores, _ = slam.score(out, truth, BASE_FROM_CAMERA)
    for node in nodes:
        node.interrupt()

    def latency_ms(topic: str) -> np.ndarray:
        heard = zip(slam.seen.messages[topic], slam.seen.arrivals[topic], strict=True)
        wanted = [(m, at) for m, at in heard if getattr(m, "kind", Kind.SEQUENTIAL) == Kind.SEQUENTIAL]
        return np.array([1e3 * (at - sent[stamp_ns(message)]) for message, at in wanted] or [np.nan])

    odometry_ms, keyframe_ms = latency_ms("odometry"), latency_ms("relative_pose")
    # With an IMU, the first poses wait until it has agreed with the camera, and then all come at once.
    first_s = min(slam.seen.arrivals["odometry"], default=np.inf)
    later_ms = odometry_ms[-sum(at > first_s for at in sent.values()) :]
    _log.info("running the same frames offline")
    offline = _offline(items, robot.description, truth, config)
    return {
        "cores": len(cpus),
        "frames": len(frames),
        "published_hz": len(frames) / took_s,
        "odometry_share": len(odometry_ms) / len(frames),
        "odometry_median_ms": float(np.median(odometry_ms)),
        "odometry_p95_ms": float(np.percentile(odometry_ms, 95)),
        "first_odometry_ms": float(odometry_ms[0]),
        "later_odometry_p95_ms": float(np.percentile(later_ms, 95)),
        "keyframes_per_s": len(slam.seen.messages["keyframes"]) / seconds,
        "keyframe_pose_median_ms": float(np.median(keyframe_ms)),
        "keyframe_pose_p95_ms": float(np.percentile(keyframe_ms, 95)),
        **{f"{name}_cores": used for name, used in zip(("frontend", "backend"), cores, strict=True)},
        **{f"{name}_peak_mb": used for name, used in zip(("frontend", "backend"), memory_mb, strict=True)},
        **({"grids": len(slam.seen.messages["map"])} if grid else {}),
        **scores,
        **offline,
        "ate_over_offline": float(scores["ate_m"]) / offline["offline_ate_m"],
    }


def _film(simulation: Simulation, fps: float, seconds: float) -> tuple[list[Frame], Trajectory]:
    """Rendered beforehand into a scratch file, with sensor noise. `depth_m` holds millimetres."""
    count, shape, rng = round(fps * seconds), simulation.calibration.size[::-1], np.random.default_rng(0)
    layout = np.dtype([("image", np.uint8, (*shape, 3)), ("depth", np.uint16, shape)])
    with tempfile.TemporaryFile() as file:
        film = np.memmap(file, layout, "w+", shape=count)
    noise = rng.standard_normal((2 * shape[0], 2 * shape[1]), np.float32)
    frames, poses = [], []
    shots = simulation.shots(fps, seconds)
    for index, (frame, pose) in enumerate(tqdm(shots, "rendering", count, unit="frame", disable=None)):
        grey, depth = (noise[y : y + shape[0], x : x + shape[1]] for y, x in rng.integers(shape, size=(2, 2)))
        assert frame.depth_m is not None
        depth_m = np.nan_to_num(frame.depth_m)
        film["image"][index] = np.clip(
            frame.image + np.rint(_NOISE_GREY * grey).astype(np.int16)[..., None], 0, 255
        )
        film["depth"][index] = np.rint(1000 * depth_m * (1 + _DEPTH_NOISE_AT_1M * depth_m * depth))
        frames.append(replace(frame, image=film["image"][index], depth_m=film["depth"][index]))
        poses.append((frame.stamp_ns, pose))
    film.flush()  # or the disk would be busy during the measurement
    return frames, Trajectory.from_poses(poses)


def _offline(
    items: list[Frame | MotionSample], robot: Robot, truth: Trajectory, config: Config
) -> dict[str, float]:
    def read() -> Iterator[Frame | MotionSample]:
        for item in items:
            if isinstance(item, Frame):
                item = replace(
                    item, image=np.array(item.image), depth_m=np.array(item.depth_m, np.float32) / 1000
                )
            yield item

    source = Source(
        Path("simulation"), "images", "rgbd", len(truth), read, imu=robot.imu, wheels=robot.wheels
    )
    with Replay(replace(source, transforms=TransformTree(robot.links)), config) as replay:
        replay.run()
        paths = {"offline_odometry_ate_m": replay.odometry(), "offline_ate_m": replay.maps[0]}
    return {name: float(compare(path, truth).summary()["ate_rmse_m"] or 0) for name, path in paths.items()}
