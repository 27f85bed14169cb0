"""An Intel RealSense D400's infrared pair, with the projector off."""

from launch import LaunchDescription
from launch_ros.actions import Node

from wam_ros.ros.launching import config_file, driver, slam


def generate_launch_description() -> LaunchDescription:
    config = "cameras/realsense_stereo.yaml"
    camera = Node(
        package="realsense2_camera",
        executable="realsense2_camera_node",
        namespace="camera",
        name="camera",
        parameters=[config_file(config)],
    )
    nodes = slam(
        config,
        image="/camera/camera/infra1/image_rect_raw",
        camera_info="/camera/camera/infra1/camera_info",
        right_image="/camera/camera/infra2/image_rect_raw",
        right_camera_info="/camera/camera/infra2/camera_info",
    )
    return LaunchDescription([*nodes, *driver(camera)])
