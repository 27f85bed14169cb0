import json
import sys

import numpy as np
import pytest
from room_recordings import write_tum_folder

from wam_ros.cli import bench, bench_system
from wam_ros.cli.main import main
from wam_ros.core.config import Config
from wam_ros.evaluation.own_costs import at_two_sizes
from wam_ros.evaluation.systems import run_ours
from wam_ros.io.sources import open_source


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


# It stands still, so its error is the spread of the true path. It notes what it was given.
STAND_IN = """
import json, os, types
import cv2, numpy as np
Sensor = types.SimpleNamespace(RGBD="rgbd")
class Slam:
    def __init__(self, vocabulary, settings, sensor):
        self.stamps, storage = [], cv2.FileStorage(str(settings), cv2.FILE_STORAGE_READ)
        self.seen = {"fx": storage.getNode("Camera1.fx").real(), "vocabulary": vocabulary}
    def track_rgbd(self, image, depth, stamp, imu):
        self.stamps.append(stamp)
        self.seen |= {"shape": image.shape, "depth": float(np.median(depth))}
        return types.SimpleNamespace(ok=True, pose_wc=np.eye(4))
    def shutdown(self):
        json.dump(self.seen, open(os.environ["SEEN"], "w"))
    def save_trajectory_euroc(self, path):
        np.savetxt(path, [[1e9 * stamp, 0, 0, 0, 0, 0, 0, 1] for stamp in self.stamps[:4]])
"""
CONVERTER = """
import glob, json
def convert(euroc, out, fps, crf, stereo):
    names = "cam0/data/*", "cam1/data/*", "imu0/data.csv"
    counts = [len(glob.glob(f"{euroc}/mav0/{name}")) for name in names]
    assert stereo and counts == [10, 10, 1]
    json.dump([index / fps for index in range(counts[0])], open(out, "w"))
"""
SPECTACULAR = """
import json, numpy as np
from types import SimpleNamespace as Own
TrackingStatus = Own(TRACKING=1)
class Replay:
    def __init__(self, path):
        self.times, self.close = json.load(open(path)), list
    def setOutputCallback(self, hear):
        self.hear = hear
    def runReplay(self):
        camera = Own(getCameraToWorldMatrix=lambda: np.eye(4))
        for time in self.times:
            self.hear(Own(status=1, pose=Own(time=time), getCameraPose=lambda _: camera))
"""


def interpreter(folder):
    """A Python that imports from that folder."""
    (folder / "python").write_text(f'#!/bin/sh\nshift\nPYTHONPATH="{folder}" exec "{sys.executable}" "$@"\n')
    (folder / "python").chmod(0o755)
    return folder / "python"


def test_the_whole_system_is_set_beside_a_peer_in_another_process(tmp_path, capsys, monkeypatch):
    folder = write_tum_folder(tmp_path / "room", range(8))
    command = [
        "bench",
        "--recording",
        str(folder),
        "--orbslam3",
        str(interpreter(tmp_path)),
        "--vocabulary",
        "words",
    ]
    (tmp_path / "pyorbslam3.py").write_text("raise ImportError('no libGL')")
    assert main(command) == 1 and "no libGL" in capsys.readouterr().err
    (tmp_path / "pyorbslam3.py").write_text(STAND_IN)
    monkeypatch.setenv("SEEN", str(tmp_path / "seen.json"))
    assert main([*command, "--json"]) == 0
    figures, seen = json.loads(capsys.readouterr().out), json.loads((tmp_path / "seen.json").read_text())
    source = open_source(folder)
    last, positions = list(source.frames())[-1], source.ground_truth.positions
    assert seen["fx"] == pytest.approx(last.calibration.fx) and seen["shape"] == list(last.image.shape[:2])
    assert seen["depth"] == pytest.approx(np.median(np.nan_to_num(last.depth_m)))
    ours, theirs = figures["wam"], figures["ORB-SLAM3"]
    assert theirs["tracked_ate_m"] == pytest.approx(np.sqrt(positions.var(0).sum()), rel=0.01)
    assert ours["ate_m"] < 0.01 < theirs["ate_m"] and (ours["in_map"], theirs["in_map"]) == (1, 0.5)
    assert "| ORB-SLAM3" in bench_system._text(figures)


def test_the_manuals_clips_are_found_by_their_names(tmp_path, capsys):
    assert main(["bench", "--clips", str(tmp_path)]) == 1 and "kitti_drive" in capsys.readouterr().err
    write_tum_folder(tmp_path / "tum_fr1_xyz", range(4))
    assert main(["bench", "--clips", str(tmp_path), "--json"]) == 0
    ((name, figures),) = json.loads(capsys.readouterr().out).items()
    assert (
        name == "tum_fr1_xyz, rgbd" and figures["wam"]["in_map"] == 1 and figures["wam"]["first_pose_s"] > 0
    )


def test_a_case_that_fails_does_not_lose_those_before_it(tmp_path, capsys):
    write_tum_folder(tmp_path / "tum_fr1_xyz", range(4))
    (tmp_path / "euroc_MH_01").mkdir()
    assert main(["bench", "--clips", str(tmp_path), "--json"]) == 1
    printed = capsys.readouterr()
    assert list(json.loads(printed.out)) == ["tum_fr1_xyz, rgbd"] and "euroc_MH_01" in printed.err


def test_a_survey_gives_the_cost_of_exploring_and_the_memory_of_localising(capsys):
    assert main(["bench", "--explore", "20", "--localise", "0.1", "--set", "matcher.name=orb", "--json"]) == 0
    cases = json.loads(capsys.readouterr().out)
    explored, localised = cases["exploring"]["20 keyframes"], cases["localising"]["0.1 h"]
    # The camera is 2 m above the ground, so a pixel is a centimetre.
    assert all(own["in_map"] == 1 and own["worst_m"] < 0.05 for own in (explored, localised))
    assert len(cases["localising"]) == 8 and localised["held"] > explored["held"] == 20
    assert "MiB of memory" in bench_system._text(cases["localising"])


def test_a_recording_at_half_the_size_gives_the_same_path(tmp_path):
    whole, half = at_two_sizes(open_source(write_tum_folder(tmp_path / "room", range(8))))
    assert next(half.frames()).image.shape == tuple(side // 2 for side in next(whole.frames()).image.shape)
    assert run_ours(half, Config()).figures(half)["ate_m"] < 0.01


def test_spectacular_ai_gets_the_recording_and_its_poses_are_scored(tmp_path, capsys):
    package, folder = tmp_path / "spectacularAI", tmp_path / "flight"
    (package / "cli/convert").mkdir(parents=True)
    (package / "cli/convert/tum.py").write_text(CONVERTER)
    (package / "__init__.py").write_text(SPECTACULAR)
    options = "--mode", "stereo", "--imu", "--format", "euroc", "--size", "160x120"
    assert main(["sim", "--out", str(folder), *options, "--fps", "10", "--seconds", "1"]) == 0
    capsys.readouterr()
    command = ["bench", "--recording", str(folder), "--spectacular", str(interpreter(tmp_path)), "--json"]
    assert main([*command, "--no-imu"]) == 1 and "needs an IMU" in capsys.readouterr().err
    assert main(command) == 0
    theirs, truth = json.loads(capsys.readouterr().out)["Spectacular AI"], open_source(folder).ground_truth
    standing = np.sqrt(
        np.var([truth.at(own.stamp_ns)[:3, 3] for own in open_source(folder).frames()], 0).sum()
    )
    assert theirs["in_map"] == 1 and theirs["ate_m"] == pytest.approx(standing, rel=0.01)
