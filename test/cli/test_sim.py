"""Recordings that `wam sim` writes, read back and run."""

import json

import numpy as np
import pytest
import room_recordings as room

from wam_ros.cli.main import main
from wam_ros.core.motion import ImuSample, WheelSample
from wam_ros.io.source import SourceOptions
from wam_ros.io.sources import open_source
from wam_ros.scenes.paths import look_along
from wam_ros.scenes.simulation import IMU, surround

EVERYTHING = SourceOptions(imu=True, wheels=True, masks=True)


def sim(out, *options):
    assert main(["sim", "--out", str(out), "--size", "160x120", "--fps", "5", *map(str, options)]) == 0
    return open_source(out, options=EVERYTHING)


@pytest.mark.parametrize("mode", ["mono", "rgbd", "stereo"])
def test_a_bag_gives_back_every_sensor(tmp_path, mode):
    source = sim(
        tmp_path / "a", "--mode", mode, "--seconds", 0.4, "--cameras", 2, "--imu", "--wheels", "--masks"
    )
    assert source.mode == mode and source.sensors[1:] == ["an IMU", "wheels", "masks"]
    kinds = [type(item).__name__ for item in source.read()]
    assert {kind: kinds.count(kind) for kind in kinds} == {"ImuSample": 51, "WheelSample": 13, "Frame": 2}
    (rear,) = next(source.frames()).others
    assert rear.mask.all() and (rear.right is not None, rear.depth_m is not None) == (
        mode == "stereo",
        mode == "rgbd",
    )
    np.testing.assert_allclose(rear.first_from_camera, surround(2)[rear.frame_id], atol=1e-9)
    np.testing.assert_allclose(source.imu.imu_from_camera, IMU.imu_from_camera, atol=1e-9)


def test_it_follows_a_file_and_then_that_data_set_with_its_imu(tmp_path):
    (tmp_path / "path.tum").write_text("".join(room.tum_line(room.stamp(n), room.truth(n)) for n in range(6)))
    options = "--mode", "mono", "--format", "euroc", "--imu"
    first = sim(tmp_path / "a", *options, "--follow", tmp_path / "path.tum", "--cameras", 2)
    assert first.sensors == ["2 cameras", "an IMU"]
    assert [frame.stamp_ns for frame in first.frames()] == list(map(room.stamp, range(5)))
    np.testing.assert_allclose(first.ground_truth.poses, list(map(room.truth, range(5))), atol=1e-6)
    second = sim(tmp_path / "b", *options, "--follow", tmp_path / "a", "--seed", 1)
    forces = [[s.acceleration for s in each.read() if isinstance(s, ImuSample)] for each in (first, second)]
    np.testing.assert_array_equal(forces[1], forces[0][:131])


def test_wheels_follow_a_tilted_camera_through_the_warehouse_but_not_into_the_air(tmp_path, capsys):
    def write_path(climb_mps):
        poses = (
            look_along(np.array([0.1 * n, 0, 0.6 + 0.1 * n * climb_mps]), np.array([1, 0, -0.4]))
            for n in range(12)
        )
        (tmp_path / "path.tum").write_text("".join(map(room.tum_line, range(10**9, 10**10, 10**8), poses)))
        return "--warehouse", "--wheels", "--follow", str(tmp_path / "path.tum")

    source = sim(tmp_path / "a", *write_path(0.0))
    wheels = {item.stamp_ns: item.odom_from_base for item in source.read() if isinstance(item, WheelSample)}
    np.testing.assert_allclose(wheels[2 * 10**9][:3, 3], (1.01, 0, 0), atol=0.02)
    depth_m = np.nan_to_num(next(source.frames()).depth_m)
    assert 5.5 < depth_m.max() <= 6 and (depth_m == 0).any()
    assert main(["sim", "--out", str(tmp_path / "b"), *write_path(0.5)]) == 1
    assert "lead off the floor" in capsys.readouterr().err


def test_wam_run_uses_the_sensors_unless_told_not_to(tmp_path, capsys, caplog):
    source = sim(tmp_path / "a", "--seconds", 1.2, "--imu", "--wheels", "--size", "320x240")
    wheels = sum(isinstance(item, WheelSample) for item in source.read())

    def run(*options):
        capsys.readouterr()
        words = [
            "run",
            tmp_path / "a",
            "--out",
            tmp_path / "o",
            "--matcher",
            "sift",
            "--no-backend",
            "--json",
        ]
        assert main([*map(str, words), *map(str, options)]) == 0
        return json.loads(capsys.readouterr().out)

    report = run()
    assert "using an IMU, wheels" in caplog.text and not report["warnings"]
    assert report["sensors"] == {"cameras": 1, "imu_samples": 211, "wheel_samples": wheels, "masks": False}
    assert report["errors"]["ate_rmse_m"] < 0.02 and report["up_error_deg"] < 1.0
    assert run("--no-imu", "--frames", ":2")["sensors"]["imu_samples"] == 0
    again = run("--config", tmp_path / "o/config.yaml", "--frames", ":2")["sensors"]
    assert again["wheel_samples"] and not again["imu_samples"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "--out needs --seconds"),
        (["--seconds", "1", "--format", "euroc"], "--mode mono or stereo"),
        (["--seconds", "0.01"], "less than one frame"),
        (["--follow", "nowhere.tum"], "nowhere.tum"),
        (["--seconds", "1", "--alike", "0"], "--alike needs --warehouse"),
        (["--warehouse", "--alike", "70"], "from 0 to 1"),
        (["--warehouse", "--lap", "5"], "40 to 400 m"),
        (["--warehouse", "--depth-noise", "nan"], "--depth-noise is in metres"),
    ],
)
def test_bad_options_write_nothing(tmp_path, capsys, options, cause):
    assert main(["sim", "--out", str(tmp_path / "a"), *options]) == 1
    assert cause in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_a_recording_whose_depth_unit_the_imu_refutes_is_right_from_its_first_frame(tmp_path, capsys):
    sim(tmp_path / "a", "--seconds", 14, "--imu", "--size", "320x240")
    capsys.readouterr()
    command = ["run", tmp_path / "a", "--out", tmp_path / "o", "--set", "input.depth_unit_m=1.4", "--json"]
    assert main(list(map(str, command))) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["segments"] == 1 and report["scale_ratio"] == pytest.approx(1, abs=0.05)
    assert report["calibration"]["depth_gain"] == pytest.approx(1.4, rel=0.05)
    assert "input.depth_unit_m" in str(report["warnings"])
