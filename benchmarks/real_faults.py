"""Prints how odometry and the map stand up to one faulty sensor on the clips of docs/accuracy.md.

Each seed draws a piece of the clip, the moment of the fault and its size. The reference is the ground truth,
or else the final path without a fault. An IMU or wheels that a clip lacks are simulated along the truth.
"""

from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import takewhile
from pathlib import Path

import fault_kinds
import numpy as np
from clips import find_clip
from fault_runs import FAULTS, Case, Reference, Verdict, maps_of, parser_for, print_verdicts

from wam_ros.core.config import Config
from wam_ros.core.events import Event
from wam_ros.core.frame import Frame
from wam_ros.core.motion import ImuSample, Mounts
from wam_ros.frontend.configured_matcher import configured_matcher
from wam_ros.io.source import SourceOptions
from wam_ros.io.sources import open_source
from wam_ros.io.trajectories import Trajectory
from wam_ros.scenes import World
from wam_ros.scenes.paths import path_through
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, IMU, Simulation, pinhole

SETS = "euroc_MH_01:stereo+imu", "euroc_MH_01:mono+imu", "realsense_room:mono+imu", "tum_fr1_xyz:rgbd+imu"
SETS += "kitti_drive:stereo+wheels", "kitti_drive:mono+wheels"
LATEST_START = {"euroc_MH_01": 60, "realsense_room": 2000, "tum_fr1_xyz": 380, "kitti_drive": 260}  # frames
LATEST_START |= {"hololens_000": 300}
WITH_IMU = "euroc_MH_01", "realsense_room"
SECONDS, DRIFT = 13, 0.03

matcher = cache(partial(configured_matcher, Config().matcher, live=False))


@lru_cache(1)
def clean_piece(data: tuple[Path, ...], case: Case) -> tuple[fault_kinds.Streams, Mounts, Trajectory | None]:
    clip, rng = case.sensors.split(":")[0], np.random.default_rng(case.seed)
    options = SourceOptions(case.parts[0], start=int(rng.integers(LATEST_START[clip])), imu=clip in WITH_IMU)
    source = open_source(find_clip(list(data), clip), Config(), options)
    start_ns, truth = next(source.frames()).stamp_ns, source.ground_truth
    stamped = (own for own in source.read() if isinstance(own, Frame | ImuSample))
    items = list(takewhile(lambda own: own.stamp_ns < start_ns + (SECONDS + 1) * 10**9, stamped))
    frames = [own for own in items if isinstance(own, Frame) and own.stamp_ns < start_ns + SECONDS * 10**9]
    imu = [own for own in items if isinstance(own, ImuSample)]
    streams = fault_kinds.Streams(frames, imu, [], start_ns, rng)
    if source.imu or not truth:
        return streams, Mounts(None, source.imu), truth
    # Thinned to 10 Hz, since differences would amplify its jitter.
    knots = truth.select(np.unique(truth.stamps_ns // 10**8, return_index=True)[1])
    path = path_through((knots.stamps_ns - start_ns) / 1e9, knots.poses)
    simulation = Simulation(World.room(0), path, pinhole((4, 3)), start_ns=start_ns)
    for name in case.parts[1:]:
        setattr(streams, name, list(getattr(simulation, name)(SECONDS + 1, case.seed)))
    return streams, Mounts(BASE_FROM_CAMERA if streams.wheels else None, IMU if streams.imu else None), truth


def events_of(data: tuple[Path, ...], case: Case) -> list[Event]:
    streams, mounts, _ = clean_piece(data, replace(case, faults="none"))
    return case.events(streams, mounts, matcher())


@lru_cache(1)
def reference_of(data: tuple[Path, ...], clean: Case) -> Reference:
    if truth := clean_piece(data, clean)[2]:
        stamps, poses = truth.stamps_ns, truth.poses
    else:
        stamps, poses = map(np.array, zip(*maps_of(events_of(data, clean))[0], strict=True))
    path = path_through((stamps - stamps[0]) / 1e9, poses)
    return Reference(lambda at: path((np.clip(at, stamps[0], stamps[-1]) - stamps[0]) / 1e9), DRIFT)


def judged(data: tuple[Path, ...], case: Case) -> Verdict:
    return reference_of(data, replace(case, faults="none")).verdict(case, events_of(data, case))


if __name__ == "__main__":
    parser = parser_for(__doc__, SETS, list(FAULTS))
    parser.add_argument("data", nargs="+", type=Path, help="folders that hold the sequences")
    args = parser.parse_args()
    print_verdicts(args, partial(judged, tuple(args.data)))
