import importlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import room_recordings as room
from browser import browser, needs_browser
from evo.tools import file_interface
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader

from wam_ros import Calibration
from wam_ros.backend.backend import Backend
from wam_ros.cli.main import main
from wam_ros.core.config import Config
from wam_ros.core.share import share_directory
from wam_ros.formats.map_file import MapFile
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.self_calibration import LensEstimate
from wam_ros.io.calibration.files import read_calibration
from wam_ros.io.images.files import read_image
from wam_ros.io.trajectories import read_trajectory

pytest.importorskip("gtsam")

LAP = range(0, 66, 2)
NAME = "<img src=x onerror=alert(1)> $1 & ü"


def run(source, out, *words):
    return main(["run", str(source), "--out", str(out), "--matcher", "sift", *map(str, words)])


def report(out):
    return json.loads((out / "report.json").read_text())


@pytest.fixture(scope="module")
def lap(tmp_path_factory):
    return room.write_tum_folder(tmp_path_factory.mktemp("lap") / NAME, LAP)


@pytest.fixture(scope="module")
def out(lap):
    """One run round the room, with every kind of output."""
    folder = lap.parent / "out"
    assert (
        run(lap, folder, "--mcap", "--export", "kitti", "g2o", "ply", "--save-map", folder / "room.map") == 0
    )
    return folder


def test_the_report_keeps_every_released_key(out):
    def keys(value):
        if isinstance(value, list):
            return keys(value[0]) if value else set()
        entries = value.items() if isinstance(value, dict) else ()
        return {(key, *rest) for key, inner in entries for rest in [(), *keys(inner)]}

    released = json.loads((Path(__file__).parents[1] / "released/1aaabdc/report.json").read_text())
    del released["matcher"]  # its keys depend on the matcher
    assert keys(released) <= keys(report(out))


def test_the_lap_is_measured_and_its_loop_closed(out, lap):
    figures = report(out)
    assert figures["frames"]["in_map"] == len(LAP) and figures["errors"]["ate_rmse_m"] < 0.02
    assert any(loop["accepted"] and loop["frames"][1] - loop["frames"][0] > 25 for loop in figures["loops"])
    assert max(loop["error_m"] for loop in figures["loops"] if loop["accepted"]) < 0.05
    ours, truth = map(
        file_interface.read_tum_trajectory_file, (out / "trajectory.tum", lap / "groundtruth.txt")
    )
    ours.align(truth)
    squares = np.sum((ours.positions_xyz - truth.positions_xyz) ** 2, axis=1)
    assert np.sqrt(squares.mean()) == pytest.approx(figures["errors"]["ate_rmse_m"], abs=1e-7)
    kitti = read_trajectory(out / "trajectory.kitti").poses
    np.testing.assert_allclose(kitti[10], np.linalg.solve(room.truth(0), room.truth(LAP[10])), atol=0.05)
    assert read_image(out / "trajectory.png").std() > 5


def test_the_page_is_self_contained_and_keeps_names_as_text(out):
    class Page(HTMLParser):
        links, text = (), ""

        def handle_starttag(self, tag, attributes):
            assert not any(name.startswith("on") for name, _ in attributes)
            self.links += tuple(value for name, value in attributes if name in ("src", "href"))

        def handle_data(self, data):
            self.text += data

    page = Page()
    page.feed((out / "report.html").read_text("utf-8"))
    assert all(link.startswith("data:") for link in page.links)
    assert sum("image/svg" in link for link in page.links) == 3 and any(
        "image/jpeg" in link for link in page.links
    )
    assert " of 0 matches" not in page.text and " matches agree" in page.text
    assert NAME in page.text and f"{report(out)['errors']['ate_rmse_m']:.3f} m" in page.text


