import json

import pytest

from wam_ros.cli import bench
from wam_ros.cli.main import main


def test_a_row_has_its_times_stages_and_memory(capsys):
    options = "--matchers paper --sizes 160x120 --seconds 0.01 --threads 1 --device cpu --json"
    assert main(["bench", *options.split()]) == 0
    figures = json.loads(capsys.readouterr().out)
    (row,) = figures["rows"]
    assert 0 < row["step_ms"]["median"] < row["pair_ms"]["median"] and row["matches"] > 0
    assert set(row["stages_ms"]) >= {"backbone", "context", "coarse matching", "fine map", "fine matching"}
    assert "| 160x120 | paper" in bench._text(figures)


def test_a_size_past_the_limit_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["bench", "--sizes", "9000x100"])
    assert "4096" in capsys.readouterr().err
