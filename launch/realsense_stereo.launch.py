"""An Intel RealSense D400's infrared pair, with the projector off."""

from launch import LaunchDescription

from wam_ros.ros.launching import realsense_driver, slam


def generate_launch_description() -> LaunchDescription:
    config = "cameras/realsense_stereo.yaml"
    nodes = slam(
        config,
        image="/camera/camera/infra1/image_rect_raw",
        camera_info="/camera/camera/infra1/camera_info",
        right_image="/camera/camera/infra2/image_rect_raw",
        right_camera_info="/camera/camera/infra2/camera_info",
        imu_topic="/camera/camera/imu",
    )
    return LaunchDescription(realsense_driver(config, nodes))
