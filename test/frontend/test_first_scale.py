"""One camera's first scale rests on few steps of an IMU."""

from dataclasses import replace

import numpy as np
from drives import LENS, RATE_HZ, worst_m
from flights import Run, configured, wam

from wam_ros.core.frame import Frame
from wam_ros.core.motion import Mounts
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.rigid import from_vector
from wam_ros.io.sample_order import interleaved
from wam_ros.scenes import World
from wam_ros.scenes.paths import drive_pose
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, IMU, START_NS, Simulation, surround

SEED = 171  # of a run of benchmarks/faults.py, in which the window first finds the second root
PHASES = np.random.default_rng(SEED).uniform(0, 7, 6)


def path(time_s):
    base = drive_pose(3 * PHASES[0] + time_s + 0.45 * np.sin(1.3 * time_s + PHASES[1]), 0.4, 20)
    heading = from_vector(np.eye(6)[2] * 0.25 * np.sin(0.9 * time_s + PHASES[2]))
    sway = np.repeat([0.05, 0.08], 3) * np.sin(time_s * np.array([1.5, 2.1, 1.2, 2.6, 2.0, 3.1]) + PHASES)
    return base @ heading @ BASE_FROM_CAMERA @ from_vector(sway)


def test_a_scale_that_takes_a_tilt_for_a_steady_acceleration_does_not_reach_odometry():
    simulation, rng = (
        Simulation(World.room(SEED), path, LENS, "mono", surround(2)),
        np.random.default_rng(SEED),
    )
    frames = [
        replace(own, image=(own.image + rng.normal(0, 1.5, (240, 320, 1))).clip(0, 255).astype(np.uint8))
        for own, _ in simulation.shots(RATE_HZ, 5)
    ]
    samples = (own for own in simulation.imu(14, SEED) if (own.stamp_ns - START_NS) / 1e9 % 2 >= 0.4)
    with Frontend(configured("mono"), wam()) as frontend:
        frontend.mount(Mounts(None, IMU))
        taken = (
            (frontend.process if isinstance(own, Frame) else frontend.sense)(own)
            for own in interleaved(frames, samples)
        )
        flown = Run([own for events in taken for own in events] + frontend.finish(), frontend.status())
    assert worst_m(path, flown.odometry) < 0.12
