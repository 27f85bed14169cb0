"""The options of every command that reads a recording."""

import argparse
import logging
import re
from pathlib import Path

import yaml

from wam_ros.cli.options import positive_float
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.io.bag_topics import FLAGS
from wam_ros.io.faults import naming
from wam_ros.io.parameter_files import read_sections, slam_values
from wam_ros.io.source import Source, SourceOptions
from wam_ros.io.sources import open_source

_log = logging.getLogger(__name__)


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """All but the recording's own path."""
    add = parser.add_argument_group("the recording").add_argument
    add("--mode", choices=["mono", "stereo", "rgbd"], help="default: the best that the recording allows")
    add("--calibration", metavar="FILE", help="the camera's calibration, in a format of docs/cameras.md")
    add("--right-calibration", metavar="FILE", help="the right camera's, if it has a file of its own")
    add("--ground-truth", metavar="FILE|TOPIC", help="the camera's true poses, instead of the recording's")
    add(
        "--frames",
        type=_frame_range,
        default=(0, None),
        metavar="START:STOP",
        help="only these frames, as 0:280",
    )
    add("--fps", type=positive_float, help="the frame rate of an image folder (default: 30) or a video")
    for role, flag in FLAGS.items():
        add(flag, dest=f"topic:{role}", metavar="TOPIC", help=f"a bag's topic for {role}")
    add = parser.add_argument_group("settings").add_argument
    add("--config", type=Path, metavar="FILE", help="an earlier run's config.yaml, or a ROS parameter file")
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="one setting, as input.rectified=true",
    )


def config_from_arguments(args: argparse.Namespace) -> Config:
    config = _load(args.config)[0] if args.config else Config()
    files = {"input.calibration": args.calibration, "input.right_calibration": args.right_calibration}
    values: dict[str, object] = {name: file for name, file in files.items() if file}
    return config.with_values({**values, **assigned_values(args.set)})


def assigned_values(assignments: list[str]) -> dict[str, object]:
    """Reads NAME=VALUE, or ROS's NAME:=VALUE, as the type of that setting."""
    values, defaults = {}, Config().values()
    for assignment in assignments:
        name, *text = re.split(":?=", assignment, maxsplit=1)
        if not text:
            raise WamError(f"--set {assignment}: write NAME=VALUE")
        values[name] = _typed(text[0], defaults.get(name, ""))
    return values


def source_from_arguments(path: str | Path, args: argparse.Namespace, config: Config) -> Source:
    """The mode is that of --mode, else that of --set or --config, else the recording's best."""
    stated = any(re.match("mode:?=", assignment) for assignment in args.set)
    stated = stated or (args.config and _load(args.config)[1])
    topics = {role: topic for role in FLAGS if (topic := getattr(args, f"topic:{role}"))}
    mode = args.mode or (config.mode if stated else None)
    source = open_source(path, config, SourceOptions(mode, topics, args.ground_truth, args.fps, *args.frames))
    if source.topics:
        _log.info("topics: %s", ", ".join(f"{role} from {topic}" for role, topic in source.topics.items()))
    return source


def _load(path: Path) -> tuple[Config, bool]:
    """The file's settings, and whether it states the mode."""
    if not (sections := read_sections(path)):
        return Config.load(path), "mode" in (yaml.safe_load(path.read_bytes()) or {})
    with naming(path):
        if not (values := slam_values(sections)):
            raise WamError("this parameter file has no settings for wam_frontend or wam_backend")
        return Config().with_values(values), "mode" in values


def _typed(text: str, default: object) -> object:
    """Text that does not fit is passed on, for the configuration to refuse by name."""
    if isinstance(default, bool):
        return {"true": True, "false": False}.get(text.lower(), text)
    try:
        return type(default)(text) if isinstance(default, int | float) else text
    except ValueError:
        return text


def _frame_range(text: str) -> tuple[int, int | None]:
    parts = re.fullmatch(r"(\d{0,15}):(\d{0,15})", text)
    if not parts or (parts[2] and int(parts[2]) <= int(parts[1] or 0)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a range such as 0:280, 320: or :100")
    return int(parts[1] or 0), int(parts[2]) if parts[2] else None
