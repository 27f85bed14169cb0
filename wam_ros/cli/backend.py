"""`wam backend`: the back-end node."""

import argparse

from wam_ros.ros.installed import require_ros
from wam_ros.ros.node_settings import backend_settings, listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    example = "wam backend --ros-args -p map.save:=office.wam"
    parser.epilog = f"Settings are ROS parameters:\n  {example}\n\n{listing(backend_settings())}"


def run(args: argparse.Namespace) -> int:
    require_ros("gtsam")
    from wam_ros.ros.backend_node import BackendNode
    from wam_ros.ros.process import run_node

    # An update that was broken off could leave the map unfit to save.
    return run_node(BackendNode, args.ros_args, finish_callback=True)
