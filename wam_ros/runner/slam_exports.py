"""The formats of `Slam.export`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from wam_ros.core.errors import WamError
from wam_ros.core.frame import Frame
from wam_ros.core.outputs import write_text
from wam_ros.exports.colmap.frames import MOST_IMAGES, export_frames
from wam_ros.exports.colmap.keyframes import export_keyframes
from wam_ros.exports.files import (
    check_colmap_folder,
    check_export_name,
    export_map,
    export_trajectory,
    part_files,
)
from wam_ros.exports.geodetic import geodetic_csv, geojson
from wam_ros.runner import arguments

if TYPE_CHECKING:
    from wam_ros.runner.slam import Slam

Frames = Iterable[Frame] | Callable[[], Iterable[Frame]]
_SUFFIXES = {"frames": (".tum", ".kitti"), "dense": (".ply",)}
_ON_EARTH = {".csv": geodetic_csv, ".geojson": geojson}


def slam_export(slam: "Slam", path: Path, kind: str | None, frames: Frames | None, images: int) -> list[Path]:
    suffix = path.suffix.lower()
    if kind not in (None, "colmap", *_SUFFIXES):
        raise WamError(f"format must be colmap, {', '.join(_SUFFIXES)} or None, not {kind!r}")
    if kind in _SUFFIXES and suffix not in _SUFFIXES[kind]:
        raise WamError(f"{path}: the format {kind} writes a {' or '.join(_SUFFIXES[kind])} file")
    if frames is not None and kind != "colmap":
        raise WamError('frames are for the format "colmap"')
    if kind == "colmap":
        check_colmap_folder(path)
        if frames is not None:
            return _colmap(slam, path, frames, images)
    if kind == "frames":
        files = part_files(path, len(paths := slam.trajectories()))
        for file in files:
            check_export_name(file)
        if not paths:
            raise WamError(f"{path}: not written, since no frame has a pose")
        return [own for file, part in zip(files, paths, strict=True) for own in export_trajectory(part, file)]
    if slam.backend is None:
        raise WamError("maps come from the back end: leave out backend=False")
    if kind == "colmap":
        return export_keyframes(slam.backend, path)
    if suffix in _ON_EARTH:
        if not (parts := slam.geodetic_paths()):
            raise WamError(f"{path}: not written, since no GNSS fixes have placed the map on the Earth")
        write_text(path, _ON_EARTH[suffix](parts))
        return [path]
    return export_map(slam.backend, path, slam.config.grid, dense=kind == "dense")


def _colmap(slam: "Slam", folder: Path, frames: Frames, images: int) -> list[Path]:
    if isinstance(frames, Iterator):
        raise WamError("the frames are read twice: pass a list of them, or a function that yields them")
    if not 3 <= arguments.integer(images, "images") <= MOST_IMAGES:
        raise WamError(f"images must be 3 to {MOST_IMAGES}, not {images}")
    paths = slam.trajectories()

    def named() -> Iterator[tuple[str, Frame]]:
        for number, given in enumerate(arguments.frames(frames() if callable(frames) else frames)):
            frame = slam.restamped(arguments.frame(given))
            yield f"{number:06d}", replace(frame, calibration=frame.calibration or slam.calibration)

    done = export_frames(named, paths, folder, images, slam.lens)
    slam.lens = done.lens or slam.lens
    return done.folders
