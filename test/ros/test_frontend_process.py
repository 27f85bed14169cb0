"""How wam_frontend starts, moves through its lifecycle, and ends."""

import signal
import sys

import cv2
import numpy as np
import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from ros_bench import SIZE, Bench, assert_close, motion, true_motion
from rosgraph_msgs.msg import Clock

from wam_ros.geometry.rigid import angle_deg, invert
from wam_ros.io.transforms import BODY_FROM_OPTICAL
from wam_ros.ros.messages import FACTORY, graph_event
from wam_ros.ros.simulated_camera import BASE_FROM_CAMERA


@pytest.mark.parametrize(
    ("node", "parameters", "cause"),
    [
        ("frontend", {"tracker.pionts": 100}, "did you mean 'tracker.points'"),
        ("frontend", {"mode": "lidar"}, "mode must be one of"),
        ("frontend", {"input.calibration": "/nowhere/camera.yaml"}, "/nowhere/camera.yaml"),
        ("frontend", {"matcher.weights": __file__}, __file__),
        ("backend", {"map.load": __file__}, "not a wam_ros map"),
    ],
)
def test_a_bad_start_ends_with_one_line(rig, node, parameters, cause):
    process = rig.start(node, parameters)
    assert process.popen.wait(60) == 1
    assert cause in process.log and len(process.log.splitlines()) == 1


def test_a_manager_takes_it_through_its_lifecycle(rig):
    bench = Bench(rig, parameters={"ros.autostart": False, "tracker.mask": "/nowhere/mask.png"})

    def go(label):
        done = bench.call(
            ChangeState, "wam_frontend/change_state", transition=Transition(label=label)
        ).success
        return done, bench.call(GetState, "wam_frontend/get_state").current_state.label

    assert go("configure") == (False, "unconfigured")
    assert "/nowhere/mask.png" in bench.frontend.log
    assert bench.set("tracker.mask", "").successful
    for _ in range(2):
        assert go("configure") == (True, "inactive")
        assert go("activate") == (True, "active")
        bench.connect().tracks_rightly()
        assert go("deactivate") == (True, "inactive")
        bench.wait(lambda: len(bench.camera.unheard()) == 3, "the subscriptions to end")
        assert go("cleanup") == (True, "unconfigured")
    assert go("shutdown") == (True, "finalized")
    assert bench.frontend.interrupt() == 0


def test_two_cameras_at_once_on_simulated_time(rig):
    """One is a stereo pair. The other is a single camera with no mount, on a remapped topic."""
    stereo = Bench(rig, "stereo", {"use_sim_time": True})
    mono = Bench(rig, "mono", ros_args=("-r", "image:=lens/image_raw"), mounted=False)
    mono.camera.publishers["image"] = mono.node.create_publisher(
        mono.camera.publishers["image"].msg_type, "lens/image_raw", 10
    )
    stereo.seen.listen("tf")
    # No clock has ticked yet, and the watchdog runs all the same.
    stereo.says(f"{stereo.namespace}/right/image", "no messages")
    rig.node.create_publisher(Clock, "/clock", 1).publish(Clock(clock=FACTORY.time(stereo.now_ns)))
    stereo.connect(), mono.connect()
    first, *_, last = [(stereo.step(index), mono.step(index)) for index in range(16)]

    assert_close(motion(first[0], last[0]), true_motion(0, 15), 0.08, 1.5)
    assert last[1].child_frame_id == mono.frame_id and "odometry is given for" in mono.frontend.log
    mono.wait(mono.seen.relative_poses, "a keyframe pose")
    pose = mono.seen.relative_poses()[0]
    ends = [15 - (mono.now_ns - stamp) // 10**8 for stamp in (pose.stamp0_ns, pose.stamp_ns)]
    assert angle_deg(invert(true_motion(*ends, np.eye(4))) @ pose.camera0_from_camera1) < 1.5
    assert {link.child_frame_id for m in stereo.seen.messages["tf"] for link in m.transforms} == {stereo.base}

    for bench, number in ((stereo, signal.SIGINT), (mono, signal.SIGTERM)):
        bench.frontend.popen.send_signal(number)
        assert bench.frontend.popen.wait(30) == 0 and "Traceback" not in bench.frontend.log


def test_a_body_frame_a_mask_and_a_calibration_file(rig, tmp_path):
    """The robot's own body fills the lower third of the view, and camera_info is never published."""
    mask, body = np.full(SIZE[::-1], 255, np.uint8), np.random.default_rng(0).integers(255, size=(20, 80, 3))
    mask[160:] = 0
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    (tmp_path / "camera.yaml").write_text(
        "image_width: 320\nimage_height: 240\ndistortion_model: plumb_bob\n"
        "camera_matrix: {rows: 3, cols: 3, data: [256, 0, 159.5, 0, 256, 119.5, 0, 0, 1]}\n"
        "distortion_coefficients: {rows: 1, cols: 5, data: [0, 0, 0, 0, 0]}\n"
    )
    files = {"tracker.mask": str(tmp_path / "mask.png"), "input.calibration": str(tmp_path / "camera.yaml")}
    bench = Bench(rig, parameters={"input.frame_axes": "body", **files}, mounted=False)
    bench.frame_id = "camera_link"
    bench.camera.mount(bench.base, "camera_link", BASE_FROM_CAMERA @ invert(BODY_FROM_OPTICAL))

    def with_body(messages):
        np.frombuffer(messages["image"].data, np.uint8).reshape(240, 320, 3)[160:] = body.repeat(4, 0).repeat(
            4, 1
        )
        del messages["camera_info"]

    bench.connect().tracks_rightly(with_body)
    bench.fly(range(6, 14), with_body)
    bench.wait(lambda: bench.seen.messages["correspondences"], "correspondences")
    matches = graph_event(bench.seen.messages["correspondences"][0])
    assert matches.frame_id == "camera_link_optical" and matches.points1[:, 1].max() < 160


FAILS_ONCE = """
import sys
from wam_ros.cli.main import main
from wam_ros.matching.classical import SiftMatcher

match = SiftMatcher.match

def fail(*arguments):
    SiftMatcher.match = match
    raise MemoryError("out of memory")

SiftMatcher.match = fail
sys.exit(main())
"""


def test_an_exception_in_the_worker_is_said_and_survived(rig):
    bench = Bench(rig, command=(sys.executable, "-c", FAILS_ONCE)).connect()
    answers = bench.fly(range(25))
    bench.wait(lambda: bench.seen.count("wam_frontend", "worker_errors") == 1, "the error to be counted")
    assert "MemoryError: out of memory" in bench.frontend.log
    assert_close(motion(answers[0], answers[-1]), true_motion(0, 24), 0.05, 1.0)
