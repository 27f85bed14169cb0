"""The occupancy grid of a lap of generated rooms, with the system's own poses, against their solids."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from wam_ros.core.frame import Frame
from wam_ros.dense.occupancy import OCCUPIED, occupancy_grid
from wam_ros.exports.scans import scans_of
from wam_ros.runner.slam import Slam
from wam_ros.scenes import World

sys.path.append(str(Path(__file__).parents[1] / "test/support"))
from flights import CAMERA, wam
from room_recordings import BASELINE_M, INTRINSICS, SIZE, pose, stamp, truth
from room_surfaces import grid_scores

LAP = range(66)
DEPTH_NOISE_AT_1M = 0.0015  # metres; a Kinect's, which grows with the square of the depth


def shot(world: World, index: int, mode: str, random: np.random.Generator) -> Frame:
    seen = world.render(truth(index), INTRINSICS, SIZE)
    frame, mount = Frame(stamp(index), seen.image, CAMERA), pose(translation=(BASELINE_M, 0, 0))
    if mode == "rgbd":
        return replace(frame, depth_m=random.normal(seen.depth_m, DEPTH_NOISE_AT_1M * seen.depth_m**2))
    right = world.render(truth(index) @ mount, INTRINSICS, SIZE).image
    return replace(frame, right=right, right_calibration=CAMERA, left_from_right=mount)


def scores(seed: int, mode: str) -> tuple[float, float]:
    world, random = World.room(seed), np.random.default_rng(seed)
    with Slam(mode, base_from_camera=truth(0), matcher=wam()) as slam:  # the map's frame is the room's
        for index in LAP:
            slam.track(shot(world, index, mode, random))
        slam.trajectories()
        settings = slam.config.grid
        grid = occupancy_grid(scans_of(slam.backend, slam.backend.maps()[0], settings.max_range_m), settings)
    occupied = grid.origin_m + (np.argwhere(grid.cells == OCCUPIED)[:, ::-1] + 0.5) * grid.resolution_m
    return grid_scores(occupied, world.solids, map(truth, LAP[::2]), sample_size=600)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=5)
    parser.add_argument("--modes", nargs="+", choices=["rgbd", "stereo"], default=["rgbd", "stereo"])
    args = parser.parse_args()
    for mode in args.modes:
        for seed in range(args.rooms):
            near, found = scores(seed, mode)
            print(f"{mode}, room {seed}: {near:.1%} on a surface, {found:.1%} of obstacles found", flush=True)


if __name__ == "__main__":
    main()
