"""Transforms are looked up as tf2 does. Where ROS has tf2, it takes the same tests."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from wam_ros.core.ros_config import RosConfig
from wam_ros.geometry.rigid import from_vector, make_pose
from wam_ros.ros import map_transform
from wam_ros.ros.interfaces import TF, TF_STATIC
from wam_ros.ros.messages import FACTORY
from wam_ros.ros.transform_buffers import OwnBuffer, Tf2Buffer

SECOND = 10**9
MOUNT, LIFT = from_vector(np.array([0.3, -1, 0.2, 0.1, 0, 0.4])), make_pose(np.eye(3), (0, 0, 0.06))


@pytest.fixture(params=["own", "tf2"])
def buffer(request):
    if request.param == "tf2":
        pytest.importorskip("tf2_ros", reason="only a system ROS has tf2")
    return {"own": OwnBuffer, "tf2": Tf2Buffer}[request.param]()


def add(buffer, stamp_ns, links, static=False):
    for link in FACTORY.tf(stamp_ns, links).transforms:
        buffer.add(link, static=static)


@pytest.mark.parametrize("seed", range(5))
def test_random_trees_give_the_interpolated_chain(buffer, seed):
    random, at_ns = np.random.default_rng(seed), 103 * SECOND + 12345
    root_from = [np.eye(4)]
    for child in range(1, 12):
        parent, poses = int(random.integers(child)), [from_vector(random.normal(size=6)) for _ in range(6)]
        ends, stamps = (f"/f{parent}", f"f{child}"), 100 * SECOND + np.arange(6) * SECOND + child
        if random.random() < 0.4:
            add(buffer, 0, {ends: (step := poses[0])}, static=True)
        else:
            for index in random.permutation(6):
                add(buffer, int(stamps[index]), {ends: poses[index]})
            turn = Slerp(stamps, Rotation.from_matrix([pose[:3, :3] for pose in poses]))(at_ns).as_matrix()
            step = make_pose(turn, [np.interp(at_ns, stamps, [p[n, 3] for p in poses]) for n in range(3)])
        root_from.append(root_from[parent] @ step)
    for target, source in random.integers(12, size=(20, 2)):
        expected = np.linalg.inv(root_from[target]) @ root_from[source]
        np.testing.assert_allclose(buffer.lookup(f"f{target}", f"f{source}", at_ns), expected, atol=1e-6)


def test_nothing_is_extrapolated_or_kept_for_long(buffer):
    add(buffer, 0, {("base", "camera"): MOUNT}, static=True)
    add(buffer, SECOND, {("map", "odom"): LIFT})  # stale, but above both frames
    for second in range(100, 115):
        add(buffer, second * SECOND, {("odom", "base"): LIFT})
    known = [s for s in (102, *range(104, 118)) if buffer.lookup("odom", "camera", s * SECOND) is not None]
    assert known == list(range(104, 115)) and buffer.lookup("odom", "elsewhere", 110 * SECOND) is None
    buffer.clear()
    assert buffer.lookup("odom", "camera", 110 * SECOND) is None
    np.testing.assert_allclose(buffer.lookup("base", "camera", SECOND), MOUNT, atol=1e-9)


class Robot:
    """A MapTransform whose topics are called by hand, and whose camera is at the map's origin."""

    def __init__(self, buffer, monkeypatch):
        monkeypatch.setattr(map_transform, "transform_buffer", lambda: buffer)
        monkeypatch.setattr(map_transform, "drain", lambda *_: None)
        monkeypatch.setattr(map_transform, "_PATIENCE_S", -1.0)
        monkeypatch.setattr(map_transform.MapTransform, "_broadcast", lambda _: None)
        self.node, self.health = Mock(), Mock()
        self.transform = map_transform.MapTransform(self.node, self.health, RosConfig())

    def send(self, topic, stamp_ns, links):
        for call in self.node.create_subscription.call_args_list:
            if call.args[1] == topic.name:
                call.args[2](FACTORY.tf(stamp_ns, links), *[None] * (topic is TF))

    def odom_from_camera(self, stamp_ns):
        """As the published transform implies it. The front end's own odometry is the identity."""
        localiser = SimpleNamespace(metric=True)

        def update(by_tf):
            pose = by_tf(SimpleNamespace(stamp_ns=stamp_ns, frame_id="camera"))
            localiser.map_from_odom = np.eye(4) if pose is None else np.linalg.inv(pose)

        localiser.update = update
        self.transform.update(localiser)
        return self.transform._latest and np.linalg.inv(self.transform._latest[0])


def driven(second):
    return from_vector(np.array([0, 0, 0.8, 0, 0, 0])) @ make_pose(np.eye(3), (3 + 0.2 * second, 1, 0))


# What each robot puts on /tf_static, and on /tf while its base_link is at `pose`.
TREES = {
    "create_3": (
        {("base_link", "camera"): MOUNT},
        lambda pose: [{("odom", "base_link"): pose}, {("odom", "base_footprint"): pose @ LIFT}],
    ),
    "turtlebot_3": (
        {("base_footprint", "base_link"): LIFT, ("base_link", "camera"): MOUNT},
        lambda pose: [{("odom", "base_footprint"): pose @ np.linalg.inv(LIFT), ("base_link", "wheel"): pose}],
    ),
    "legged": (
        {("base_link", "camera"): MOUNT},
        lambda pose: [
            {("odom", "base_footprint"): LIFT},
            {("base_footprint", "base_link"): np.linalg.inv(LIFT) @ pose},
        ],
    ),
    "slashes": ({("/base_link", "/camera"): MOUNT}, lambda pose: [{("/odom", "/base_link"): pose}]),
}


@pytest.mark.parametrize("name", TREES)
def test_the_camera_is_found_in_odom_also_after_the_clock_went_back(buffer, monkeypatch, name):
    robot, (fixed, moving) = Robot(buffer, monkeypatch), TREES[name]
    robot.send(TF_STATIC, 0, fixed)
    for start in (500, 20):
        for second in range(4):
            for links in moving(driven(second)):
                robot.send(TF, (start + second) * SECOND, links)
        found = robot.odom_from_camera((start + 2) * SECOND + SECOND // 4)
        np.testing.assert_allclose(found, driven(2.25) @ MOUNT, atol=1e-6)


def test_odometry_that_does_not_lead_to_the_camera_is_said_and_gives_no_transform(buffer, monkeypatch):
    robot = Robot(buffer, monkeypatch)
    np.testing.assert_allclose(robot.odom_from_camera(SECOND), np.eye(4))  # nobody has odometry on /tf
    robot.send(TF, SECOND, {("odom", "base_link"): driven(0)})
    assert robot.odom_from_camera(SECOND) is None
    assert "mount on base_link" in robot.health.say.call_args.args[1]
    robot.send(TF, 0, {("base_link", "camera"): MOUNT})
    np.testing.assert_allclose(robot.odom_from_camera(SECOND), driven(0) @ MOUNT, atol=1e-6)
