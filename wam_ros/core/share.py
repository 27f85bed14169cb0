"""Finds the files that are installed beside the Python package: msg/, config/ and launch/."""

from pathlib import Path

from wam_ros.core.errors import WamError


def share_directory() -> Path:
    """The checkout when run from one, else `share/wam_ros` of the prefix that pip or colcon installed to."""
    package = Path(__file__).absolute().parents[1]
    for folder in (package.parent, *(prefix / "share/wam_ros" for prefix in package.parents)):
        if (folder / "msg/Keyframe.msg").is_file():
            return folder
    raise WamError(f"share/wam_ros is missing from the installation at {package}: install wam_ros again")
