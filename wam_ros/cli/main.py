"""The `wam` entry point. Each command is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import wam_ros
from wam_ros.core.collector import collector_paused
from wam_ros.core.errors import WamError
from wam_ros.core.thread_pools import limit_whole_process

COMMANDS = {
    "match": "match two images and draw the matches",
    "run": "run SLAM on a bag, a data set folder, an image folder or a video",
    "eval": "measure accuracy on image pairs, public benchmarks or a trajectory",
    "export": "write a saved map as a trajectory, a graph, a cloud, an occupancy grid or a COLMAP model",
    "view": "show a saved map in 3D, with Rerun",
    "map": "check and describe a saved map, merge several, or prune one",
    "bench": "measure the speed of the matcher, or of the whole system on a recording",
    "train": "train or fine-tune weights",
    "onnx": "export the network for ONNX Runtime and TensorRT",
    "frontend": "start the front-end ROS node",
    "backend": "start the back-end ROS node",
    "guard": "start the ROS node that holds a robot still while it is lost",
    "mavlink": "start the ROS node that sends odometry to PX4 or ArduPilot",
    "play": "publish a bag or data set on ROS topics",
    "sim": "publish a simulated camera on ROS topics",
    "trial": "run the live nodes on this machine and measure them",
}
ROS_COMMANDS = {"frontend", "backend", "guard", "mavlink", "play", "sim"}
_SLAM_COMMANDS = {"run", "frontend", "backend"}
_SLAM_BENCHES = "--recording", "--clips", "--four-cameras", "--explore", "--localise"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command. ROS commands get everything from `--ros-args` on as `args.ros_args`."""
    words = list(sys.argv[1:] if argv is None else argv)
    name = words[0] if words else ""
    split = words.index("--ros-args") if name in ROS_COMMANDS and "--ros-args" in words else len(words)
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # FFmpeg would add lines of its own to an error
    if name in _SLAM_COMMANDS or (name == "bench" and any(word.startswith(_SLAM_BENCHES) for word in words)):
        limit_whole_process()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("wam_ros").setLevel(logging.INFO)
    try:
        with collector_paused():  # imports make many objects, and no garbage
            parser = _parser(name)
        args = parser.parse_args(words[:split])
        args.ros_args = words[split:]
        return importlib.import_module(f"wam_ros.cli.{name}").run(args)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit's flush fails again
        return 141
    except KeyboardInterrupt:
        return 130
    except WamError as error:
        reason = str(error)
    except OSError as error:
        reason = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    print(f"wam {name}:", *reason.split("\n"), file=sys.stderr)
    return 1


def _parser(chosen: str) -> argparse.ArgumentParser:
    """Imports only the chosen command, so that none needs the dependencies of another."""
    parser = _Parser(prog="wam", description="Real-time visual SLAM with the WovenAnchor Matcher.")
    parser.add_argument("--version", action="version", version=f"wam {wam_ros.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        # An abbreviation that works today would break when a later option shares its prefix.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            importlib.import_module(f"wam_ros.cli.{name}").add_arguments(command)
    return parser
