"""`wam bench` for the whole system: its cost and accuracy, beside its peers'."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from wam_ros.cli.options import positive_float, positive_int
from wam_ros.cli.source_options import add_source_arguments, config_from_arguments, source_from_arguments
from wam_ros.core.allocator import keep_freed_memory
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.evaluation import lasting
from wam_ros.evaluation.orbslam3 import OrbSlam3
from wam_ros.evaluation.own_costs import at_two_sizes, simulated_rig
from wam_ros.evaluation.spectacular import SpectacularAi
from wam_ros.evaluation.start_up import first_pose_s
from wam_ros.evaluation.systems import Peer, run_ours
from wam_ros.evaluation.tables import markdown_table
from wam_ros.io.source import Source, SourceOptions
from wam_ros.io.sources import open_source

_COLUMNS = {
    "processor_ms": ("processor ms a frame", "{:.1f}"),
    "track_ms": ("median ms to track", "{:.1f}"),
    "keyframes": ("keyframes", "{}"),
    "ate_m": ("ATE, m", "{:.4f}"),
    "tracked_ate_m": ("as tracked", "{:.4f}"),
    "in_map": ("frames in the map", "{:.0%}"),
    "first_pose_s": ("s to the first pose", "{:.2f}"),
    "keyframe_ms": ("processor ms a keyframe", "{:.1f}"),
    "held": ("keyframes held", "{}"),
    "memory_mb": ("MiB of memory", "{:.1f}"),
    "worst_m": ("worst error, m", "{:.3f}"),
}
# A clip's folder, its mode, and whether its IMU is used. The first explores; the others stay in one place.
_CLIPS = (
    ("kitti_drive", "stereo", False),
    ("kitti_drive", "mono", False),
    ("tum_fr1_xyz", "rgbd", False),
    ("euroc_MH_01", "stereo", False),
    ("euroc_MH_01", "stereo", True),
    ("euroc_MH_01", "mono", True),
)
_LARGE_CLIP, _LARGE_FRAMES = "realsense_room", 700  # which take 0.8 GB at both sizes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the whole system instead of the matchers").add_argument
    add("--recording", type=Path, metavar="SOURCE", help="anything that wam run reads")
    add("--clips", nargs="+", type=Path, metavar="DIR", help="run the manual's clips that these folders hold")
    add("--orbslam3", type=Path, metavar="PYTHON", help="an interpreter that has pyorbslam3, to run it too")
    add("--vocabulary", type=Path, metavar="FILE", help="ORBvoc.txt (default: the one in pyorbslam3's cache)")
    add("--spectacular", type=Path, metavar="PYTHON", help="likewise one that has spectacularAI[full]")
    add("--four-cameras", action="store_true", help="compare four simulated cameras with one")
    add("--explore", type=positive_int, metavar="KEYFRAMES", help="map this much generated ground")
    add("--localise", type=positive_float, metavar="HOURS", help="localise for this long, at 10 s a frame")
    add_source_arguments(parser, sensors=True)


def has_cases(args: argparse.Namespace) -> bool:
    return bool(args.clips or args.four_cameras or args.explore or args.localise)


def run(args: argparse.Namespace) -> int:
    if bool(args.recording) == has_cases(args):
        raise WamError(
            "give either a --recording, or any of --clips, --four-cameras, --explore and --localise"
        )
    keep_freed_memory(128)
    config = config_from_arguments(args)
    given = {
        "matcher.weights": args.weights != "small" and args.weights,
        "matcher.device": args.device != "auto" and args.device,
    }
    config = config.with_values({name: value for name, value in given.items() if value})
    peers: list[Peer] = [OrbSlam3(args.orbslam3, args.vocabulary)] if args.orbslam3 else []
    peers += [SpectacularAi(args.spectacular)] if args.spectacular else []
    if args.recording:
        figures = _figures(
            source_from_arguments(args.recording, args, config, defer_right=True), config, peers
        )
        print(json.dumps(figures, indent=1) if args.json else _text(figures))
        return 0
    cases: dict[str, dict[str, Any]] = {}
    try:
        cases.update(_clip_cases(args.clips, config, peers) if args.clips else ())
        if args.four_cameras:
            rigs = {"4 cameras": simulated_rig(4), "1 camera": simulated_rig(1)}
            cases["a simulated rig"] = _compared(rigs, config)
        if args.explore or args.localise:
            cases |= _lasting_cases(config, args.explore, args.localise)
    finally:  # the cases before one that fails have taken minutes
        if rows := {f"{name}: {system}": own for name in cases for system, own in cases[name].items()}:
            print(json.dumps(cases, indent=1) if args.json else _text(rows))
    return 0


def _clip_cases(
    folders: list[Path], config: Config, peers: list[Peer]
) -> Iterator[tuple[str, dict[str, Any]]]:
    names = dict.fromkeys([*(own[0] for own in _CLIPS), _LARGE_CLIP])
    paths = {name: folder / name for name in names for folder in folders if (folder / name).is_dir()}
    if not paths:
        raise WamError(f"those folders hold none of {', '.join(names)}")
    for name, mode, imu in (own for own in _CLIPS if own[0] in paths):
        source = open_source(paths[name], config, SourceOptions(mode, imu=imu, defer_right=True))
        suited = [peer for peer in peers if peer.suits(source)]
        figures = _figures(source, config, suited)
        figures["wam"]["first_pose_s"] = first_pose_s(source)
        yield f"{name}, {mode}{' + IMU' * imu}", figures
    if _LARGE_CLIP in paths:
        options = SourceOptions("mono", imu=True, stop=_LARGE_FRAMES)
        whole, half = at_two_sizes(open_source(paths[_LARGE_CLIP], config, options))
        yield f"{_LARGE_CLIP}, mono + IMU", _compared({"whole": whole, "half size": half}, config)


def _lasting_cases(config: Config, keyframes: int | None, hours: float | None) -> dict[str, dict[str, Any]]:
    cases: dict[str, dict[str, Any]] = {}
    if hours:  # first, since memory that a large map has freed would hide any growth
        stretches = enumerate(lasting.localising(config, hours), 1)
        cases["localising"] = {f"{hours * at / lasting.ROWS:g} h": asdict(own) for at, own in stretches}
    if keyframes:
        rows = [asdict(own) for own in lasting.exploring(config, keyframes)]
        cases["exploring"] = {f"{own['keyframes']} keyframes": own for own in rows}
        cases["exploring"]["ratio"] = {"keyframe_ms": rows[-1]["keyframe_ms"] / rows[0]["keyframe_ms"]}
    return cases


def _figures(source: Source, config: Config, peers: list[Peer]) -> dict[str, Any]:
    # They go first, since a fault in their installation should not wait for our run.
    theirs = {peer.name: peer.run(source).figures(source) for peer in peers}
    figures = {"wam": run_ours(source, config).figures(source)}
    for name, own in theirs.items():
        figures |= {
            name: own,
            "ratio" if name == OrbSlam3.name else f"{name} ratio": _ratio(figures["wam"], own),
        }
    return figures


def _compared(sources: dict[str, Source], config: Config) -> dict[str, Any]:
    figures = {name: run_ours(source, config).figures(source) for name, source in sources.items()}
    return figures | {"ratio": _ratio(*figures.values())}


def _ratio(first: dict[str, Any], second: dict[str, Any]) -> dict[str, float]:
    return {key: first[key] / second[key] for key in ("processor_ms", "track_ms") if second[key]}


def _text(figures: dict[str, Any]) -> str:
    def cell(name: str, key: str) -> str:
        value = figures[name].get(key)
        return (
            "" if value is None else ("{:.2f}" if name.endswith("ratio") else _COLUMNS[key][1]).format(value)
        )

    keys = [key for key in _COLUMNS if any(key in own for own in figures.values())]
    rows = [[name, *(cell(name, key) for key in keys)] for name in figures]
    return markdown_table(["system", *(_COLUMNS[key][0] for key in keys)], rows)
