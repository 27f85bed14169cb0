import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from wam_ros.core.errors import WamError
from wam_ros.core.events import Correspondences, Keyframe, RelativePose
from wam_ros.formats.map_file import MAP_VERSION, MapFile, write_map
from wam_ros.formats.records import encode_event

KILLED_WRITER = """
import os, signal, sys
from wam_ros.formats.map_file import write_map
def records():
    yield bytes(1 << 20)
    os.kill(os.getpid(), signal.SIGKILL)
write_map(sys.argv[1], records(), {}, [])
"""


@pytest.fixture
def saved(tmp_path):
    keyframe = Keyframe(5, "camera", 1, 1, True, np.eye(4), None, b"picture" * 50)
    write_map(tmp_path / "room.wam", [encode_event(keyframe)], {1: np.eye(4)}, [])
    return tmp_path / "room.wam"


def test_a_map_of_version_1_opens():
    released = MapFile(Path(__file__).with_name("version_1.wam"))
    events = list(released.events())
    assert [type(event) for event in events].count(Keyframe) == len(released.poses) == 2
    (pose,) = (event for event in events if isinstance(event, RelativePose))
    (matches,) = (event for event in events if isinstance(event, Correspondences))
    assert matches.inlier.sum() == pose.inliers > 20
    assert events[0].image.startswith(b"\xff\xd8") and events[0].calibration.fx == 250


def test_a_kill_during_a_save_leaves_the_old_map(saved):
    before = saved.read_bytes()
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, saved]).returncode == -signal.SIGKILL
    assert saved.read_bytes() == before


def test_a_damaged_map_is_refused_by_name_or_reads_the_same(saved):
    whole, rng, refused = saved.read_bytes(), np.random.default_rng(0), 0
    for _ in range(300):
        at, damaged = rng.integers(len(whole)), bytearray(whole)
        damaged[at] ^= 1 << rng.integers(8)
        saved.write_bytes(damaged if rng.random() < 0.8 else whole[:at])
        try:
            (keyframe,) = MapFile(saved).events()
            assert keyframe.image == b"picture" * 50 and keyframe.stamp_ns == 5
        except WamError as error:
            assert "room.wam" in str(error)
            refused += 1
    assert refused > 200


def test_a_newer_map_is_refused_by_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "new.wam", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": "wam_ros map", "version": MAP_VERSION + 1}))
    with pytest.raises(WamError, match=f"new.wam: the map has version {MAP_VERSION + 1}"):
        MapFile(tmp_path / "new.wam")
