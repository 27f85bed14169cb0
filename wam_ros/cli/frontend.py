"""`wam frontend`: the front-end node."""

import argparse
import importlib

from wam_ros.core.allocator import keep_freed_memory
from wam_ros.ros.installed import require_ros
from wam_ros.ros.node_settings import frontend_settings, listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    example = "wam frontend --ros-args -p mode:=rgbd -r image:=/my/image"
    parser.epilog = f"Settings are ROS parameters:\n  {example}\n\n{listing(frontend_settings())}"


def run(args: argparse.Namespace) -> int:
    require_ros()
    from wam_ros.ros.frontend_node import FrontendNode
    from wam_ros.ros.process import run_node

    importlib.import_module("scipy.linalg")  # or an IMU's first solve would hold up the frames
    keep_freed_memory(128)
    return run_node(FrontendNode, args.ros_args, finish_callback=False)
