"""Paths through a generated room, and runs of the front end along them with an IMU, wheels or a rig."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
from flights import Run, apart, configured, wam

from wam_ros.core.events import Alignment, Notice
from wam_ros.core.motion import Mounts
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.rigid import from_vector, invert
from wam_ros.scenes import World
from wam_ros.scenes.paths import drive_pose
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, START_NS, Simulation, pinhole, surround

RATE_HZ, SECONDS, LENS = 10, 6, pinhole((320, 240))
PITCHED = from_vector(np.array([-0.3, 0, 0.1, 0, 0, 0]))


def drive(time_s):
    return drive_pose(time_s, 0.4, 20) @ BASE_FROM_CAMERA


def wobble(time_s):
    sway = np.sin(time_s * np.array([1.5, 2.1, 1.2, 2.6, 2.0, 3.1]) + np.arange(6))
    return drive(time_s) @ PITCHED @ from_vector(sway * np.repeat([0.07, 0.12], 3))


def weave(time_s):
    heading = from_vector(np.array([0, 0, 0.25 * np.sin(0.9 * time_s), 0, 0, 0]))
    return drive_pose(time_s + 0.6 * np.sin(1.3 * time_s) / 1.3, 0.4, 20) @ heading @ BASE_FROM_CAMERA


def spin(time_s):
    return drive_pose(3) @ from_vector(np.array([0, 0, 1.2 * time_s, 0, 0, 0])) @ BASE_FROM_CAMERA


def parked(_):
    return drive(0) @ PITCHED


@cache
def simulation(path, cameras=1):
    return Simulation(World.room(), path, LENS, others=surround(cameras))


@cache
def shot(path, index, cameras=1):
    return simulation(path, cameras).shot(index / RATE_HZ)[0]


def shots(path, cameras=1, seconds=SECONDS):
    return [shot(path, index, cameras) for index in range(seconds * RATE_HZ)]


def black(frame):
    return replace(frame, image=0 * frame.image, depth_m=np.nan * frame.depth_m)


def with_slab(frame, left, width):
    """A patterned board 0.7 m away, whose left edge is at that column."""
    pattern = cv2.resize(np.random.default_rng(0).integers(0, 255, (40, 200), np.uint8), None, fx=6, fy=6)
    columns = np.arange(max(left, 0), min(left + width, LENS.width))
    image, depth = frame.image.copy(), frame.depth_m.copy()
    image[:, columns], depth[:, columns] = pattern[:, columns - left, None], 0.7
    return replace(frame, image=image, depth_m=depth)


def stuck_wheels(path, since_s):
    """A `change` for `run`, after which the wheels repeat one pose."""
    last = next(
        own for own in simulation(path).wheels(since_s + 1) if own.stamp_ns >= START_NS + since_s * 1e9
    )
    return lambda own: replace(last, stamp_ns=own.stamp_ns) if own.stamp_ns > last.stamp_ns else own


def run(
    path,
    frames,
    mode="rgbd",
    *,
    imu=None,
    wheels=False,
    settings=(),
    change=lambda sample: sample,
    since_s=0.0,
    seconds=SECONDS + 1,
    **options,
):
    samples = [*(simulation(path).imu(seconds) if imu else ())]
    samples += simulation(path).wheels(seconds, slip=wheels == "slip") if wheels else ()
    samples = [sample for sample in samples if sample.stamp_ns >= START_NS + since_s * 1e9]
    samples = sorted(map(change, samples), key=lambda sample: -sample.stamp_ns)
    with Frontend(configured(mode, settings), wam(), **options) as frontend:
        frontend.mount(Mounts(BASE_FROM_CAMERA if wheels else None, imu))
        events = []
        for frame in frames:
            while samples and samples[-1].stamp_ns <= frame.stamp_ns + 20_000_000:
                events += frontend.sense(samples.pop())
            events += frontend.process(frame)
        flown = Run(events + frontend.finish(), frontend.status())
    flown.calibration = frontend.calibration
    assert flown.status.worker_errors == 0
    return flown


def true_pose(path, stamp_ns):
    return path((stamp_ns - START_NS) / 1e9)


def worst_m(path, poses):
    """Of (stamp, pose) pairs, against the truth from the same start, with no scale or alignment."""
    start, first = true_pose(path, poses[0][0]), poses[0][1]
    return max(apart(invert(first) @ pose, invert(start) @ true_pose(path, at))[0] for at, pose in poses)


def tilt_deg(path, event):
    up = true_pose(path, event.stamp_ns)[2, :3]
    return np.degrees(
        np.arccos(up @ (event.up if isinstance(event, Alignment) else -event.odom_from_camera[1, :3]))
    )


def keys(flown):
    return {notice.key for notice in flown.of(Notice)}


def cover(frame, first, second):
    (other,) = frame.others
    return replace(black(frame) if first else frame, others=(black(other) if second else other,))


def noisy(frames):
    rng = np.random.default_rng(0)
    noises = (rng.normal(0, 1.5, (*own.image.shape[:2], 1)) for own in frames)
    return [replace(own, image=(own.image + next(noises)).clip(0, 255).astype(np.uint8)) for own in frames]
