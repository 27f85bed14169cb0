"""Real video in quick motion, with a fault put into one sensor. The path must stay as good as without it."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from shared_data import DATA, needs_data

from wam_ros.core.config import Config
from wam_ros.core.events import Keyframe, Notice, Odometry
from wam_ros.core.frame import Frame
from wam_ros.core.motion import Mounts
from wam_ros.core.pictures import keyframe_depth
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.camera import IMAGE_UP
from wam_ros.geometry.rigid import from_vector, invert
from wam_ros.io.sample_order import interleaved
from wam_ros.io.source import SourceOptions
from wam_ros.io.sources import open_source
from wam_ros.scenes.motion_sensors import wheel_samples
from wam_ros.scenes.paths import path_through
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, IMU, consumer_imu

pytestmark = needs_data


@cache
def clip(name, mode, count):
    source = open_source(DATA / "sequences" / name, Config(), SourceOptions(mode, stop=count))
    return list(source.frames()), source.ground_truth


def events_of(items, mode, imu=None, base=None):
    with Frontend(Config().with_values({"mode": mode, "loop.enabled": False})) as frontend:
        frontend.mount(Mounts(base, imu))
        taken = ((frontend.process if isinstance(own, Frame) else frontend.sense)(own) for own in items)
        return [own for events in (*taken, frontend.finish()) for own in events]


def worst_m(items, truth, mode, imu=None, base=None):
    poses = [own for own in events_of(items, mode, imu, base) if isinstance(own, Odometry)]
    true_from_odom = truth.at(poses[0].stamp_ns) @ invert(poses[0].odom_from_camera)
    errors = [(true_from_odom @ own.odom_from_camera - truth.at(own.stamp_ns))[:3, 3] for own in poses]
    return np.linalg.norm(errors, axis=1).max()


@pytest.mark.parametrize(
    ("field", "bias", "since"),
    [("acceleration", (1.5, 0, 0), 45), ("angular_velocity", (0.1, 0, 0), 45)]
    + [("acceleration", (0, 6, 0), since) for since in range(20, 60, 5)],
)
def test_an_imu_that_fails_as_a_head_turns_leaves_the_path_to_the_camera(field, bias, since):
    """The IMU is simulated from the ground truth. The headset walks over 5 m, and 0.1 m is allowed."""
    frames, truth = clip("hololens_000", "rgbd", 65)
    start_ns, fault_ns = frames[0].stamp_ns - 10**8, frames[since].stamp_ns
    samples = (
        replace(own, **{field: getattr(own, field) + bias}) if own.stamp_ns >= fault_ns else own
        for own in consumer_imu(path_through((truth.stamps_ns - start_ns) / 1e9, truth.poses), None, start_ns)
    )
    assert worst_m(interleaved(iter(frames), samples), truth, "rgbd", IMU) < 0.1


@pytest.mark.parametrize(("side", "since"), [("right", 18), ("right", 34), ("image", 22), ("image", 30)])
def test_a_cars_camera_that_begins_to_lag_its_partner_leaves_the_scale_as_it_was(side, since):
    """The car goes 60 m, of which 1% is allowed. Until it is found, a late left camera is a frame behind."""
    frames, truth = clip("kitti_06", "stereo", 51)
    late = [replace(own, **{side: getattr(before, side)}) for before, own in pairwise(frames[since - 1 :])]
    assert worst_m(frames[:since] + late, truth, "stereo") < 0.6 + 1.2 * (side == "image")


@pytest.mark.parametrize("mode", ["mono", "stereo"])
def test_a_car_that_is_blind_for_40_m_goes_on_from_where_its_wheels_put_it(mode):
    """They are simulated from the ground truth. They know no slope, so 5% of the whole way is allowed."""
    frames, truth = clip("kitti_06", mode, 51)
    path, start_ns = (
        path_through((truth.stamps_ns - truth.stamps_ns[0]) / 1e9, truth.poses),
        frames[0].stamp_ns,
    )
    wheels = wheel_samples(lambda at: path(at) @ invert(BASE_FROM_CAMERA), 5.5, start_ns=start_ns, scale=1.01)
    dark = np.zeros_like(frames[0].image)
    blind = [replace(own, image=dark, right=None if own.right is None else dark) for own in frames[12:45]]
    items = list(interleaved(iter(frames[:12] + blind + frames[45:]), wheels))
    assert worst_m(items, truth, mode, base=BASE_FROM_CAMERA) < 3


@pytest.mark.parametrize("mode", ["mono", "stereo"])
@pytest.mark.parametrize("start", [20, 142])
@pytest.mark.parametrize("clock_s", [-0.055, 0.055])
def test_a_real_imu_that_was_never_calibrated_is_not_blamed_and_levels_every_pose(mode, start, clock_s):
    """The camera looks 20° down or more. No pose may be tilted by more than the stated mount is turned."""
    options = SourceOptions(mode, start=start, stop=start + 60, imu=True)
    source = open_source(DATA / "sequences/euroc_MH_01", Config(), options)
    mount = source.imu.imu_from_camera @ from_vector(np.append(np.radians([4, -4, 4]), (0.03, 0.03, -0.03)))
    events = events_of(source.read(), mode, replace(source.imu, imu_from_camera=mount, time_offset_s=clock_s))
    assert not [own.key for own in events if isinstance(own, Notice)]
    cosines = [
        IMAGE_UP @ own.odom_from_camera[:3, :3] @ source.ground_truth.at(own.stamp_ns)[2, :3]
        for own in events
        if isinstance(own, Odometry)
    ]
    assert len(cosines) == 60 and min(cosines) > np.cos(np.radians(7))


def test_cars_at_several_distances_do_not_take_the_road_between_them_out_of_the_map():
    with Frontend(Config().with_values({"mode": "stereo"})) as frontend:
        events = [own for frame in clip("kitti_01", "stereo", 25)[0] for own in frontend.process(frame)]
    roads = [keyframe_depth(own)[-100:] for own in events if isinstance(own, Keyframe)]
    assert len(roads) > 3 and min(np.mean(own > 0) for own in roads) > 0.5
