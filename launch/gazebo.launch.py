"""A rover in Gazebo, bridged to both nodes. Drive it on /cmd_vel."""

from launch import LaunchDescription
from launch.actions import AppendEnvironmentVariable, DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from wam_ros.ros.launching import TF_REMAPPINGS, config_file, include, require, slam
from wam_ros.ros.rover import sensor_mounts


def generate_launch_description() -> LaunchDescription:
    options = ("--x", "--y", "--z", "--roll", "--pitch", "--yaw", "--frame-id", "--child-frame-id")
    mounts = [
        zip(options, [*map(str, xyz_rpy), "base_link", frame], strict=True)
        for frame, xyz_rpy in sensor_mounts().items()
    ]
    world = [LaunchConfiguration("gz_args"), " ", config_file("gazebo/room.sdf")]
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "gz_args", default_value="-r", description="'-r -s --headless-rendering' needs no screen"
            ),
            require("ros_gz_sim", "ros_gz_bridge", "tf2_ros"),
            *slam("gazebo/params.yaml", use_sim_time="true"),
            AppendEnvironmentVariable("GZ_SIM_RESOURCE_PATH", config_file("gazebo")),
            include("ros_gz_sim", "gz_sim.launch.py", gz_args=world),
            Node(
                package="ros_gz_bridge",
                executable="parameter_bridge",
                parameters=[{"config_file": config_file("gazebo/bridge.yaml")}],
                remappings=TF_REMAPPINGS,
            ),
            *(
                Node(
                    package="tf2_ros",
                    executable="static_transform_publisher",
                    arguments=[word for option in mount for word in option],
                    remappings=TF_REMAPPINGS,
                )
                for mount in mounts
            ),
        ]
    )
