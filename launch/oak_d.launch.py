"""A Luxonis OAK-D's rectified colour and aligned depth, from depthai_ros_driver 2."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration

from wam_ros.ros.launching import config_file, include, slam, with_driver


def generate_launch_description() -> LaunchDescription:
    nodes = slam(
        "cameras/oak_d.yaml",
        image="/oak/rgb/image_rect",
        camera_info="/oak/rgb/camera_info",
        depth="/oak/stereo/image_raw",
        depth_camera_info="/oak/stereo/camera_info",
        imu_topic="/oak/imu/data",
    )
    model = DeclareLaunchArgument(
        "camera_model",
        default_value="OAK-D-PRO",
        description="as depthai_descriptions names it; it places the IMU",
    )
    parent = DeclareLaunchArgument(
        "parent_frame",
        default_value="oak-d-base-frame",
        description="where the camera is; for another frame, give base_frame too",
    )
    camera = include(
        "depthai_ros_driver",
        "camera.launch.py",
        camera_model=LaunchConfiguration("camera_model"),
        parent_frame=LaunchConfiguration("parent_frame"),
        params_file=config_file("cameras/oak_d.yaml"),
    )
    return LaunchDescription([model, parent, *with_driver("depthai_ros_driver", camera, nodes)])
