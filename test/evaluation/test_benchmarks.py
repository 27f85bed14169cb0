"""Each benchmark, on a few generated pairs stored in its standard layout."""

import json

import cv2
import numpy as np
import pytest
import room_recordings as room

from wam_ros.cli.main import main


def megadepth(root):
    room.write_megadepth_scene(root, root / "scene_info_val_1500/0015_0.1_0.3.npz", (0, 2, 4))
    return 3


def scannet(root):
    """Its images are larger than the 640×480 that its intrinsics describe."""
    for index in (0, 3, 4):
        room.save_image(
            root / f"scene0707_00/color/{15 * index}.jpg", cv2.resize(room.view(index).image, (1296, 968))
        )
    motions = [np.linalg.solve(room.truth(second), room.truth(0))[:3].ravel() for second in (3, 4)]
    np.savez(root / "test.npz", name=np.uint16([[707, 0, 0, 45], [707, 0, 0, 60]]), rel_pose=motions)
    np.savez(root / "intrinsics.npz", scene0707_00=np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]) @ room.K)
    return 2


def hpatches(root):
    room.save_image(root / "v_room/1.ppm", room.view(0).image)
    for number in range(2, 7):
        warp = np.array([[1.1, 0.03 * number, -5], [-0.02 * number, 1.1, 9], [1e-4, 0, 1]])
        room.save_image(
            root / f"v_room/{number}.ppm", cv2.warpPerspective(room.view(0).image, warp, (350, 290))
        )
        np.savetxt(root / f"v_room/H_1_{number}", warp)
    (root / "v_talent").mkdir()  # one of the eight that the protocol leaves out
    return 5


@pytest.mark.parametrize("matcher", ["sift", "wam"])
@pytest.mark.parametrize(
    ("write", "size", "paper"),
    [(megadepth, 400, {"5": 66.1}), (scannet, 320, {"5": 23.2}), (hpatches, 256, {"3": 68.5})],
)
def test_easy_pairs_score_well_beside_the_papers_figure(tmp_path, capsys, write, size, paper, matcher):
    count = write(tmp_path)
    assert (
        main(
            [
                "eval",
                write.__name__,
                str(tmp_path),
                "--matcher",
                matcher,
                "--size",
                str(size),
                "--polish",
                "--json",
            ]
        )
        == 0
    )
    figures = json.loads(capsys.readouterr().out)
    errors = figures["results"][0]["pair_errors"]
    assert figures["paper_auc"] == paper and len(errors) == count
    assert np.median(errors) < (4 if matcher == "sift" else 10)


@pytest.mark.parametrize("name", ["megadepth", "scannet", "hpatches"])
def test_missing_data_says_where_to_get_it(tmp_path, capsys, name):
    assert main(["eval", name, str(tmp_path / "absent")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "absent" in line and "https://github.com/" in line
