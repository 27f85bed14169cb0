"""The folder of a run's results, which may hold an earlier run's files and the user's own."""

import itertools
import re
from pathlib import Path

from wam_ros.runner.unknown_lens import LENS_FILE

BAG = "published"
_ALWAYS_WRITTEN = (
    "trajectory.tum",
    "odometry.tum",
    "trajectory.png",
    "config.yaml",
    "report.json",
    "report.html",
)
_IN_FOLDERS = re.compile(r"segments/\d+\.tum|published/(published\.mcap|metadata\.yaml)")
_EXPORTED = re.compile(
    r"trajectory\.kitti|graph(\.part\d+)?\.g2o|cloud(\.part\d+)?\.ply|grid(\.part\d+)?\.(yaml|pgm)"
)


def may_be_written(name: str) -> bool:
    """`name` is relative to the folder."""
    return name in (*_ALWAYS_WRITTEN, BAG, LENS_FILE) or any(
        pattern.fullmatch(name) for pattern in (_IN_FOLDERS, _EXPORTED)
    )


def replace_earlier_run(out: Path, staging: Path) -> None:
    """Removes only what that run wrote, so that none of its files passes for this one's."""
    if (out / "report.json").exists():
        for file in _optional_files(out):
            file.unlink()
        for folder in (out / "segments", out / BAG):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
    elif (out / "config.yaml").exists():
        names = (f"config.yaml.bak{number or ''}" for number in itertools.count())
        (out / "config.yaml").replace(next(out / name for name in names if not (out / name).exists()))
    for file in [file for file in staging.rglob("*") if file.is_file()]:
        target = out / file.relative_to(staging)
        target.parent.mkdir(exist_ok=True)
        file.replace(target)


def _optional_files(out: Path) -> list[Path]:
    """A run writes its exports after trajectory.tum and before report.json. Any other is the user's."""
    inner = [file for file in out.glob("*/*") if _IN_FOLDERS.fullmatch(file.relative_to(out).as_posix())]
    if not (out / "trajectory.tum").exists():
        return inner
    first, last = ((out / name).stat().st_mtime_ns for name in ("trajectory.tum", "report.json"))
    exports = (file for file in out.iterdir() if _EXPORTED.fullmatch(file.name) and file.is_file())
    return inner + [file for file in exports if first <= file.stat().st_mtime_ns <= last]
