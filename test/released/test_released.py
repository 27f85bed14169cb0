"""What a release wrote still opens, and what it offered is still there. Each folder here is one release."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from shared_data import RELEASED, needs_released

from wam_ros.backend.backend import Backend
from wam_ros.cli.main import main
from wam_ros.core.config import Config
from wam_ros.core.settings import flatten
from wam_ros.formats.map_file import MapFile
from wam_ros.formats.records import encode_event

FIRST = Path(__file__).with_name("1aaabdc")
OFFICE = RELEASED / "1aaabdc/office.wam"
FLAGS = json.loads((FIRST / "flags.json").read_text())


def test_the_configuration_opens_with_every_value():
    written = flatten(yaml.safe_load((FIRST / "config.yaml").read_text()))
    del written["version"]
    assert Config.load(FIRST / "config.yaml").values().items() >= written.items()


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_remains(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    assert set(re.findall(r"--[a-z-]+", capsys.readouterr().out)) >= set(FLAGS[command])


def test_no_message_or_service_changed():
    released = sorted(FIRST.glob("*/*.[ms][sr][gv]"))
    assert len(released) == 6
    for file in released:
        assert (Path(__file__).parents[2] / file.relative_to(FIRST)).read_bytes() == file.read_bytes()


@pytest.mark.parametrize(
    "path", [FIRST.parents[1] / "formats/version_1.wam", pytest.param(OFFICE, marks=needs_released)]
)
def test_every_record_of_a_map_is_written_back_byte_for_byte(path):
    with zipfile.ZipFile(path) as archive:
        stored = [archive.read(name) for name in archive.namelist() if name.startswith("events/")]
    assert [encode_event(event) for event in MapFile(path).events()] == stored


@needs_released
def test_a_map_exports_the_keyframes_that_its_release_did(tmp_path):
    assert main(["export", str(OFFICE), str(tmp_path / "keyframes.tum")]) == 0
    ours, theirs = (np.loadtxt(folder / "keyframes.tum") for folder in (tmp_path, OFFICE.parent))
    np.testing.assert_allclose(ours, theirs, atol=1e-6, rtol=0)


@needs_released
def test_a_map_loses_nothing_by_being_loaded_and_saved(tmp_path):
    with Backend(Config().with_values({"map.load": str(OFFICE)})) as backend:
        backend.save(tmp_path / "again.wam")
    before, after = MapFile(OFFICE), MapFile(tmp_path / "again.wam")
    assert sorted(map(encode_event, after.events())) == sorted(map(encode_event, before.events()))
    np.testing.assert_equal(after.poses, before.poses)
