"""A plain USB camera through usb_cam. Pass calibration:=FILE to get poses."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from wam_ros.ros.launching import config_file, slam, with_driver


def generate_launch_description() -> LaunchDescription:
    config = "cameras/usb_cam.yaml"
    device = DeclareLaunchArgument("device", default_value="/dev/video0", description="the camera's device")
    camera = Node(
        package="usb_cam",
        executable="usb_cam_node_exe",
        namespace="usb_cam",
        name="usb_cam",
        parameters=[config_file(config), {"video_device": LaunchConfiguration("device")}],
    )
    nodes = slam(config, image="/usb_cam/image_raw", camera_info="/usb_cam/camera_info")
    return LaunchDescription([device, *with_driver("usb_cam", camera, nodes)])
