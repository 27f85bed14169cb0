"""Prints odometry's real error against its covariance, over seeded simulations for each set of sensors.

Each run draws its room, its path, its noise, and the errors that a calibration leaves. The figure is the mean
normalised estimation error squared (NEES) of the last pose, for each degree of freedom: 1 is honest.
"""

import argparse
import sys
from dataclasses import replace

import numpy as np

from wam_ros.core.config import Config
from wam_ros.core.events import Odometry, Scale
from wam_ros.core.frame import Frame
from wam_ros.core.motion import Mounts
from wam_ros.evaluation.tables import markdown_table
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.rigid import from_vector, invert, to_vector
from wam_ros.io.sample_order import interleaved
from wam_ros.matching import create_matcher
from wam_ros.scenes import World
from wam_ros.scenes.paths import drive_pose
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, IMU, START_NS, Simulation, pinhole

SETS = "rgbd", "stereo", "rgbd+imu", "rgbd+wheels", "mono+imu", "mono+wheels"
SIZE, RATE_HZ, SECONDS = (320, 240), 10, 6
FOCAL_ERROR, CENTRE_ERROR, DEPTH_ERROR = 0.003, 0.007, 0.01  # the first two as shares of the focal length
PIXEL_NOISE = 2.0


def run(sensors: str, seed: int, exact: bool) -> tuple[np.ndarray, np.ndarray] | None:
    """The last pose's error since the first, and its covariance. None if it is not in metres."""
    (mode, *others), rng = sensors.split("+"), np.random.default_rng(seed)
    phases, sway = rng.uniform(0, 7, 6), np.repeat([0.07, 0.12], 3) * ("wheels" not in others)

    def path(time_s: float) -> np.ndarray:
        wobble = from_vector(sway * np.sin(time_s * np.array([1.5, 2.1, 1.2, 2.6, 2.0, 3.1]) + phases))
        return drive_pose(time_s + 3 * phases[0], 0.4, 20) @ BASE_FROM_CAMERA @ wobble

    simulation = Simulation(World.room(seed), path, lens := pinhole(SIZE), mode)
    focal, depth = np.exp(rng.normal(0, (FOCAL_ERROR, DEPTH_ERROR)) * (not exact))
    cx, cy = (lens.cx, lens.cy) + rng.normal(0, CENTRE_ERROR * lens.fx, 2) * (not exact)
    stated = replace(lens, fx=lens.fx * focal, fy=lens.fy * focal, cx=cx, cy=cy)

    def noisy(image: np.ndarray) -> np.ndarray:
        return (image + rng.normal(0, PIXEL_NOISE, (*image.shape[:2], 1))).clip(0, 255).astype(np.uint8)

    def spoilt(frame: Frame) -> Frame:
        frame = replace(frame, image=noisy(frame.image), calibration=stated)
        if frame.right is not None and frame.left_from_right is not None:
            baseline = from_vector(to_vector(frame.left_from_right) * depth)
            return replace(
                frame, right=noisy(frame.right), right_calibration=stated, left_from_right=baseline
            )
        return frame if frame.depth_m is None else replace(frame, depth_m=frame.depth_m * np.float32(depth))

    items = (spoilt(frame) for frame, _ in simulation.shots(RATE_HZ, SECONDS))
    for name in others:
        items = interleaved(items, getattr(simulation, name)(SECONDS + 1, seed))
    config = Config().with_values({"mode": mode, "loop.enabled": False})
    with Frontend(config, create_matcher("wam", size=SIZE[0], threads=1, thorough=False)) as frontend:
        frontend.mount(Mounts(BASE_FROM_CAMERA, IMU))
        events = [
            event
            for item in items
            for event in (frontend.process(item) if isinstance(item, Frame) else frontend.sense(item))
        ]
        first, *_, last = (event for event in events + frontend.finish() if isinstance(event, Odometry))
    if last.scale != Scale.METRIC or last.segment != first.segment:
        return None
    true = invert(path((first.stamp_ns - START_NS) / 1e9)) @ path((last.stamp_ns - START_NS) / 1e9)
    return to_vector(invert(invert(first.odom_from_camera) @ last.odom_from_camera) @ true), last.covariance


def row(sensors: str, seeds: int, exact: bool) -> list[str]:
    found = [own for seed in range(seeds) if (own := run(sensors, seed, exact))]
    figures = [
        np.mean(
            [
                error[axes] @ np.linalg.solve(covariance[axes, axes], error[axes]) / len(error[axes])
                for error, covariance in found
            ]
        )
        for axes in (slice(0, 6), slice(0, 3), slice(3, 6))
    ]
    sizes = np.sqrt(np.mean([np.square(error).reshape(2, 3).sum(axis=1) for error, _ in found], axis=0))
    cells = [
        sensors,
        str(len(found)),
        *(f"{own:.2f}" for own in figures),
        f"{np.degrees(sizes[0]):.2f}°, {sizes[1]:.3f} m",
    ]
    print(*cells, file=sys.stderr)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SETS, default=SETS, help="default: all")
    parser.add_argument("--seeds", type=int, default=50, help="default: 50")
    parser.add_argument("--exact", action="store_true", help="with the true calibration")
    args = parser.parse_args()
    rows = [row(sensors, args.seeds, args.exact) for sensors in args.only]
    print(
        markdown_table(["Sensors", "Runs", "NEES", "Of the rotation", "Of the position", "RMS error"], rows)
    )


if __name__ == "__main__":
    main()
