"""The commands that users run, with WAM and its bundled weights. `wam sim` and `wam play` run inside them."""

import json
import subprocess
import sys

import cv2
import pytest
from room_recordings import write_kitti_folder


def wam(*words):
    return subprocess.run([sys.executable, "-m", "wam_ros", *map(str, words)], capture_output=True, text=True)


def trial(out, *words):
    done = wam("trial", *words, "--out", out, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_demo_closes_its_loop_and_draws_it(tmp_path):
    report = trial(tmp_path, "demo", "--size", "320x240", "--fps", "8", "--seconds", "14")
    assert report["matcher"] == "wam" and report["loops_accepted"] > 0
    assert report["ate_m"] < 0.01 * report["path_m"]
    assert report["second_visit_localised"] > 0.5 * report["second_visit_frames"]
    assert report["second_visit_worst_m"] < 0.1
    assert cv2.imread(report["picture"]).std() > 10


def test_a_stereo_folder_plays_through_the_node(tmp_path):
    folder = write_kitti_folder(tmp_path / "kitti", 12)
    report = trial(tmp_path, "recording", folder, "--mode", "stereo", "--set", "matcher.name=sift")
    assert report["relative_poses"] >= 2 and report["rotation_median_deg"] < 0.5


def test_the_realtime_trial_compares_with_the_offline_run(tmp_path):
    flight = "--size", "320x240", "--fps", "10", "--seconds", "2"
    report = trial(tmp_path, "realtime", *flight, "--grid", "--one-core", "--set", "matcher.name=sift")
    assert report["cores"] == 1 and report["grids"] > 0
    assert report["frames"] == 20 and 0 < report["odometry_median_ms"] <= report["odometry_p95_ms"]
    assert max(report["ate_m"], report["offline_ate_m"]) < 0.03


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["sim", "--speed", "3"], "fly slower"),
        (["sim", "--size", "640"], "640x480"),
        (["play", "/nowhere/walk.bag"], "/nowhere/walk.bag"),
        (["trial", "demo", "--set", "tracker.pionts=9"], "tracker.points"),
    ],
)
def test_bad_options_get_one_line(words, cause):
    done = wam(*words)
    assert done.returncode and cause in done.stderr and len(done.stderr.splitlines()) == 1
