"""`wam map`: work on saved maps."""

import argparse
import json
from pathlib import Path
from typing import Any

from wam_ros.formats.map_summary import summarise_map


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "check a map, and say what it holds"
    info = actions.add_parser("info", help=summary, description=summary, allow_abbrev=False)
    info.add_argument("map", type=Path, help="a map that `wam run --save-map` or the back-end node saved")
    info.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> int:
    figures = summarise_map(args.map)
    print(json.dumps(figures, indent=1) if args.json else _text(args.map, figures))
    return 0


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
