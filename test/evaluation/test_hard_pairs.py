import json

import numpy as np
import pytest
import room_recordings as room
from room_views import room_pair

from wam_ros.cli.main import main
from wam_ros.evaluation.hard_pairs import epipolar_recall
from wam_ros.matching.interface import Matches


def test_recall_counts_the_mean_distance_to_both_lines():
    # A rectified pair whose second image is twice as large: 3 px off a line there is 1.5 px in the first.
    rng = np.random.default_rng(0)
    left = rng.uniform(0, 500, (60, 2))
    right = 2 * (left - rng.uniform(5, 50, (60, 1)) * (1, 0))
    true = np.stack([left[:4], right[:4] + np.outer((0, 13, 14, -40), (0, 1))], 1)
    assert epipolar_recall(Matches(left, right, np.ones(60)), true) == 0.5
    assert epipolar_recall(Matches(left[:6], right[:6], np.ones(6)), true) == 0


@pytest.fixture
def folder(tmp_path):
    image0, image1, partners = room_pair()
    points = np.random.default_rng(0).uniform(100, 380, (20, 2))
    for name, second in (("day/room", image1), ("night/room", np.zeros_like(image1))):
        room.save_image(tmp_path / name / "01.png", image0)
        room.save_image(tmp_path / name / "02.jpg", second)
        np.savetxt(tmp_path / name / "corrs.txt", np.hstack([points, partners(points)]))
    return tmp_path


def test_a_set_scores_the_mean_of_its_pairs(folder, capsys):
    assert main(["eval", "wxbs", str(folder), "--matcher", "sift", "--seeds", "1", "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert {pair["name"]: pair["recall"] for pair in result["pairs"]} == {"day/room": 1, "night/room": 0}
    assert result["recall"] == 0.5


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [("corrs.txt", "1 2 3\n", "corrs.txt:1: expected 4"), ("02.png", "", "one image named 02")],
)
def test_a_bad_folder_gets_one_line(folder, capsys, file, text, cause):
    (folder / "day/room" / file).write_text(text)
    assert main(["eval", "wxbs", str(folder), "--matcher", "orb"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
