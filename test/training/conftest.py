import pytest
from room_recordings import write_megadepth_scene, write_tum_folder


@pytest.fixture(scope="session")
def megadepth_root(tmp_path_factory):
    """Two training scenes of four 320×240 views, five pairs each, and one scene that the list leaves out."""
    root = tmp_path_factory.mktemp("megadepth")
    scenes = {"0000_0.1_0.3": (0, 2, 4, 6), "0001_0.3_0.5": (20, 22, 24, 26), "0015_0.1_0.3": (1, 3)}
    for name, indices in scenes.items():
        file = root / f"index/scene_info_0.1_0.7/{name}.npz"
        write_megadepth_scene(root / "train", file, indices, archive=name.startswith("0001"))
    (root / "index/trainvaltest_list").mkdir()
    (root / "index/trainvaltest_list/train_list.txt").write_text("0000_0.1_0.3\n0001_0.3_0.5\n")
    return root


@pytest.fixture(scope="session")
def recording_folder(tmp_path_factory):
    """Twenty RGB-D frames of 320×240 with poses, in the TUM layout."""
    return write_tum_folder(tmp_path_factory.mktemp("recording"), range(20))
