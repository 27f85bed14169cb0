"""The values that a ROS 2 parameter file gives to a node."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.settings import flatten
from wam_ros.io.text import is_number, read_text

NODES = ("wam_frontend", "wam_backend")
OWNED_BY_ROS = ("use_sim_time", "start_type_description_service", "qos_overrides.")

Section = tuple[str, dict[str, Any]]  # a node's full name, perhaps with wildcards, and values by dotted name


def read_sections(path: Path) -> list[Section]:
    """Empty for YAML that is not a parameter file."""
    try:
        return list(_sections(yaml.safe_load(read_text(path)), ""))
    except yaml.YAMLError as error:
        raise WamError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from error


def node_values(sections: list[Section], full_name: str) -> dict[str, Any]:
    """Later sections win. In a name, * stands for one part and ** for any number."""
    values: dict[str, Any] = {}
    for name, section in sections:
        parts = [{"*": "/[^/]+", "**": "(/[^/]+)*"}.get(p, re.escape(f"/{p}")) for p in name.split("/")[1:]]
        if re.fullmatch("".join(parts), full_name):
            values.update(section)
    return values


def slam_values(sections: list[Section]) -> dict[str, Any]:
    """The settings of both nodes, in whatever namespace."""
    ours = [section for name, section in sections if name.rpartition("/")[2] in (*NODES, "*", "**")]
    return {
        key: value for section in ours for key, value in section.items() if not key.startswith(OWNED_BY_ROS)
    }


def _sections(content: Any, name: str) -> Iterator[Section]:
    for key, value in content.items() if isinstance(content, dict) else ():
        if key != "ros__parameters":
            yield from _sections(value, f"{name}/{str(key).strip('/')}")
        elif isinstance(value, dict):
            yield name, _with_floats(flatten(value))


def _with_floats(values: dict[str, Any]) -> dict[str, Any]:
    """ROS reads 1e-3 as a number, and PyYAML as text."""
    floats = {name for name, default in Config().values().items() if isinstance(default, float)}
    return {
        name: float(value) if name in floats and isinstance(value, str) and is_number(value) else value
        for name, value in values.items()
    }
