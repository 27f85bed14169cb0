"""The map file: a ZIP archive of the graph's events and a manifest with the optimised poses.

It holds images rather than features, so it outlives a change of weights.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.events import GraphEvent
from wam_ros.formats.records import decode_event

MAP_VERSION = 1
_FORMAT = "wam_ros map"
_MANIFEST = "manifest.json"
_MAX_ENTRY_BYTES = 512 << 20
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
)


class MapWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._archive = file, zipfile.ZipFile(file, "w")
        self.count = 0

    def add(self, record: bytes) -> None:
        """A keyframe must come before the events that name it."""
        self._archive.writestr(zipfile.ZipInfo(f"events/{self.count}"), record)
        self.count += 1

    def finish(self, poses: dict[int, np.ndarray], rejected: Iterable[tuple[int, int]]) -> None:
        """Returns once the map is whole on disk."""
        manifest = {
            "format": _FORMAT,
            "version": MAP_VERSION,
            "events": self.count,
            "poses": {str(key): pose[:3].ravel().tolist() for key, pose in poses.items()},
            "rejected": list(rejected),
        }
        self._archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest))
        self.close()
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._archive.close()


def partial_path(target: Path) -> Path:
    return target.with_name(f".{target.name}.{os.getpid()}.partial")


def write_map(
    path: str | Path,
    records: Iterable[bytes],
    poses: dict[int, np.ndarray],
    rejected: Iterable[tuple[int, int]],
) -> None:
    """Replaces `path` only once the new map is whole on disk."""
    target = Path(path).expanduser().resolve()
    partial = partial_path(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file, closing(MapWriter(file)) as writer:
                for record in records:
                    writer.add(record)
                writer.finish(poses, rejected)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise WamError(f"{path}: cannot save the map: {error.strerror}") from error


class MapFile:
    """A map on disk. Opening it checks all of it, so that a damaged one changes nothing in its reader."""

    def __init__(self, path: str | Path) -> None:
        self._path = path
        with self._open() as archive:
            manifest = json.loads(_read(archive, _MANIFEST))
            if manifest["format"] != _FORMAT:
                raise ValueError("another format")
            if manifest["version"] > MAP_VERSION:
                raise WamError(
                    f"{path}: the map has version {manifest['version']}, and this wam_ros reads up to "
                    f"version {MAP_VERSION}: update wam_ros"
                )
            self._count = int(manifest["events"])
            # map_from_camera, with the keyframe's scale in its rotation block.
            self.poses = {
                int(key): np.vstack([np.reshape(values, (3, 4)).astype(float), [0, 0, 0, 1]])
                for key, values in manifest["poses"].items()
            }
            self.rejected = {(int(first), int(second)) for first, second in manifest["rejected"]}
        for _ in self.events():
            pass

    def events(self) -> Iterator[GraphEvent]:
        """Every keyframe comes before the events that name it."""
        with self._open() as archive:
            for index in range(self._count):
                yield decode_event(_read(archive, f"events/{index}"))

    @contextmanager
    def _open(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(Path(self._path).expanduser()) as archive:
                yield archive
        except OSError as error:
            raise WamError(f"{self._path}: cannot read the map: {error.strerror}") from error
        except _DAMAGE as error:
            raise WamError(f"{self._path}: damaged, or not a wam_ros map ({error})") from error


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > _MAX_ENTRY_BYTES:
        raise ValueError(f"{name} is larger than {_MAX_ENTRY_BYTES >> 20} MiB")
    return archive.read(name)
