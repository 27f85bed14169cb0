"""robot_localization's EKF fuses wam_frontend's velocities and owns odom to base_link."""

from launch import LaunchDescription
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from wam_ros.ros.launching import TF_REMAPPINGS, config_file, require, slam


def generate_launch_description() -> LaunchDescription:
    config = "robot_localization.yaml"
    ekf = Node(
        package="robot_localization",
        executable="ekf_node",
        name="ekf_filter_node",
        namespace=LaunchConfiguration("namespace"),
        parameters=[
            config_file(config),
            {
                "base_link_frame": LaunchConfiguration("base_frame"),
                "use_sim_time": LaunchConfiguration("use_sim_time"),
            },
        ],
        remappings=TF_REMAPPINGS,
        output="screen",
    )
    return LaunchDescription([require("robot_localization"), *slam(config, base_frame="base_link"), ekf])
