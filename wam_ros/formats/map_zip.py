"""Reads version 1 of the map: a ZIP archive of the records, with the poses in a JSON manifest."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wam_ros.formats.map_layout import MAX_RECORD_BYTES, MapLayout, NewerMapError, StoredMap, pose_from_rows

_MANIFEST = "manifest.json"
# A pose takes up to 340 bytes of the manifest and a rejected loop 40, and each has a record of its own.
_MANIFEST_BYTES_A_RECORD = 400
_MANIFEST_SPARE_BYTES = 1 << 20


def is_zipped_map(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {_MANIFEST, "events/0"} <= set(archive.namelist())
    except zipfile.BadZipFile:
        return False


@contextmanager
def read_zip(path: Path) -> Iterator[StoredMap]:
    with zipfile.ZipFile(path) as archive:
        count = sum(name.startswith("events/") for name in archive.namelist())
        manifest = json.loads(
            _read(archive, _MANIFEST, _MANIFEST_SPARE_BYTES + _MANIFEST_BYTES_A_RECORD * count)
        )
        if manifest["format"] != "wam_ros map":
            raise ValueError("another format")
        if manifest["version"] > 1:
            raise NewerMapError(manifest["version"])
        if manifest["events"] != count:
            raise ValueError(f"it holds {count} records, and its manifest gives another number")
        layout = MapLayout(
            {int(key): pose_from_rows(values) for key, values in manifest["poses"].items()},
            {(int(first), int(second)) for first, second in manifest["rejected"]},
        )
        yield StoredMap(1, layout, (_read(archive, f"events/{n}", MAX_RECORD_BYTES) for n in range(count)))


def _read(archive: zipfile.ZipFile, name: str, most_bytes: int) -> bytes:
    entry = archive.getinfo(name)
    if entry.file_size > most_bytes:
        raise ValueError(f"{name} is larger than {most_bytes >> 20} MiB")
    # Only for these two, and only when given a size, does zipfile bound what it unpacks.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed by an unknown method")
    with archive.open(entry) as file:
        return file.read(entry.file_size)
