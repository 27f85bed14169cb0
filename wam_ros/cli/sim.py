"""`wam sim`: a simulated camera, with /clock and ground truth."""

import argparse

from wam_ros.cli.options import image_size, non_negative_int, positive_float
from wam_ros.ros.installed import require_ros
from wam_ros.ros.simulated_camera import BASE_FROM_CAMERA, FRAME_ID, SimulatedCamera


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--mode", choices=["mono", "stereo", "rgbd"], default="rgbd", help="default: rgbd")
    add("--size", type=image_size, default=(640, 480), metavar="WxH", help="default: 640x480")
    add("--fps", type=positive_float, default=15.0, help="frames a simulated second (default: 15)")
    add(
        "--rate",
        type=positive_float,
        default=1.0,
        help="the most that time runs, against real time (default: 1)",
    )
    add("--speed", type=positive_float, default=0.5, metavar="M/S", help="default: 0.5")
    add("--turn", type=positive_float, default=30.0, metavar="DEG/S", help="default: 30, a lap in 12 s")
    add("--seconds", type=positive_float, help="simulated seconds to fly for (default: until Ctrl-C)")
    add("--seed", type=non_negative_int, default=0, help="which room (default: 0)")
    add("--wait", action="store_true", help="start once every camera topic has a subscriber")


def run(args: argparse.Namespace) -> int:
    require_ros()
    from wam_ros.ros.camera_publisher import broadcast

    shots = SimulatedCamera(args.mode, args.size, args.seed, args.speed, args.turn).shots(
        args.fps, args.seconds
    )
    mount = {("base_link", FRAME_ID): BASE_FROM_CAMERA}
    broadcast("wam_sim", args.ros_args, args.mode, shots, mount, args.rate, clock=True, wait=args.wait)
    return 0
