"""The rule for every file that we write."""

import os

import pytest

from wam_ros.core.errors import WamError
from wam_ros.core.ledger import LEDGER
from wam_ros.core.outputs import Failures, check_inputs, write_text, writing, writing_together


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if file.name != LEDGER}


def test_only_our_own_unchanged_file_is_replaced_without_a_backup(tmp_path):
    (path := tmp_path / "a.txt").write_text("theirs")
    write_text(path, "one")
    write_text(path, "two")
    before = path.stat()
    path.write_text("TWO")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    write_text(path, "three")
    path.chmod(0o444)
    write_text(path, "four")
    backups = {"a.txt.1.bak": "theirs", "a.txt.2.bak": "TWO", "a.txt.3.bak": "three"}
    assert contents(tmp_path) == {"a.txt": "four", **backups}


@pytest.mark.parametrize("damage", [b"", b"[1]", b'{"a.txt": 3}', b"\xff\xfe{", b'{"a.txt": ['])
def test_a_damaged_ledger_costs_one_backup(tmp_path, damage):
    write_text(tmp_path / "a.txt", "one")
    (tmp_path / LEDGER).write_bytes(damage)
    write_text(tmp_path / "a.txt", "two")
    write_text(tmp_path / "a.txt", "three")
    assert contents(tmp_path) == {"a.txt": "three", "a.txt.1.bak": "one"}


def test_files_that_belong_together_are_kept_together(tmp_path):
    for text in ("one", "two"):
        with writing_together([tmp_path / "a.yaml", tmp_path / "a.pgm"]) as partials:
            for partial in partials:
                partial.write_text(text)
        (tmp_path / "a.pgm").write_text(f"{text}, edited")
    kept = contents(tmp_path)
    assert (kept["a.yaml.1.bak"], kept["a.pgm.1.bak"]) == ("one", "one, edited")


def test_a_failure_leaves_the_old_file_names_it_and_costs_no_other(tmp_path):
    write_text(tmp_path / "a.txt", "old")
    with pytest.raises(WamError) as raised, Failures() as failures:
        with failures.kept(), writing(tmp_path / "a.txt") as partial:
            partial.write_text("half")
            raise OSError(28, "No space left on device", str(partial))
        with failures.kept():
            write_text(tmp_path / "b.txt", "new")
    assert str(raised.value) == f"{tmp_path}/a.txt: cannot write it: No space left on device"
    assert contents(tmp_path) == {"a.txt": "old", "b.txt": "new"}


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_known_by_any_name(tmp_path, link):
    (tmp_path / "input").touch()
    link(tmp_path / "input", tmp_path / "output")
    with pytest.raises(WamError, match="would replace"):
        check_inputs([tmp_path / "output"], [None, "small", tmp_path / "input"])
