"""`wam map`: work on saved maps."""

import argparse
import json
from pathlib import Path
from typing import Any

from wam_ros.cli.options import non_negative_int
from wam_ros.cli.progress import progress
from wam_ros.cli.source_options import assigned_values
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.formats.map_summary import summarise_map

_ACTIONS = {
    "info": "check a map, and say what it holds",
    "merge": "join maps where they show the same places, in the first one's frame",
    "prune": "remove the keyframes that show nothing of their own, or what has gone",
}
_A_MAP = "a map that `wam run --save-map` or the back-end node saved"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    add = {
        name: actions.add_parser(name, help=text, description=text, allow_abbrev=False).add_argument
        for name, text in _ACTIONS.items()
    }
    add["info"]("map", type=Path, help=_A_MAP)
    add["merge"]("maps", type=Path, nargs="+", metavar="MAP", help="two or more")
    add["prune"]("map", type=Path, help=_A_MAP)
    add["prune"](
        "--min-part",
        type=non_negative_int,
        default=0,
        metavar="N",
        help="also remove the parts of fewer keyframes, apart from part 1",
    )
    for name in ("merge", "prune"):
        add[name]("--out", type=Path, required=True, metavar="FILE", help="a map there is kept as a backup")
        add[name]("--set", action="append", default=[], metavar="NAME=VALUE", help="as loop.candidates=4")
    for name in _ACTIONS:
        add[name]("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> int:
    path = args.map if args.action == "info" else args.out
    if args.action != "info":
        (_merge if args.action == "merge" else _prune)(args, Config().with_values(assigned_values(args.set)))
    figures = summarise_map(path)
    print(json.dumps(figures, indent=1) if args.json else _text(path, figures))
    return 0


def _merge(args: argparse.Namespace, config: Config) -> None:
    from wam_ros.runner.merging import merge_maps

    if len({path.expanduser().resolve() for path in args.maps}) < max(len(args.maps), 2):
        raise WamError("merging takes two or more different maps")
    merge_maps(
        args.maps, args.out, config, watch=lambda keys: progress(keys, "matching", "keyframe", len(keys))
    )


def _prune(args: argparse.Namespace, config: Config) -> None:
    from wam_ros.backend.backend import Backend  # not above, so that `info` works without GTSAM

    files = {"map.load": str(args.map), "map.save": str(args.out), "map.localise_only": False}
    with Backend(config.with_values(files)) as backend:
        backend.prune(args.min_part)
        backend.save(args.out)


def _text(path: Path, figures: dict[str, Any]) -> str:
    lines = [
        f"{path}: version {figures['version']}, {figures['bytes'] / 2**20:.1f} MiB",
        f"keyframes: {figures['keyframes']} ({figures['with_images']} with images, "
        f"{figures['with_depth']} with depth)",
        f"loops: {figures['loops']} accepted, {figures['rejected_loops']} rejected",
    ]
    for number, part in enumerate(figures["parts"], 1):
        extent = " × ".join(f"{side:.1f}" for side in part["extent"])
        unit = "m" if part["metric"] else "of its own units"
        lines.append(f"part {number}: {part['keyframes']} keyframes within {extent} {unit}")
    return "\n".join(lines)
