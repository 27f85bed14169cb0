"""`wam frontend`: the front-end node."""

import argparse

from wam_ros.ros.installed import require_ros


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Settings are ROS parameters: wam frontend --ros-args -p mode:=rgbd -r image:=/my/image"


def run(args: argparse.Namespace) -> int:
    require_ros()
    from wam_ros.ros.frontend_node import FrontendNode
    from wam_ros.ros.process import run_node

    return run_node(FrontendNode, args.ros_args, finish_callback=False)
