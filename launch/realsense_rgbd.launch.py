"""An Intel RealSense D400's colour and aligned depth."""

from launch import LaunchDescription

from wam_ros.ros.launching import realsense_driver, slam


def generate_launch_description() -> LaunchDescription:
    config = "cameras/realsense_rgbd.yaml"
    nodes = slam(
        config,
        image="/camera/camera/color/image_raw",
        camera_info="/camera/camera/color/camera_info",
        depth="/camera/camera/aligned_depth_to_color/image_raw",
        depth_camera_info="/camera/camera/aligned_depth_to_color/camera_info",
        imu_topic="/camera/camera/imu",
    )
    return LaunchDescription(realsense_driver(config, nodes))
