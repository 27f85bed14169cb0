"""Prints how odometry and the map stand up to one faulty sensor, over seeded simulations.

Each seed draws a room, a path, the moment of the fault and its size. With every third seed, an IMU or wheels
are faulty from the start. Two faults that are joined by + begin a second apart.
"""

from dataclasses import replace
from functools import cache, lru_cache, partial

import fault_kinds
import numpy as np
from fault_runs import FAULTS, Case, Reference, Verdict, parser_for, print_verdicts

from wam_ros.core.events import Event
from wam_ros.core.motion import Mounts
from wam_ros.geometry.rigid import from_vector
from wam_ros.matching import create_matcher
from wam_ros.scenes import World
from wam_ros.scenes.paths import PoseFunction, drive_pose
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, IMU, START_NS, Simulation, pinhole, surround

SETS = "mono+imu", "mono+wheels", "mono+imu+wheels", "rgbd+wheels", "rgbd+imu+wheels", "stereo+imu"
SETS += "rgbd+rear", "mono+rear+imu"  # with a second camera
WHILE_BLIND = "wheels_stuck", "wheels_slip", "accelerometer_bias", "gyroscope_negated"
SIZE, RATE_HZ, SECONDS, PIXEL_NOISE = (320, 240), 10, 13, 1.5

matcher = cache(partial(create_matcher, "wam", size=SIZE[0], threads=1, thorough=False))


def path_of(case: Case) -> PoseFunction:
    """A robot that weaves and changes its speed. Without wheels, it sways too."""
    phases = np.random.default_rng(case.seed).uniform(0, 7, 6)
    sway = np.repeat([0.05, 0.08], 3) * ("wheels" not in case.sensors)

    def path(time_s: float) -> np.ndarray:
        base = drive_pose(3 * phases[0] + time_s + 0.45 * np.sin(1.3 * time_s + phases[1]), 0.4, 20)
        heading = from_vector(np.eye(6)[2] * 0.25 * np.sin(0.9 * time_s + phases[2]))
        wobble = from_vector(sway * np.sin(time_s * np.array([1.5, 2.1, 1.2, 2.6, 2.0, 3.1]) + phases))
        return base @ heading @ BASE_FROM_CAMERA @ wobble

    return path


@lru_cache(1)
def clean_streams(case: Case) -> fault_kinds.Streams:
    (mode, *others), rng = case.parts, np.random.default_rng(case.seed)
    simulation = Simulation(
        World.room(case.seed), path_of(case), pinhole(SIZE), mode, surround(1 + ("rear" in others))
    )
    frames = [frame for frame, _ in simulation.shots(RATE_HZ, SECONDS)]
    imu, wheels = (
        list(getattr(simulation, name)(SECONDS + 1, case.seed)) if name in others else []
        for name in ("imu", "wheels")
    )
    streams = fault_kinds.Streams(frames, imu, wheels, START_NS, rng)
    streams.paint(lambda image, _: image + rng.normal(0, PIXEL_NOISE, (*image.shape[:2], 1)))
    return streams


def events_of(case: Case) -> list[Event]:
    streams = clean_streams(replace(case, faults="none"))
    mounts = Mounts(BASE_FROM_CAMERA if streams.wheels else None, IMU if streams.imu else None)
    return case.events(streams, mounts, matcher())


def reference_of(case: Case) -> Reference:
    path = path_of(case)
    return Reference(lambda stamp_ns: path((stamp_ns - START_NS) / 1e9))


def judged(case: Case) -> Verdict:
    return reference_of(case).verdict(case, events_of(case))


if __name__ == "__main__":
    usual = [*FAULTS, *(f"dark+{name}" for name in WHILE_BLIND)]
    print_verdicts(parser_for(__doc__, SETS, usual).parse_args(), judged)
