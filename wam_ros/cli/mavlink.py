"""`wam mavlink`: the node that sends odometry to PX4 or ArduPilot."""

import argparse

from wam_ros.cli.options import positive_int
from wam_ros.core.errors import WamError
from wam_ros.ros.installed import require_ros


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("address", help="the autopilot: a serial port, udpout:HOST:PORT, or udpin:HOST:PORT to listen there")
    add("--baud", type=positive_int, default=921600, help="of a serial port (default: 921600)")
    add("--system-id", type=positive_int, default=1, metavar="ID", help="the vehicle's (default: 1)")


def run(args: argparse.Namespace) -> int:
    if args.system_id > 255:
        raise WamError(f"--system-id must be from 1 to 255, not {args.system_id}")
    require_ros("pymavlink", "serial")
    from wam_ros.ros.mavlink_node import MavlinkNode
    from wam_ros.ros.process import run_node

    return run_node(
        lambda: MavlinkNode(args.address, args.baud, args.system_id), args.ros_args, finish_callback=True
    )
