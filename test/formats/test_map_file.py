import json
import os
import signal
import sqlite3
import struct
import subprocess
import sys
import tracemalloc
import zipfile
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from wam_ros.core.errors import WamError
from wam_ros.core.events import Correspondences, Keyframe, RelativePose
from wam_ros.core.ledger import LEDGER
from wam_ros.core.pictures import compress_depth, compress_image
from wam_ros.formats.map_database import MAP_VERSION
from wam_ros.formats.map_file import MapFile
from wam_ros.formats.map_layout import MapLayout
from wam_ros.formats.map_writer import MapWriter, write_map
from wam_ros.formats.records import encode_event

VERSION_1 = Path(__file__).with_name("version_1.wam")
KEYFRAME = Keyframe(5, "camera", 1, 1, True, np.eye(4), None, b"picture" * 2000)
# Extends a map of one keyframe by more than SQLite caches, so that the kill finds the file half changed.
KILLED_WRITER = """
import os, signal, sys
from wam_ros.core.events import Keyframe
from wam_ros.formats.map_file import MapFile
from wam_ros.formats.map_layout import MapLayout
from wam_ros.formats.map_writer import MapWriter
from wam_ros.formats.records import encode_event
def records():
    yield from [encode_event(Keyframe(5, "", 2, 1, True, old.poses[1], None, bytes(1 << 20)))] * 8
    os.kill(os.getpid(), signal.SIGKILL)
old, writer = MapFile(sys.argv[1]), MapWriter(sys.argv[1], continues=True)
if sys.argv[2] == "extending":
    writer.write(map(encode_event, old.events()), MapLayout(old.poses))
writer.write(records(), MapLayout({}))
"""


def save(path, *keys, **options):
    records = [encode_event(replace(KEYFRAME, id=key)) for key in keys]
    write_map(path, records, MapLayout(dict.fromkeys(keys, np.eye(4))), **options)
    return path


def names(folder):
    return sorted(file.name for file in folder.iterdir() if file.name != LEDGER)


@pytest.fixture
def saved(tmp_path):
    return save(tmp_path / "room 100%?.wam", 1)


def test_a_map_of_version_1_opens():
    released = MapFile(VERSION_1)
    events = list(released.events())
    assert [type(event) for event in events].count(Keyframe) == len(released.poses) == 2
    (pose,) = (event for event in events if isinstance(event, RelativePose))
    (matches,) = (event for event in events if isinstance(event, Correspondences))
    assert matches.inlier.sum() == pose.inliers > 20
    assert events[0].image.startswith(b"\xff\xd8") and events[0].calibration.fx == 250


@pytest.mark.parametrize("moment", ["replacing", "extending"])
def test_a_kill_during_a_write_leaves_the_map_as_it_was_and_no_litter_for_long(saved, moment):
    killed = subprocess.run([sys.executable, "-c", KILLED_WRITER, saved, moment])
    assert killed.returncode == -signal.SIGKILL
    assert any(name.endswith("-journal") for name in names(saved.parent))
    assert [event.image for event in MapFile(saved).events()] == [KEYFRAME.image]
    save(saved, 1, 2, continues=True)
    assert names(saved.parent) == [saved.name, f"{saved.name}.bak"]


def test_only_the_backup_of_a_continued_map_is_ever_replaced(tmp_path):
    path = tmp_path / "a.wam"
    path.write_bytes(VERSION_1.read_bytes())
    save(path, 7), save(path, 8), save(path, 8, 9, continues=True), save(path, 8, 9, 10, continues=True)
    assert (tmp_path / "a.wam.1.bak").read_bytes() == VERSION_1.read_bytes()
    kept = {name: list(MapFile(tmp_path / name).poses) for name in names(tmp_path) if name != "a.wam.1.bak"}
    assert kept == {"a.wam": [8, 9, 10], "a.wam.2.bak": [7], "a.wam.bak": [8, 9]}


def test_no_other_kind_of_file_is_replaced(tmp_path):
    (tmp_path / "walk.avi").write_bytes(b"RIFF" * 100)
    with closing(sqlite3.connect(tmp_path / "bag.db3")) as bag:
        bag.execute("CREATE TABLE messages (data)")
    with zipfile.ZipFile(tmp_path / "extension.zip", "w") as archive:
        archive.writestr("manifest.json", "{}")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for file in before:
        with pytest.raises(WamError, match=f"{file.name}: this file is not a map"):
            save(file, 1)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_second_writer_is_refused(saved):
    with closing(MapWriter(saved)), pytest.raises(WamError, match="another process"):
        save(saved, 2)
    assert list(MapFile(saved).poses) == [1] and names(saved.parent) == [saved.name]


def test_a_map_can_be_read_while_it_grows(tmp_path):
    records, layout = [encode_event(replace(KEYFRAME, id=2))], MapLayout({1: np.eye(4), 2: np.eye(4)})
    with closing(MapWriter(tmp_path / "a.wam")) as writer:
        writer.write([encode_event(KEYFRAME)], MapLayout({1: np.eye(4)}))
        opened = MapFile(tmp_path / "a.wam")
        reading = opened.events()
        next(reading)
        assert not writer.write(records, layout, wait=False)
        reading.close()
        assert writer.write(records, layout, wait=False)
    assert [event.id for event in opened.events()] == [1]
    assert list(MapFile(tmp_path / "a.wam").poses) == [1, 2]


