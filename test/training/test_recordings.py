import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from bag_builder import MESSAGES
from room_recordings import stamp, truth, tum_line, write_kitti_folder, write_tum_folder
from warp_check import photometric_error

from wam_ros.core.errors import WamError
from wam_ros.io.source import SourceOptions
from wam_ros.io.sources import open_source
from wam_ros.training import recordings
from wam_ros.training.recordings import source_pairs


def recording_pairs(path, size, poses=None):
    return source_pairs(open_source(path, options=SourceOptions(ground_truth=poses and str(poses))), size)


def assert_consistent(pairs):
    for first, second in (pairs[0], pairs[len(pairs) - 1]):
        error, overlap = photometric_error(first, second)
        shifted = replace(second, intrinsics=np.add(second.intrinsics, (0, 0, 1.5, 1.5)))
        assert overlap > 0.2 and error < 0.6 * photometric_error(first, shifted)[0]


def places(pairs):
    return {tuple(view.world_from_camera[:3, 3]) for pair in pairs for view in pair}


def test_held_out_pairs_share_no_frame_with_the_others(recording_folder):
    training, held_out = recording_pairs(recording_folder, 256)
    assert (len(places(training)), len(places(held_out))) == (16, 4)
    assert not places(training) & places(held_out)
    assert training[0][0].image.shape == (192, 256, 3)
    assert_consistent(training)
    assert_consistent(held_out)


def test_a_distorted_lens_becomes_a_pinhole(tmp_path):
    assert_consistent(recording_pairs(write_tum_folder(tmp_path, range(10), (-0.25, 0.06, 0, 0, 0)), 320)[0])


def test_stereo_gives_depth(tmp_path):
    assert_consistent(recording_pairs(write_kitti_folder(tmp_path, 10), 320)[0])


def test_a_bag_with_a_topic_of_poses(tmp_path):
    poses = [("/mocap", MESSAGES.pose(stamp(index), truth(index))) for index in range(10)]
    bag = MESSAGES.write(tmp_path / "bag", MESSAGES.rgbd(10) + poses)
    assert_consistent(recording_pairs(bag, 320, poses=Path("/mocap"))[0])


def test_a_long_recording_is_thinned_evenly(recording_folder, monkeypatch):
    monkeypatch.setattr(recordings, "_MOST_VIEWS", 12)
    monkeypatch.setattr(recordings, "_STEP_DEG", 5.9)
    monkeypatch.setattr(recordings, "_STEP_M", 0.09)
    training, held_out = recording_pairs(recording_folder, 64)
    assert 8 <= len(places(training) | places(held_out)) <= 12


def test_what_is_missing_is_named(recording_folder, tmp_path):
    folder = shutil.copytree(recording_folder, tmp_path / "copy")
    (folder / "groundtruth.txt").unlink()
    with pytest.raises(WamError, match="no poses"):
        recording_pairs(folder, 64)
    (tmp_path / "still.txt").write_text("".join(tum_line(stamp(index), truth(0)) for index in range(20)))
    with pytest.raises(WamError, match=r"1 distinct views.*record more motion"):
        recording_pairs(folder, 64, poses=tmp_path / "still.txt")
    with pytest.raises(WamError, match="needs depth or a right camera"):
        recording_pairs(folder / "rgb", 64)
