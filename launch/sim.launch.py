"""The built-in simulator with both nodes, and RViz where it is installed."""

from typing import Any

from launch import LaunchDescription
from launch.actions import OpaqueFunction
from launch_ros.actions import Node

from wam_ros.ros.launching import TF_REMAPPINGS, slam


def _simulator(context: Any) -> list[Node]:
    given = context.launch_configurations
    sensors = [f"--{name}" for name in ("imu", "wheels", "masks") if given[name] == "true"]
    arguments = ["--mode", given["mode"], "--wait", *sensors]
    return [
        Node(
            package="wam_ros",
            executable="sim",
            namespace=given["namespace"] or None,
            arguments=arguments,
            remappings=TF_REMAPPINGS,
            output="screen",
        )
    ]


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [*slam(mode="rgbd", use_sim_time="true", rviz="true"), OpaqueFunction(function=_simulator)]
    )
