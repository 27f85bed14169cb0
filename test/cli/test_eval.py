import json

import cv2
import numpy as np
import pytest
import room_recordings as room

from wam_ros.cli.main import main


@pytest.fixture
def pair_list(tmp_path):
    lines = ["set\timage0\timage1\tK0\tK1\tT_1_0"]
    for name, first, second in (("near", 0, 3), ("far", 40, 43)):
        for index in (first, second):
            room.save_image(tmp_path / f"my images/{index}.png", room.view(index).image)
        camera, motion = (
            room.numbers(room.INTRINSICS, ","),
            np.linalg.solve(room.truth(second), room.truth(first)),
        )
        cells = [
            name,
            f"my images/{first}.png",
            f"my images/{second}.png",
            camera,
            camera,
            room.numbers(motion[:3], ","),
        ]
        lines.append("\t".join(cells))
    (tmp_path / "pairs.tsv").write_text("\n".join(lines) + "\n")
    return tmp_path / "pairs.tsv"


def figures(capsys, *words):
    assert main(["eval", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_pairs_clean_degraded_and_unrelated(pair_list, capsys):
    found = figures(
        capsys, "pairs", pair_list, "--matcher", "sift", "--degrade", "dark:0", "--unrelated", "near", "far"
    )
    clean, black = found["results"]
    assert list(clean["sets"]) == ["near", "far"] and max(clean["pair_errors"]) < 5
    assert (black["condition"], black["auc"]["10"]) == ("dark:0", 0)
    assert found["unrelated_matches"]["sift"] < clean["sets"]["near"]["median_matches"] / 2


@pytest.mark.parametrize("separator", ["\t", ";", ","])
def test_a_list_from_a_spreadsheet_gives_the_same(pair_list, capsys, separator):
    expected = figures(capsys, "pairs", pair_list, "--matcher", "orb", "--seeds", 1)
    rows = [
        separator.join(f'"{cell}"' for cell in line.split("\t"))
        for line in pair_list.read_text().splitlines()
    ]
    text = "\r\n".join(["\ufeffOur pairs", "# from the lab", *rows, separator * 5, ""])
    pair_list.write_bytes(text.replace("images/", "images\\").encode())
    assert figures(capsys, "pairs", pair_list, "--matcher", "orb", "--seeds", 1) == expected


def test_homographies(tmp_path, capsys):
    warp = np.array([[1.0, 0.1, -5], [-0.1, 1.0, 9], [1e-4, 0, 1]])
    room.save_image(tmp_path / "a.png", room.view(0).image)
    room.save_image(tmp_path / "b.png", cv2.warpPerspective(room.view(0).image, warp, room.SIZE))
    (tmp_path / "h.tsv").write_text(f"image0\timage1\tH\na.png\tb.png\t{room.numbers(warp, ',')}\n")
    assert figures(capsys, "pairs", tmp_path / "h.tsv", "--matcher", "sift")["results"][0]["auc"]["3"] > 85


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("K1", "Kb", "pairs.tsv:1: no column K1"),
        ("40.png", "41.png", "pairs.tsv:3: image0: no file"),
        ("250,", "", "pairs.tsv:2: K0: expected 4"),
    ],
)
def test_a_bad_list_gets_one_line(pair_list, capsys, old, new, cause):
    pair_list.write_text(pair_list.read_text().replace(old, new))
    assert main(["eval", "pairs", str(pair_list), "--matcher", "orb"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_trajectory_under_the_alignment_of_another(tmp_path, capsys):
    folder, frame = room.write_tum_folder(tmp_path / "tum", range(4)), room.pose((20, 30, 40), (1, 2, 3))
    for name, offset in (("mapping", np.eye(4)), ("later", room.pose(translation=(0.2, 0, 0)))):
        lines = (room.tum_line(room.stamp(n), offset @ frame @ room.truth(n)) for n in range(4))
        (tmp_path / name).write_text("".join(lines))
    assert figures(capsys, "trajectory", tmp_path / "later", folder)["ate_rmse_m"] < 1e-5
    found = figures(
        capsys, "trajectory", tmp_path / "later", folder, "--align-as", tmp_path / "mapping", "--within", 0.15
    )
    assert (found["ate_rmse_m"], found["poses_within"]) == (pytest.approx(0.2, abs=1e-5), 0)
