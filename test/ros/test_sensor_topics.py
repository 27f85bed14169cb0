"""An IMU, wheels, masks and a rig, from real publishers through the node's own subscriptions."""

import itertools
import json
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from ros_bench import QUICK, SIZE, assert_close

from wam_ros.core.frame import Frame
from wam_ros.geometry.rigid import invert
from wam_ros.ros.camera_publisher import CameraPublisher, paced
from wam_ros.ros.interfaces import MOTION
from wam_ros.ros.simulated_camera import BASE_FROM_CAMERA, SimulatedRobot, circling
from wam_ros.scenes.simulation import IMU, surround
from wam_ros.trials.observer import Observer

# The real node, which also writes down what its pipeline is given.
SPY = """
import json, sys
from wam_ros.cli.main import main
from wam_ros.frontend.pipeline import Frontend

log = open(sys.argv[1], "w", buffering=1)
def spy(name, describe):
    method = getattr(Frontend, name)
    def call(self, item, **options):
        print(json.dumps([name, describe(item)], default=lambda array: array.tolist()), file=log)
        return method(self, item, **options)
    setattr(Frontend, name, call)

spy("sense", vars)
spy("mount", lambda m: [m.base_from_camera, m.imu and m.imu.imu_from_camera])
spy("process", lambda f: [f.stamp_ns, [[c.first_from_camera, c.mask is not None] for c in (f, *f.others)]])
sys.exit(main(sys.argv[2:]))
"""


class Spied:
    def __init__(self, rig, tmp_path, settings):
        self.rig, self.file, self.seen = rig, tmp_path / "calls", Observer(rig.node)
        program = [sys.executable, "-c", SPY, str(self.file)]
        self.process = rig.start("frontend", {"mode": "rgbd", **QUICK, **settings}, program=program)
        self.wait(lambda: self.seen.statuses, "the node")

    def wait(self, ready, what):
        self.rig.wait(ready, what, self.process, timeout_s=60)

    def calls(self, *names):
        lines = self.file.read_text().split("\n")[:-1]
        return [call for call in map(json.loads, lines) if call[0] in names]

    def says(self, words):
        self.wait(lambda: words in self.seen.statuses["wam_frontend"].message, words)


def test_wam_sim_reaches_the_pipeline_with_every_sensor(rig, tmp_path):
    settings = {"imu.enabled": True, "wheels.enabled": True, "input.masks": True, "input.cameras": 2}
    node = Spied(rig, tmp_path, settings)
    sensors = "--imu", "--wheels", "--masks", "--people", "2", "--cameras", "2"
    sim = rig.start(
        "sim", arguments=["--size", "160x120", "--fps", "5", "--seconds", "3", "--wait", *sensors]
    )
    rig.wait_for_end(sim, node.process)
    node.wait(lambda: 3_800_000_000 in [stamp for _, (stamp, _) in node.calls("process")], "the last frame")

    np.testing.assert_allclose(node.calls("mount")[-1][1], [BASE_FROM_CAMERA, IMU.imu_from_camera], atol=1e-9)
    (_, has_mask), (rear, rear_has_mask) = node.calls("process")[-1][1][1]
    assert has_mask and rear_has_mask
    np.testing.assert_allclose(rear, surround(2)["rear_optical_frame"], atol=1e-9)
    simulation, samples = circling("rgbd", SIZE, wheeled=True), [sample for _, sample in node.calls("sense")]
    for field, sent in (("acceleration", simulation.imu(2.8)), ("odom_from_base", simulation.wheels(2.8))):
        heard = {sample["stamp_ns"]: sample[field] for sample in samples if field in sample}
        for sample in (sample for sample in sent if sample.stamp_ns > 2e9):
            np.testing.assert_allclose(heard[sample.stamp_ns], getattr(sample, field), atol=1e-9)
    node.says("/imu: no messages (nobody publishes it)")