@needs_browser
def test_the_map_in_the_page_can_be_turned_and_nothing_else_is_loaded(out, tmp_path):
    with browser(tmp_path) as page:
        page.open(out / "report.html")
        start = page.canvas()
        assert (start == (255, 150, 70)).all(axis=2).sum() > 100  # the path's blue
        assert len(np.unique(start.reshape(-1, 3), axis=0)) > 500  # the landmarks' colours
        x, y = page.value(
            "(box => [box.x + 300, box.y + 100])(document.querySelector('canvas').getBoundingClientRect())"
        )
        page.mouse("mousePressed", x, y, clickCount=1)
        page.mouse("mouseMoved", x + 120, y + 40, buttons=1)
        page.mouse("mouseReleased", x + 120, y + 40, clickCount=1)
        turned = page.canvas()
        page.call("Input.dispatchKeyEvent", type="keyDown", key="+")
        assert (turned != start).mean() > 0.005 and (page.canvas() != turned).mean() > 0.005
        for kind in ("mousePressed", "mouseReleased"):
            page.mouse(kind, x, y, clickCount=2)
        assert (page.canvas() == start).all()
        asked = {own["request"]["url"].partition(":")[0] for own in page.seen("Network.requestWillBeSent")}
        assert asked <= {"file", "data"}
        for trouble in ("Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening"):
            assert not page.seen(trouble)


def test_the_bag_holds_what_the_nodes_publish(out):
    messages = {}
    with AnyReader([out / "published"]) as reader:  # knows our types only from the bag itself
        for connection, _, data in reader.messages():
            messages.setdefault(connection.topic, []).append(reader.deserialize(data, connection.msgtype))
    frontend = ("keyframes", "correspondences", "relative_pose", "odometry", "debug_image")
    topics = [f"/wam_frontend/{n}" for n in frontend] + [
        f"/wam_backend/{n}" for n in ("path", "graph", "cloud")
    ]
    assert set(messages) == {*topics, "/wam_frontend/frame_pose", "/tf", "/diagnostics"}
    shown = re.findall(r'"(/[\w/]+)', (share_directory() / "config/foxglove.json").read_text())
    assert len(shown) > 4 and set(shown) <= set(messages)
    positions = [message.pose.pose.position for message in messages["/wam_frontend/odometry"]]
    np.testing.assert_allclose(
        [(p.x, p.y, p.z) for p in positions], read_trajectory(out / "odometry.tum").positions, atol=1e-8
    )
    assert (
        len(messages["/wam_frontend/keyframes"])
        == len(messages["/wam_backend/path"][-1].poses)
        == report(out)["keyframes"]
    )
    assert {(t.header.frame_id, t.child_frame_id) for m in messages["/tf"] for t in m.transforms} == {
        ("map", "odom"),
        ("odom", "camera"),
    }


def test_ros_itself_reads_every_message_of_the_bag(out):
    deserialize = pytest.importorskip("rclpy.serialization").deserialize_message
    pytest.importorskip("wam_ros.msg")
    last = {}
    with (out / "published/published.mcap").open("rb") as file:
        for schema, channel, record in make_reader(file).iter_messages():
            package, _, name = schema.name.split("/")
            kind = getattr(importlib.import_module(f"{package}.msg"), name)
            last[channel.topic] = deserialize(record.data, kind)
    assert last["/wam_frontend/keyframes"].camera_info.k[0] == room.INTRINSICS[0]
    assert (
        len(last["/wam_frontend/correspondences"].confidence) == last["/wam_frontend/relative_pose"].matches
    )
    assert [marker.ns for marker in last["/wam_backend/graph"].markers if marker.points][:2] == [
        "sequential",
        "loops",
    ]
    assert last["/diagnostics"].status[0].message == "tracking"


def test_a_saved_map_exports_and_localises(out, lap, tmp_path):
    saved = (out / "room.map").read_bytes()
    assert (
        main(["export", str(out / "room.map"), *(str(tmp_path / f"a.{s}") for s in ("tum", "g2o", "ply"))])
        == 0
    )
    keyframes, final = read_trajectory(tmp_path / "a.tum"), read_trajectory(out / "trajectory.tum")
    assert len(keyframes) == (tmp_path / "a.g2o").read_text().count("VERTEX") == report(out)["keyframes"]
    np.testing.assert_allclose(keyframes.poses, [final.at(stamp) for stamp in keyframes.stamps_ns], atol=1e-6)
    assert (tmp_path / "a.ply").read_bytes().startswith(b"ply\n")

    assert run(lap, tmp_path, "--frames", "10:14", "--load-map", out / "room.map", "--localise-only") == 0
    np.testing.assert_allclose(
        read_trajectory(tmp_path / "trajectory.tum").poses, final.poses[10:14], atol=0.04
    )
    assert (out / "room.map").read_bytes() == saved
    assert "room.map" not in (out / "config.yaml").read_text()