@pytest.mark.parametrize("version", [1, 2])
def test_a_damaged_map_is_refused_by_name_or_reads_the_same(saved, version):
    def content():
        opened = MapFile(saved)
        return [*map(encode_event, opened.events()), *((k, p.tobytes()) for k, p in opened.poses.items())]

    if version == 1:
        saved.write_bytes(VERSION_1.read_bytes())
    whole, expected, rng, refused = saved.read_bytes(), content(), np.random.default_rng(0), 0
    for _ in range(300):
        at, damaged = rng.integers(len(whole)), bytearray(whole)
        damaged[at] ^= 1 << rng.integers(8)
        saved.write_bytes(damaged if rng.random() < 0.8 else whole[:at])
        try:
            assert content() == expected
        except WamError as error:
            assert saved.name in str(error)
            refused += 1
    assert refused > 150


@pytest.mark.parametrize(
    "change", [{"stamp_ns": "noon"}, {"stamp_ns": 1 << 70}, {"segment": -1}, {"frame_id": 7}]
)
def test_a_value_of_the_wrong_kind_is_refused(tmp_path, change):
    write_version_1(tmp_path / "bad.wam", [replace(KEYFRAME, **change)], {1: np.eye(4)})
    with pytest.raises(WamError, match=f"damaged.*its {next(iter(change))} is not"):
        MapFile(tmp_path / "bad.wam")


def test_a_pipe_is_refused_and_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe.wam")
    with pytest.raises(WamError, match="a pipe or a device"):
        MapFile(tmp_path / "pipe.wam")


def huge_picture(kind):
    """Its header says 20,000 × 20,000."""
    if kind == "image":
        jpeg = compress_image(np.zeros((17, 19), np.uint8))
        return jpeg.replace(struct.pack(">HH", 17, 19), struct.pack(">HH", 20_000, 20_000), 1)
    png = compress_depth(np.zeros((17, 19)))
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("NaN", "not a finite"),
        ("zero", "not a finite"),
        ("no pose", "1 poses are not those of its 2 keyframes"),
        ("no keyframe", "lacks keyframe"),
        ("image", "64 megapixels"),
        ("depth", "64 megapixels"),
    ],
)
def test_a_map_that_makes_no_sense_is_refused(tmp_path, version, fault, cause):
    good, path = MapFile(VERSION_1), tmp_path / "bad.wam"
    events, poses = list(good.events()), good.poses
    if fault in ("NaN", "zero"):
        poses[events[0].id][:3] = np.nan if fault == "NaN" else 0
    elif fault == "no pose":
        del poses[events[0].id]
    elif fault == "no keyframe":
        del events[0]
    else:
        events[0] = replace(events[0], **{fault: huge_picture(fault)})
    if version == 2:
        write_map(path, map(encode_event, events), MapLayout(poses))
    else:
        write_version_1(path, events, poses)
    with pytest.raises(WamError, match=f"bad.wam: damaged.*{cause}"):
        MapFile(path)


def write_version_1(path, stored, poses, padding_mb=0, **changes):
    rows = {key: pose[:3].ravel().tolist() for key, pose in poses.items()}
    manifest = dict(format="wam_ros map", version=1, events=len(stored), poses=rows, rejected=[]) | changes
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number, event in enumerate(stored):
            archive.writestr(f"events/{number}", encode_event(event))
        with archive.open("manifest.json", "w") as file:
            file.writelines([json.dumps(manifest).encode(), *[b" " * (1 << 20)] * padding_mb])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"events": 0}, "another number"),
        ({"events": 10**12}, "another number"),
        ({"padding_mb": 300}, "manifest.json is larger"),
    ],
)
def test_a_wrong_manifest_is_refused_in_little_memory(tmp_path, changes, cause):
    write_version_1(tmp_path / "bad.wam", [KEYFRAME], {1: np.eye(4)}, **changes)
    tracemalloc.start()
    try:
        with pytest.raises(WamError, match=cause):
            MapFile(tmp_path / "bad.wam")
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_a_large_maps_records_are_checked_when_read_and_outlast_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr("wam_ros.formats.map_file._CHECKED_BYTES", 1)
    path = save(tmp_path / "a.wam", 1, 2, 3)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE records SET data = zeroblob(9) WHERE number = 2")
    with pytest.raises(WamError, match=r"a\.wam: damaged"):
        MapFile(path, thoroughly=True)
    with closing(MapFile(path).records()) as records:
        save(path, 7, 8)
        assert (records.event(1).id, records.event(1).image) == (2, KEYFRAME.image)
        with pytest.raises(WamError, match=r"a\.wam: damaged"):
            records.event(2)


def test_a_newer_map_is_refused_by_name(saved):
    with closing(sqlite3.connect(saved)) as database:
        database.execute(f"PRAGMA user_version = {MAP_VERSION + 1}")
    with pytest.raises(WamError, match=f"wam: the map has version {MAP_VERSION + 1}"):
        MapFile(saved)
