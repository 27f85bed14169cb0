"""Maps a generated room by day, and localises in it by the light of one lamp.

python benchmarks/lamplight.py [--rooms 3] [--weights small]
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from wam_ros import Calibration, Frame, Slam
from wam_ros.core.allocator import keep_freed_memory
from wam_ros.io.trajectories import Trajectory
from wam_ros.runner.trajectory_errors import compare
from wam_ros.scenes.appearance import Light
from wam_ros.scenes.paths import loop_pose
from wam_ros.scenes.world import World

CAMERA = Calibration(448, 336, 360.0, 360.0, 223.5, 167.5)
FRAMES, RATE_HZ = 96, 8  # one lap
WITHIN_M = 0.1


def lap(world: World, start_s: float, speed_mps: float, noise: float) -> Iterator[tuple[Frame, np.ndarray]]:
    """Frames and their true poses. The speed sets the circle's radius."""
    rng = np.random.default_rng(0)
    for time_s in start_s + np.arange(FRAMES) / RATE_HZ:
        pose = loop_pose(time_s, speed_mps)
        view = world.render(pose, CAMERA.intrinsics, CAMERA.size)
        image = (
            (view.image + rng.normal(0, noise, view.depth_m.shape)[..., None]).clip(0, 255).astype(np.uint8)
        )
        yield Frame(round(1e9 * time_s), image, CAMERA, depth_m=view.depth_m), pose


def visit(seed: int, weights: str, map_file: Path) -> str:
    day, angle = World.room(seed), 2.0 * seed
    night = replace(day, light=Light(np.array([2.8 * np.cos(angle), 2.8 * np.sin(angle), 1.2]), 0.04, 2.0))
    truth, levels, errors_m = [], [], []
    with Slam("rgbd", {"map.save": str(map_file), "matcher.weights": weights}) as slam:
        for frame, pose in lap(day, 1.0, 0.5, noise=1.0):
            slam.track(frame)
            truth.append((frame.stamp_ns, pose))
        truth_from_map = compare(
            slam.trajectories()[0], Trajectory.from_poses(truth)
        ).alignment.truth_from_estimate
    with Slam(
        "rgbd", {"map.load": str(map_file), "map.localise_only": True, "matcher.weights": weights}
    ) as slam:
        for frame, pose in lap(night, 101.0, 0.65, noise=2.0):
            found = slam.track(frame)
            errors_m.append(
                np.inf if found is None else np.linalg.norm((truth_from_map @ found - pose)[:3, 3])
            )
            levels.append(frame.image.mean())
    share, median_m = np.mean(np.less(errors_m, WITHIN_M)), np.median(errors_m)
    return f"| {seed} | {min(levels):.0f} to {max(levels):.0f} | {share:.0%} | {median_m:.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=3)
    parser.add_argument("--weights", default="small")
    args = parser.parse_args()
    keep_freed_memory(128)
    print(f"| Room | Mean grey level | Frames within {WITHIN_M} m | Median error (m) |\n|---|---|---|---|")
    for seed in range(args.rooms):
        with tempfile.TemporaryDirectory() as folder:
            print(visit(seed, args.weights, Path(folder, "room.wam")), flush=True)


if __name__ == "__main__":
    main()
