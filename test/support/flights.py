"""Frames of a generated room, and runs of the front end and the back end over them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from room_recordings import BASELINE_M, INTRINSICS, SIZE, pose, stamp, truth, view, world

from wam_ros.backend.backend import Backend
from wam_ros.core.calibration import Calibration
from wam_ros.core.config import Config
from wam_ros.core.events import Kind, Odometry, RelativePose, Status
from wam_ros.core.frame import Frame
from wam_ros.core.hindsight import Hindsight
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.rigid import angle_deg, invert
from wam_ros.io.trajectories import Trajectory
from wam_ros.matching import create_matcher
from wam_ros.runner.trajectory_errors import compare

CAMERA = Calibration(*SIZE, *INTRINSICS)


@cache
def wam():
    return create_matcher("wam", size=SIZE[0], threads=1, thorough=False)


def frame(index, mode="rgbd", at=None):
    """The circle's frame `index`, stamped as frame `at`."""
    stamp_ns, seen = stamp(index if at is None else at), view(index % 60)
    if mode != "stereo":
        return Frame(stamp_ns, seen.image, CAMERA, depth_m=seen.depth_m)
    right, mount = view(index % 60, True).image, pose(translation=(BASELINE_M, 0, 0))
    return Frame(stamp_ns, seen.image, CAMERA, right=right, right_calibration=CAMERA, left_from_right=mount)


def frames_from(poses, scene=None):
    views = ((scene or world()).render(where, INTRINSICS, SIZE) for where in poses)
    return [Frame(stamp(index), seen.image, CAMERA, depth_m=seen.depth_m) for index, seen in enumerate(views)]


def index_of(stamp_ns):
    return (stamp_ns - stamp(0)) // (stamp(1) - stamp(0))


def configured(mode="rgbd", settings=()):
    return Config().with_values({"mode": mode, **dict(settings)})


@dataclass
class Run:
    events: list
    status: Status

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def loops(self):
        return [event for event in self.of(RelativePose) if event.kind == Kind.LOOP]

    @property
    def odometry(self):
        return [(event.stamp_ns, event.odom_from_camera) for event in self.of(Odometry)]

    def feed(self, backend):
        for event in self.events:
            if isinstance(event, Odometry):
                backend.update()
            backend.add(event)
        backend.finish()
        return backend.trajectories(Hindsight(self.events).applied(self.of(Odometry)))

    def maps(self):
        with Backend(Config()) as backend:
            return self.feed(backend)


def run(frames, mode="rgbd", settings=(), matcher=None, **options):
    with Frontend(configured(mode, settings), matcher or wam(), **options) as frontend:
        events = [event for each in frames for event in frontend.process(each)]
        return Run(events + frontend.finish(), frontend.status())


@cache
def lap(mode):
    """Once round the circle and a little further."""
    return run([frame(index, mode) for index in range(66)], mode)


def ate(path, align="se3", where=truth):
    true = Trajectory.from_poses((stamp_ns, where(index_of(stamp_ns))) for stamp_ns, _ in path)
    return compare(Trajectory.from_poses(path), true, align).summary()["ate_rmse_m"]


def apart(one, other):
    """Metres and degrees between two poses."""
    error = invert(one) @ other
    return float(np.linalg.norm(error[:3, 3])), angle_deg(error)


def edge_error(event, where=truth):
    true = invert(where(index_of(event.stamp0_ns))) @ where(index_of(event.stamp_ns))
    return apart(true, event.camera0_from_camera1)
