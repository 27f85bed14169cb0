"""`wam export`: a saved map in other programs' formats."""

import argparse
from pathlib import Path

from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.exports.files import EXPORT_SUFFIXES, check_export_name, export_map


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("map", type=Path, help="a map that `wam run --save-map` or the back-end node saved")
    parser.add_argument(
        "files", type=Path, nargs="+", metavar="FILE", help=f"ends in {', '.join(EXPORT_SUFFIXES)}"
    )


def run(args: argparse.Namespace) -> int:
    from wam_ros.backend.backend import Backend  # not above, so that --help works without GTSAM

    for file in args.files:
        check_export_name(file)
        if file.resolve() == args.map.resolve():
            raise WamError(f"{file}: this is the map itself; choose another name")
    with Backend(Config().with_values({"map.load": str(args.map)})) as backend:
        for file in args.files:
            export_map(backend, file)
            print(file)
    return 0
