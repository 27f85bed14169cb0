"""The built-in simulator with both nodes, and RViz where it is installed."""

from launch import LaunchDescription
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from wam_ros.ros.launching import slam


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            *slam(mode="rgbd", use_sim_time="true", rviz="true"),
            Node(
                package="wam_ros",
                executable="sim",
                namespace=LaunchConfiguration("namespace"),
                arguments=["--mode", LaunchConfiguration("mode"), "--wait"],
                output="screen",
            ),
        ]
    )