def test_two_halves_wait_for_their_mount_and_come_before_their_frame(rig, tmp_path):
    node = Spied(rig, tmp_path, {"imu.enabled": True})
    robot = SimulatedRobot(circling("rgbd", (160, 120)), imu=True)
    camera = CameraPublisher(rig.node, replace(robot.description, imu=None))
    halves = [MOTION[role].publisher(rig.node) for role in ("imu/gyro", "imu/accel")]
    node.wait(
        lambda: not camera.unheard() and all(h.get_subscription_count() for h in halves), "subscriptions"
    )
    shots = robot.shots(10, None)

    def step(surely=False):
        for item, truth in shots:
            if truth is None:
                for half in halves:
                    half.publish(camera.messages(item)["imu"])
            else:
                for half in halves * surely:  # this can take a heartbeat's 3 s
                    half.wait_for_all_acked()
                camera.publish(item)
                rig.spin(0.1)
                return item.stamp_ns

    node.wait(
        lambda: step() and "/imu/gyro: not used, since tf" in node.seen.statuses["wam_frontend"].message,
        "the fault",
    )
    assert node.calls("process") and not node.calls("sense")
    camera.mount("base_link", "wam_imu", BASE_FROM_CAMERA @ invert(IMU.imu_from_camera))
    node.wait(lambda: step() and node.calls("sense"), "samples")
    last_ns = step(surely=True)
    node.wait(lambda: node.calls("process")[-1][1][0] == last_ns, "the last frame")
    *before, _ = node.calls("sense", "process")
    covering = [call[1] for call in before if call[0] == "sense" and call[1]["stamp_ns"] == last_ns]
    assert sorted((s["angular_velocity"] is None, s["acceleration"] is None) for s in covering) == [
        (False, True),
        (True, False),
    ]


def test_one_camera_with_an_imu_and_wheels_gives_metres_on_tf_and_at_the_imus_rate(rig):
    settings = {"imu.enabled": True, "imu.odometry": True, "wheels.enabled": True}
    seen, frontend = Observer(rig.node, "imu_odometry", "tf"), rig.start("frontend", {**QUICK, **settings})
    robot = SimulatedRobot(circling("mono", SIZE, wheeled=True), imu=True, wheels=True)
    camera = CameraPublisher(rig.node, robot.description)
    rig.wait(lambda: seen.statuses and not camera.unheard(), "the node", frontend)
    camera.deliver()
    for item, _ in robot.shots(10, 3.0):
        camera.publish(item)
        if isinstance(item, Frame):  # in step with the node, however busy the machine is
            rig.spin(0.2)
            if seen.messages["odometry"]:
                rig.wait(
                    lambda at=item.stamp_ns: at in seen.trajectory("odometry").stamps_ns, "odometry", frontend
                )
    for sample in itertools.islice(robot.simulation.imu(None), 591, 596):  # the next after those sent
        count = len(seen.messages["imu_odometry"])
        camera.publish(sample)
        rig.wait(
            lambda count=count: len(seen.messages["imu_odometry"]) > count, "the IMU's odometry", frontend
        )

    def base(stamp_ns):
        return robot.simulation.world_from_camera(stamp_ns / 1e9 - 1) @ invert(BASE_FROM_CAMERA)

    slow, fast = seen.trajectory("odometry"), seen.trajectory("imu_odometry")
    for path in (slow, fast):
        true = invert(base(slow.stamps_ns[0])) @ base(path.stamps_ns[-1])
        assert_close(invert(slow.poses[0]) @ path.poses[-1], true, metres=0.1, degrees=2.0)
    assert fast.stamps_ns[-1] - slow.stamps_ns[-1] > 50_000_000
    assert {link.child_frame_id for message in seen.messages["tf"] for link in message.transforms} == {
        "base_link"
    }


def test_samples_are_paced_between_frames_and_a_wild_stamp_costs_little(monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    shots = list(SimulatedRobot(circling("mono", (64, 64)), imu=True).shots(10, 0.4))

    def times(shots):
        clock[0] = 100.0
        return [clock[0] - 100 for _ in paced(shots, 2.0, lambda s: clock.__setitem__(0, clock[0] + s))]

    due = [(item.stamp_ns - 1e9) / 1e9 - 0.05 * (truth is None) for item, truth in shots]
    assert times(shots) == pytest.approx(np.maximum(due, 0) / 2)
    shots[20] = replace(shots[20][0], stamp_ns=10**18), None
    assert times(shots)[-1] < 1.0
