"""The launch files, run by the real launch system. It comes only with a system ROS."""

import sys

import pytest
from rcl_interfaces.srv import GetParameters

from wam_ros.core.share import share_directory
from wam_ros.ros.interfaces import TF
from wam_ros.trials.observer import Observer

pytest.importorskip("launch_ros", reason="only a system ROS has launch_ros")

LAUNCH = """
import sys
from launch import LaunchDescription, LaunchService
from launch.actions import IncludeLaunchDescription

service, arguments = LaunchService(), [word.split(":=") for word in sys.argv[2:]]
included = IncludeLaunchDescription(sys.argv[1], launch_arguments=arguments)
service.include_launch_description(LaunchDescription([included]))
sys.exit(service.run())
"""


def launch(rig, name, tmp_path, *arguments):
    own = tmp_path / "own.yaml"
    own.write_text("/**:\n  ros__parameters:\n    matcher.name: sift\n")
    file = share_directory() / f"launch/{name}.launch.py"
    return rig.run("launch", [sys.executable, "-c", LAUNCH, str(file), f"params_file:={own}", *arguments])


@pytest.mark.parametrize(
    ("name", "topic"),
    [
        ("mono", "/image"),
        ("rgbd", "/depth"),
        ("stereo", "/right/image"),
        ("realsense_rgbd", "/camera/camera/aligned_depth_to_color/image_raw"),
        ("realsense_stereo", "/camera/camera/infra2/image_rect_raw"),
        ("zed", "/zed/zed_node/depth/depth_registered"),
        ("oak_d", "/oak/stereo/image_raw"),
        ("usb_cam", "/usb_cam/image_raw"),
    ],
)
def test_a_camera_file_starts_both_nodes_on_its_topics(rig, tmp_path, name, topic):
    seen, process = Observer(rig.node), launch(rig, name, tmp_path, "driver:=false")
    rig.wait(lambda: len(seen.statuses) == 2 and rig.node.count_subscribers(topic), topic, process)
    assert process.interrupt() == 0 and process.log.count("finished cleanly") == 2


@pytest.mark.parametrize(
    ("name", "topic"),
    [
        ("realsense_stereo", "/camera/camera/imu"),
        ("zed", "/zed/zed_node/imu/data"),
        ("oak_d", "/oak/imu/data"),
    ],
)
def test_imu_true_listens_to_the_drivers_imu(rig, tmp_path, name, topic):
    process = launch(rig, name, tmp_path, "driver:=false", "backend:=false", "imu:=true")
    rig.wait(lambda: rig.node.count_subscribers(topic), topic, process)


@pytest.mark.parametrize("name", ["sim", "replay"])
def test_a_source_reaches_the_back_end_in_a_namespace(rig, tmp_path, name):
    from room_recordings import write_tum_folder

    source = write_tum_folder(tmp_path / "room", range(12))
    seen = Observer(rig.add_node("/rover"), "path")
    process = launch(
        rig, name, tmp_path, "rviz:=false", "namespace:=rover", "mode:=rgbd", f"source:={source}"
    )
    rig.wait(lambda: any(len(path.poses) > 1 for path in seen.messages["path"]), "a path", process)
    assert process.interrupt() == 0 and "Traceback" not in process.log


@pytest.mark.parametrize("name", ["sim", "replay"])
def test_tf_can_be_kept_in_the_namespace(rig, tmp_path, name):
    from room_recordings import write_tum_folder

    source, children = write_tum_folder(tmp_path / "room", range(12)), set()
    rig.node.create_subscription(
        TF.kind, "/rover/tf", lambda m: children.update(link.child_frame_id for link in m.transforms), TF.qos
    )
    words = "rviz:=false", "namespace:=rover", "namespace_tf:=true", "mode:=rgbd", f"source:={source}"
    process = launch(rig, name, tmp_path, *words)
    rig.wait(lambda: "odom" in children and len(children) > 1, "both nodes' transforms", process)
    for topic in ("/tf", "/tf_static"):
        assert not rig.node.count_publishers(topic) and not rig.node.count_subscribers(topic)


def test_a_replay_of_nothing_ends(rig, tmp_path):
    process = launch(rig, "replay", tmp_path, "source:=gone.bag")
    process.popen.wait(60)
    assert "gone.bag: no such file" in process.log


def test_an_argument_beats_the_users_file_which_beats_the_shipped_one(rig, tmp_path):
    file = tmp_path / "named.yaml"
    file.write_text(
        "wam_frontend:\n  ros__parameters: {mode: mono, matcher.name: orb, ros.base_frame: mine}\n"
    )
    seen, process = Observer(rig.node), launch(rig, "rgbd", tmp_path, f"params_file:={file}", "mode:=stereo")
    rig.wait(lambda: len(seen.statuses) == 2, "both nodes", process)
    answer = rig.call(GetParameters, "/wam_frontend/get_parameters", names=["mode", "ros.base_frame"])
    assert [value.string_value for value in answer.values] == ["stereo", "mine"]


@pytest.mark.parametrize("argument", ["params_file:=mistyped.yaml", "backend:=mistyped"])
def test_a_mistyped_argument_starts_nothing(rig, tmp_path, argument):
    process = launch(rig, "rgbd", tmp_path, argument)
    assert process.popen.wait(60) and "mistyped" in process.log and "process started" not in process.log
