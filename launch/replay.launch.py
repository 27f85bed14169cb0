"""Plays a bag or data set through both nodes."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, Shutdown
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from wam_ros.ros.launching import TF_REMAPPINGS, slam


def generate_launch_description() -> LaunchDescription:
    source, mode, rate = map(LaunchConfiguration, ("source", "mode", "rate"))
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "source", description="a bag, a data set folder, an image folder or a video"
            ),
            DeclareLaunchArgument("rate", default_value="1", description="a multiple of real time"),
            *slam("replay.yaml", mode="mono", use_sim_time="true"),
            Node(
                package="wam_ros",
                executable="play",
                namespace=LaunchConfiguration("namespace"),
                arguments=[source, "--mode", mode, "--rate", rate, "--clock", "--wait"],
                remappings=TF_REMAPPINGS,
                output="screen",
                on_exit=lambda event, _: Shutdown(reason="no source") if event.returncode == 1 else None,
            ),
        ]
    )
