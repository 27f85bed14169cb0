"""Pairs of recordings that differ in one thing, to show what that costs: more pixels, or more cameras."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from wam_ros.core.frame import Frame
from wam_ros.core.smoothing import halved
from wam_ros.io.source import Item, Source
from wam_ros.io.trajectories import Trajectory
from wam_ros.matching.preparation import to_grey
from wam_ros.scenes import World
from wam_ros.scenes.paths import drive_pose
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, DepthSensor, Simulation, pinhole, surround

_RIG_SIZE, _RIG_HZ, _RIG_S = (320, 240), 10, 10


def at_two_sizes(source: Source) -> tuple[Source, Source]:
    """One camera's recording, and the same at half the size. Both are in memory, so neither is decoded."""
    items = [
        replace(own, image=to_grey(own.image)) if isinstance(own, Frame) else own for own in source.read()
    ]
    halves = [_halved(item) if isinstance(item, Frame) else item for item in items]
    return replace(source, read=items.__iter__), replace(source, read=halves.__iter__)


def simulated_rig(cameras: int) -> Source:
    """RGB-D cameras that look all round, on a robot that drives through a room."""
    simulation = Simulation(
        World.room(),
        lambda time_s: drive_pose(time_s, 0.4, 20) @ BASE_FROM_CAMERA,
        pinhole(_RIG_SIZE),
        others=surround(cameras),
        depth=DepthSensor(),
    )
    shots = list(simulation.shots(_RIG_HZ, _RIG_S))
    truth = Trajectory.from_poses((frame.stamp_ns, pose) for frame, pose in shots)

    def read() -> Iterator[Item]:
        return (frame for frame, _ in shots)

    return Source(Path("simulation"), "images", "rgbd", len(shots), read, ground_truth=truth, cameras=cameras)


def _halved(frame: Frame) -> Frame:
    lens = frame.calibration
    assert lens is not None
    width, height = lens.width // 2, lens.height // 2
    cx, cy = (lens.cx - 0.5) / 2, (lens.cy - 0.5) / 2
    lens = replace(lens, width=width, height=height, fx=lens.fx / 2, fy=lens.fy / 2, cx=cx, cy=cy)
    return replace(frame, image=halved(frame.image), calibration=lens)
