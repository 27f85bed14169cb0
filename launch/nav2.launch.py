"""Nav2's planners and controllers, with the two nodes in place of AMCL and the map server."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.substitutions import FindPackageShare

from wam_ros.ros.launching import include, require, slam


def generate_launch_description() -> LaunchDescription:
    own_parameters = DeclareLaunchArgument(
        "nav2_params_file",
        default_value=PathJoinSubstitution([FindPackageShare("nav2_bringup"), "params", "nav2_params.yaml"]),
        description="Nav2's parameter file",
    )
    # Unlike bringup_launch.py, this file starts neither AMCL nor the map server.
    navigation = include(
        "nav2_bringup",
        "navigation_launch.py",
        params_file=LaunchConfiguration("nav2_params_file"),
        use_sim_time=LaunchConfiguration("use_sim_time"),
    )
    return LaunchDescription([require("nav2_bringup"), own_parameters, *slam("rgbd.yaml"), navigation])
