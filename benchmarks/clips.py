"""Where the clips of docs/accuracy.md lie."""

from pathlib import Path

from wam_ros.core.errors import WamError


def find_clip(parents: list[Path], name: str) -> Path:
    for parent in parents:
        if (parent / name).is_dir():
            return parent / name
    raise WamError(f"{name} is in none of the given folders")