def test_localising_in_a_map_of_another_place_fails(lap, tmp_path, capsys):
    assert run(lap, tmp_path, "--frames", ":3", "--save-map", tmp_path / "a.map") == 0
    assert run(lap, tmp_path, "--frames", "15:18", "--load-map", tmp_path / "a.map", "--localise-only") == 1
    assert "no frame was localised" in capsys.readouterr().err and report(tmp_path)["frames"]["in_map"] == 0


def test_the_written_configuration_repeats_a_run_exactly(lap, tmp_path):
    words = ["--frames", ":6", "--worker-delay", "2"]
    assert run(lap, tmp_path / "a", "--mode", "mono", "--set", "tracker.points=120", *words) == 0
    assert (
        main(
            [
                "run",
                str(lap),
                "--out",
                str(tmp_path / "b"),
                "--config",
                str(tmp_path / "a/config.yaml"),
                *words,
            ]
        )
        == 0
    )
    assert report(tmp_path / "b")["errors"]["alignment"] == "sim3"
    for name in ("trajectory.tum", "odometry.tum", "config.yaml"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_a_new_run_replaces_the_old_one_and_nothing_else(out, tmp_path, capsys):
    folder = shutil.copytree(out, tmp_path / "out")
    source = room.write_kitti_folder(tmp_path / "kitti", 3)
    assert run(source, folder, "--no-backend", "--json") == 0
    assert json.loads(capsys.readouterr().out) == report(folder)
    names = (
        ".wam_written calibration.yaml config.yaml odometry.tum report.html report.json room.map "
        "trajectory.png trajectory.tum"
    )
    assert sorted(file.name for file in folder.iterdir()) == names.split()

    earlier = (folder / "trajectory.tum").read_bytes()
    (tmp_path / "wrong.yaml").write_text(
        room.write_calibration(tmp_path / "c.yaml").read_text().replace("320", "640")
    )
    assert run(source, folder, "--mode", "mono", "--calibration", tmp_path / "wrong.yaml") == 1
    assert re.search("none of its 3 frames.*640x240", capsys.readouterr().err.splitlines()[-1])
    assert (folder / "trajectory.tum").read_bytes() == earlier


def test_a_users_own_files_outlast_runs_into_their_folder(lap, tmp_path):
    (tmp_path / "config.yaml").write_text("mine: true\n")
    (tmp_path / "config.yaml.1.bak").write_text("older")
    (tmp_path / "graph.g2o").write_text("from before")
    assert run(lap, tmp_path, "--frames", ":3", "--export", "grid") == 0
    (tmp_path / "cloud.ply").write_text("from between")
    assert run(lap, tmp_path, "--frames", ":3") == 0
    kept = [(tmp_path / name).read_text() for name in ("config.yaml.2.bak", "graph.g2o", "cloud.ply")]
    assert (tmp_path / "config.yaml.1.bak").read_text() == "older"
    assert kept == ["mine: true\n", "from before", "from between"] and not list(tmp_path.glob("grid.*"))


def test_maps_that_no_loop_joins_go_to_segments(tmp_path):
    assert run(room.write_tum_folder(tmp_path / "tum", [0, 1, 30, 31, 32, 33]), tmp_path) == 0
    ends = [read_trajectory(tmp_path / name).stamps_ns[-1] for name in ("trajectory.tum", "segments/1.tum")]
    assert ends == [room.stamp(33), room.stamp(1)]


def test_ctrl_c_keeps_the_frames_so_far(lap, tmp_path, monkeypatch):
    def process(self, frame, original=Frontend.process):
        if frame.stamp_ns == room.stamp(LAP[2]):
            os.kill(os.getpid(), signal.SIGINT)
        return original(self, frame)

    monkeypatch.setattr(Frontend, "process", process)
    assert run(lap, tmp_path, "--save-map", tmp_path / "a.map") == 130
    assert len(read_trajectory(tmp_path / "trajectory.tum")) == 3 and (tmp_path / "a.map").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_map_outlasts_the_end_of_its_process(tmp_path, number):
    """The recording is far longer than the test, which ends the run as soon as a map has appeared."""
    source, saved = room.write_tum_folder(tmp_path / "tum", range(8)), tmp_path / "a.map"
    for name in ("rgb.txt", "depth.txt"):
        files = [line.split()[1] for line in (source / name).read_text().splitlines()[1:]]
        (source / name).write_text("".join(f"{n / 5} {files[abs(n % 14 - 7)]}\n" for n in range(20_000)))
    (source / "groundtruth.txt").unlink()
    words = ["run", source, "--out", tmp_path / "out", "--matcher", "sift", "--save-map", saved]
    # Under nohup, the run would inherit an ignored SIGHUP.
    command = ["env", "--default-signal=HUP", sys.executable, "-m", "wam_ros", *words]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not saved.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    kept = len(MapFile(saved).poses)
    assert kept > 0 and (number == signal.SIGKILL or kept == report(tmp_path / "out")["keyframes"])


def test_a_run_destroys_neither_its_recording_nor_its_map(tmp_path, capsys):
    video = room.write_video(tmp_path / "walk.avi", 3)
    before, words = video.read_bytes(), ["--calibration", room.write_calibration(tmp_path / "c.yaml")]
    assert run(video, tmp_path / "out", *words, "--save-map", video) == 1
    assert "not a map" in capsys.readouterr().err and video.read_bytes() == before
    assert run(video, tmp_path / "out", *words, "--save-map", tmp_path / "out/cloud.ply") == 1
    assert "results would replace it" in capsys.readouterr().err


def test_a_first_lens_that_is_far_off_is_refined_and_the_video_exported(tmp_path, monkeypatch):
    first = LensEstimate(Calibration(*room.SIZE, 280, 280, 159.5, 119.5), 0.017, 50)
    monkeypatch.setattr("wam_ros.runner.run.find_lens", lambda *_: first)
    words = "--frames", "2:", "--export", "colmap", "--export-images", 7, "--save-map", tmp_path / "a.wam"
    assert run(room.write_video(tmp_path / "a.avi", 16), tmp_path / "out", *words) == 0
    lens = read_calibration(tmp_path / "out/estimated_calibration.yaml", room.SIZE[::-1])
    with Backend(Config().with_values({"map.load": str(tmp_path / "a.wam")})) as saved:
        tracked_with = saved.keyframe(saved.maps()[0][0]).calibration
    assert [lens.fx, tracked_with.fx] == pytest.approx([251, 251], rel=0.03) and not list(
        tmp_path.glob("*.bak")
    )
    numbers = sorted(int(file.stem) for file in tmp_path.glob("out/colmap/images/*.jpg"))
    assert [number // 2 for number in numbers] == list(range(1, 8))
    assert report(tmp_path / "out")["colmap"]["mean_reprojection_error_px"] < 0.8
    for name in ("report.json", "report.html"):  # they describe the lens that the export has left
        assert f"7 frames: a focal length of {lens.fx:.0f} px" in (tmp_path / "out" / name).read_text()


def test_a_video_without_a_calibration_gets_one_or_gives_matches_alone(tmp_path):
    video, found = room.write_video(tmp_path / "a.avi", 16), tmp_path / "out/estimated_calibration.yaml"
    assert run(video, tmp_path / "out") == 0
    figures = report(tmp_path / "out")
    assert "the lens was estimated" in figures["warnings"][0]["message"] and figures["frames"]["in_map"] == 16
    assert read_calibration(found, room.SIZE[::-1]).fx == pytest.approx(251, rel=0.05)
    assert run(video, tmp_path / "out", "--calibration", found, "--frames", ":3") == 0
    assert found.exists() and report(tmp_path / "out")["estimated_lens"] is None
    assert run(video, tmp_path / "out", "--mcap", "--frames", ":8") == 0
    with AnyReader([tmp_path / "out/published"]) as reader:
        assert (
            "/wam_frontend/correspondences" in reader.topics and "/wam_frontend/odometry" not in reader.topics
        )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--set tracker.pionts=100", "did you mean 'tracker.points'"),
        ("--set tracker.points=many", "tracker.points must be a whole number"),
        ("--calibration gone.yaml", "gone.yaml: No such file"),
        ("--load-map gone.map", "gone.map"),
        ("--localise-only", "needs a map"),
        ("--save-map .", "this is a folder"),
        ("--save-map /proc/a.map", "cannot save the map"),
        ("--load-map a.map --load-map b.map", "takes one map"),
        ("--mode mono --export grid", "RGB-D or stereo"),
        ("--no-backend --export ply", "leave out --no-backend"),
        ("--image-topic /a", "only in a bag"),
    ],
)
def test_bad_options_get_one_line_before_any_work(lap, tmp_path, capsys, words, cause):
    assert run(lap, tmp_path / "out", *words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not (tmp_path / "out").exists()
