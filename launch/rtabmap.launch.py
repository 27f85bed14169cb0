"""RTAB-Map mapping on wam_frontend's odometry, from an RGB-D camera."""

from launch import LaunchDescription
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from wam_ros.ros.launching import TF_REMAPPINGS, config_file, require, slam


def generate_launch_description() -> LaunchDescription:
    mapper = Node(
        package="rtabmap_slam",
        executable="rtabmap",
        name="rtabmap",
        namespace=LaunchConfiguration("namespace"),
        parameters=[
            config_file("rtabmap.yaml"),
            {
                "frame_id": LaunchConfiguration("base_frame"),
                "use_sim_time": LaunchConfiguration("use_sim_time"),
            },
        ],
        remappings=[
            ("odom", "wam_frontend/odometry"),
            ("rgb/image", LaunchConfiguration("image")),
            ("rgb/camera_info", LaunchConfiguration("camera_info")),
            ("depth/image", LaunchConfiguration("depth")),
            *TF_REMAPPINGS,
        ],
        output="screen",
    )
    return LaunchDescription(
        [require("rtabmap_slam"), *slam("rtabmap.yaml", backend="false", base_frame="base_link"), mapper]
    )
