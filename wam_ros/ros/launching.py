"""What the launch files share: both nodes, and the arguments that connect them to a camera."""

from typing import Any

from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription, OpaqueFunction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

from wam_ros.core.share import share_directory

_TOPICS = ("image", "camera_info", "depth", "depth/camera_info", "right/image", "right/camera_info")
# Arguments that override the parameter files when they are not empty: the parameter, and its help.
_OVERRIDES = {
    "mode": ("mode", "mono, stereo or rgbd"),
    "base_frame": ("ros.base_frame", "the robot's frame"),
    "calibration": ("input.calibration", "a calibration file that stands in for camera_info"),
    "load_map": ("map.load", "a map file to start from"),
    "save_map": ("map.save", "where to save the map at the end"),
}
_SWITCHES = {
    "backend": ("true", "start wam_backend"),
    "rviz": ("false", "start RViz"),
    "use_sim_time": ("false", "follow /clock"),
}


def config_file(name: str) -> str:
    return str(share_directory() / "config" / name)


def slam(*configs: str, **defaults: str) -> list[Any]:
    """Launch actions for the nodes, reading `configs` from config/. `defaults` are for the arguments."""
    arguments = {
        **{_argument(topic): (topic, f"the topic for {topic}") for topic in _TOPICS},
        **{name: ("", text) for name, (_, text) in _OVERRIDES.items()},
        **_SWITCHES,
        "params_file": ("", "your own parameter file, read after the shipped one"),
        "namespace": ("", "the nodes' namespace"),
    }
    declared = [
        DeclareLaunchArgument(name, default_value=defaults.get(name, default), description=text)
        for name, (default, text) in arguments.items()
    ]
    return [*declared, OpaqueFunction(function=_nodes, args=[configs])]


def include(package: str, file: str, **arguments: Any) -> Any:
    """Another package's launch file, which sees none of our arguments but those given."""
    path = PathJoinSubstitution([FindPackageShare(package), "launch", file])
    return GroupAction([IncludeLaunchDescription(path)], forwarding=False, launch_configurations=arguments)


def driver(action: Any) -> list[Any]:
    """A camera's driver, with an argument to leave it out."""
    return [
        DeclareLaunchArgument("driver", default_value="true", description="start the camera's driver"),
        GroupAction([action], scoped=False, condition=IfCondition(LaunchConfiguration("driver"))),
    ]


def realsense_driver(config: str) -> list[Any]:
    names = dict(
        package="realsense2_camera", executable="realsense2_camera_node", namespace="camera", name="camera"
    )
    return driver(Node(parameters=[config_file(config)], **names))


def _argument(topic: str) -> str:
    return topic.replace("/", "_")


def _nodes(context: Any, configs: tuple[str, ...]) -> list[Any]:
    given = context.launch_configurations
    files = [*map(config_file, configs), *filter(None, [given["params_file"]])]
    overrides = {
        parameter: ParameterValue(given[name], value_type=str)
        for name, (parameter, _) in _OVERRIDES.items()
        if given[name]
    }
    clock = {"use_sim_time": IfCondition(given["use_sim_time"]).evaluate(context)}
    common = dict(namespace=given["namespace"] or None, output="screen")
    ours = dict(package="wam_ros", parameters=[*files, {**overrides, **clock}], **common)
    return [
        Node(executable="frontend", remappings=[(t, given[_argument(t)]) for t in _TOPICS], **ours),
        Node(executable="backend", condition=IfCondition(given["backend"]), **ours),
        Node(
            package="rviz2",
            executable="rviz2",
            arguments=["-d", config_file("slam.rviz")],
            parameters=[clock],
            condition=IfCondition(given["rviz"]),
            **common,
        ),
    ]
