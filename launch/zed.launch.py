"""A Stereolabs ZED's rectified colour and depth, by the topic names of zed_wrapper 5.1 and later."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration

from wam_ros.ros.launching import config_file, include, slam, with_driver


def generate_launch_description() -> LaunchDescription:
    model = DeclareLaunchArgument(
        "camera_model", default_value="zed2i", description="as zed_wrapper names it"
    )
    camera = include(
        "zed_wrapper",
        "zed_camera.launch.py",
        camera_model=LaunchConfiguration("camera_model"),
        publish_tf="false",
        publish_map_tf="false",
        publish_imu_tf=LaunchConfiguration("imu"),
        ros_params_override_path=config_file("cameras/zed.yaml"),
    )
    nodes = slam(
        "cameras/zed.yaml",
        image="/zed/zed_node/rgb/color/rect/image",
        camera_info="/zed/zed_node/rgb/color/rect/camera_info",
        depth="/zed/zed_node/depth/depth_registered",
        depth_camera_info="/zed/zed_node/depth/camera_info",
        imu_topic="/zed/zed_node/imu/data",
    )
    return LaunchDescription([model, *with_driver("zed_wrapper", camera, nodes)])
