"""Prints the table of docs/sensor-fusion.md: accuracy with an IMU, wheels, a rig, and people in view.

Every error is aligned in SE(3), so no scale is corrected.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from clips import find_clip

from wam_ros.cli.main import main as wam
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import Scale
from wam_ros.core.frame import Frame
from wam_ros.evaluation.tables import markdown_table
from wam_ros.geometry.rigid import angle_deg, from_vector, invert
from wam_ros.io.sample_order import interleaved
from wam_ros.io.source import Source, SourceOptions
from wam_ros.io.sources import open_source
from wam_ros.runner.replay import Replay
from wam_ros.runner.report import make_report
from wam_ros.runner.trajectory_errors import compare
from wam_ros.scenes.paths import path_through
from wam_ros.scenes.simulation import IMU, consumer_imu

Report = dict[str, Any]
Row = tuple[str, str, str]  # the case, its target, and what was measured
Change = Callable[[float, Frame], Frame]  # given the seconds since the first frame

BLACK_S = 9.0, 10.0  # of euroc_MH_01, in which the camera travels 0.57 m
STARTS_S, START_LASTS_S, V1_HZ = np.linspace(10, 40, 10), 4.0, 20  # euroc_V1_01 takes off after 6 s
V1_S = 45
WRONG_MOUNT_M, WRONG_CLOCK_S, WRONG_FOCAL = (0.03, 0.03, -0.027), 0.045, 1.025
SLAB_M, SLAB_FROM_S, SLAB_CROSSES_S, SLAB_FRAMES = 0.7, 3.0, 3.0, 300
SIDE = 512  # texels of the slab to an image's width
WALL_S = 4.0, 6.0  # while a slab fills the view
SMALL = "--size", "320x240", "--fps", "10"


@dataclass(frozen=True)
class Bench:
    data: list[Path]
    scratch: Path
    config: Config
    worker_delay: int

    def folder(self, name: str) -> Path:
        return find_clip(self.data, name)

    def open(self, name: str | Path, mode: str, **options: Any) -> Source:
        path = name if isinstance(name, Path) else self.folder(name)
        return open_source(path, self.config, SourceOptions(mode, **options))

    def rendered(self, name: str, *options: str | Path) -> Path:
        """From the data folders if it is there, or else by `wam sim`."""
        for parent in (*self.data, self.scratch):
            if (parent / name).is_dir():
                return parent / name
        if wam(["sim", "--out", str(self.scratch / name), *map(str, options)]):
            raise WamError(f"{name} could not be rendered")
        return self.scratch / name

    def v1_rendered(self) -> Path:
        camera = (
            "--mode",
            "mono",
            "--size",
            "480x320",
            "--fps",
            str(V1_HZ),
            "--format",
            "euroc",
            "--seconds",
            str(V1_S),
        )
        return self.rendered("v1_rendered", "--follow", self.folder("euroc_V1_01"), "--imu", *camera)

    def run(self, source: Source, change: Change = lambda _, frame: frame, *, backend: bool = True) -> Report:
        """report.json, with the paths, the processor time, and whether all of it is in metres."""
        print(f"running {source.path.name}: {', '.join([source.mode, *source.sensors])}", file=sys.stderr)
        with Replay(source, self.config, backend=backend, worker_delay=self.worker_delay) as replay:

            def frames() -> Iterator[Frame]:
                for frame in replay.frames():
                    yield change((frame.stamp_ns - [*replay.stamps_ns[:1], frame.stamp_ns][0]) / 1e9, frame)

            started_s = time.process_time()
            replay.run(frames())
            processor_s = time.process_time() - started_s
            report = make_report(replay, 0.0, False)
            metric = bool(replay.posed) and all(event.scale == Scale.METRIC for event in replay.posed)
        paths = {"odometry": report.odometry, "final": report.maps[0]}
        return {**report.figures, **paths, "metric": metric, "processor_s": processor_s}


def ate(report: Report, which: str = "errors") -> float:
    return report[which]["ate_rmse_m"] if report[which] else float("nan")


def summary(report: Report) -> str:
    text = f"odometry {ate(report, 'odometry_errors'):.4f} m, final {ate(report):.4f} m"
    text += f", {report['frames']['in_map_share']:.0%} of frames, segments {report['segments']}"
    if report["mode"] == "mono" and report["scale_ratio"]:
        text += f", scale {report['odometry_scale_ratio']:.3f} and {report['scale_ratio']:.3f}"
    if report["up_error_deg"] is not None:
        text += f", up {report['odometry_up_error_deg']:.2f}° and {report['up_error_deg']:.2f}°"
    return text


def slab(width: float, left_edge: Callable[[float], float | None]) -> Change:
    """A textured board before an RGB-D camera. Lengths are in image widths; None takes it away."""
    rng, texture = np.random.default_rng(0), np.full((SIDE, SIDE), 128, np.uint8)
    for (x, y), (across, down) in zip(
        rng.integers(SIDE, size=(2000, 2)), rng.integers(4, 30, (2000, 2)), strict=True
    ):
        texture[y : y + down, x : x + across] = rng.integers(30, 226)

    def change(time_s: float, frame: Frame) -> Frame:
        if (edge := left_edge(time_s)) is None or frame.depth_m is None:
            return frame
        height, columns = frame.depth_m.shape
        along = np.arange(columns) / columns - edge
        covered = (along >= 0) & (along < width)
        u, v = np.meshgrid(along * SIDE, np.arange(height) / columns * SIDE)
        board = cv2.remap(
            texture, u.astype(np.float32), v.astype(np.float32), cv2.INTER_LINEAR, None, cv2.BORDER_WRAP
        )
        image = np.where(covered[:, None], board[..., None], frame.image)
        return replace(frame, image=image, depth_m=np.where(covered, np.float32(SLAB_M), frame.depth_m))

    return change


def crossing(width: float) -> Change:
    """From wholly outside on the left to wholly outside on the right."""
    return slab(width, lambda time_s: (time_s - SLAB_FROM_S) / SLAB_CROSSES_S * (1 + width) - width)


def wall() -> Change:
    """Fills the view throughout WALL_S, and slides by a third of it each second."""
    return slab(2.0, lambda time_s: (time_s - WALL_S[0]) / 3 - 1 if WALL_S[0] <= time_s < WALL_S[1] else None)


def drag_m(report: Report, source: Source) -> float:
    """The error of odometry's motion from half a second before the wall to half a second after."""
    odometry, truth = report["odometry"], source.ground_truth
    assert truth
    ends = np.searchsorted(odometry.stamps_ns - odometry.stamps_ns[0], 1e9 * np.add(WALL_S, (-0.5, 0.5)))
    first, last = (truth.at(int(stamp)) for stamp in odometry.stamps_ns[ends])
    assert first is not None and last is not None
    moved = invert(odometry.poses[ends[0]]) @ odometry.poses[ends[1]]
    return float(np.linalg.norm((moved - invert(first) @ last)[:3, 3]))


def with_simulated_imu(source: Source) -> Source:
    """A consumer IMU along the ground truth, thinned to 10 Hz since differences would amplify its jitter."""
    truth = source.ground_truth
    assert truth
    knots = truth.select(np.unique(truth.stamps_ns // 10**8, return_index=True)[1])
    start_ns = next(source.frames()).stamp_ns - 10**8
    path = path_through((knots.stamps_ns - start_ns) / 1e9, knots.poses)

    def read() -> Iterator[Any]:
        return interleaved(source.read(), consumer_imu(path, None, start_ns))

    return replace(source, imu=IMU, read=read)


def stereo(bench: Bench) -> Iterator[Row]:
    for imu, target in ((True, "odometry 0.006 m; up within 1°"), (False, "")):
        report = bench.run(bench.open("euroc_MH_01", "stereo", imu=imu))
        yield f"`euroc_MH_01`, stereo{' + IMU' * imu}", target, summary(report)


def mono(bench: Bench) -> Iterator[Row]:
    report = bench.run(bench.open("euroc_MH_01", "mono", imu=True))
    yield "`euroc_MH_01`, mono + IMU", "final 0.015 m, 90% of frames; up within 1°", summary(report)


def black(bench: Bench) -> Iterator[Row]:
    def darken(time_s: float, frame: Frame) -> Frame:
        dark = np.zeros_like(frame.image)
        return replace(frame, image=dark, right=dark) if BLACK_S[0] <= time_s < BLACK_S[1] else frame

    report = bench.run(bench.open("euroc_MH_01", "stereo", imu=True), darken)
    yield "`euroc_MH_01`, stereo + IMU, 1 s of black frames", "one segment; odometry 0.03 m", summary(report)


def flight(bench: Bench) -> Iterator[Row]:
    report = bench.run(bench.open(bench.v1_rendered(), "mono", imu=True))
    yield (
        f"`euroc_V1_01`'s first {V1_S} s, rendered, mono + its real IMU",
        "odometry 0.015 m",
        summary(report),
    )


def miscalibrated(bench: Bench) -> Iterator[Row]:
    def longer(_: float, frame: Frame) -> Frame:
        lens = frame.calibration
        return replace(
            frame, calibration=lens and replace(lens, fx=lens.fx * WRONG_FOCAL, fy=lens.fy * WRONG_FOCAL)
        )

    for name, mode, degrees in (
        ("euroc_MH_01", "stereo", 10),
        ("euroc_MH_01", "mono", 7),
        ("v1_rendered", "mono", 5),
    ):
        is_real = name != "v1_rendered"
        source = bench.open(name if is_real else bench.v1_rendered(), mode, imu=True)
        true = source.imu
        assert true is not None
        error = from_vector(np.append(np.radians(degrees) * np.array([0.6, -0.5, 0.62]), WRONG_MOUNT_M))
        wrong = replace(true, imu_from_camera=true.imu_from_camera @ error, time_offset_s=WRONG_CLOCK_S)
        report = bench.run(replace(source, imu=wrong), *() if is_real else [longer])
        left = angle_deg(invert(true.imu_from_camera) @ report["calibration"]["imu_from_camera"])
        yield (
            f"`{name}`, {mode} + IMU, {degrees}°, 5 cm and 45 ms wrong" + ", and fx" * (not is_real),
            "0.01 m, up 0.7°, mount 0.5°" if is_real else "odometry 0.03 m",
            f"{summary(report)}, mount {left:.2f}°, offset {offset_ms(report):.1f} ms",
        )


def offset_ms(report: Report) -> float:
    return 1e3 * report["calibration"]["imu_time_offset_s"]


def realsense(bench: Bench) -> Iterator[Row]:
    report = bench.run(bench.open("realsense_room", "mono", imu=True))
    apart = compare(report["odometry"], report["final"], "se3").position_errors
    measured = f"offset {offset_ms(report):.1f} ms; odometry {np.sqrt(np.mean(apart**2)):.3f} m from the map"
    measured += f", at most {apart.max():.3f} m; {[each['message'] for each in report['warnings']]}"
    yield "`realsense_room`, mono + its IMU", "offset -56 ± 10 ms; within 0.1 m", measured


def starts(bench: Bench) -> Iterator[Row]:
    """The scale of all the odometry that has come out, in metres, when the 4 s end."""
    folder, ratios = bench.v1_rendered(), []
    for start in np.rint(STARTS_S * V1_HZ).astype(int).tolist():
        frames = {"start": start, "stop": start + round(START_LASTS_S * V1_HZ) + 1}
        report = bench.run(bench.open(folder, "mono", imu=True, **frames), backend=False)
        ratios.append(report["odometry_scale_ratio"] if report["metric"] else None)
    good = sum(ratio is not None and abs(ratio - 1) <= 0.05 for ratio in ratios)
    listing = ", ".join("none" if ratio is None else f"{ratio:.3f}" for ratio in ratios)
    yield "The same, started at ten moments", "scale within 5% after 4 s, in 9", f"{good}: {listing}"


def keyframes(bench: Bench) -> Iterator[Row]:
    report = bench.run(bench.open("euroc_V1_01", "stereo", imu=True))
    yield "`euroc_V1_01`'s real keyframes, stereo + IMU", "odometry 0.08 m", summary(report)


def slabs(bench: Bench) -> Iterator[Row]:
    source = bench.open("tum_fr1_xyz", "rgbd", stop=SLAB_FRAMES)
    clean = ate(bench.run(source, backend=False), "odometry_errors")
    for width in (0.25, 0.4):
        crossed = ate(bench.run(source, crossing(width), backend=False), "odometry_errors")
        case = f"`tum_fr1_xyz`'s first {SLAB_FRAMES} frames, RGB-D, a slab {width:.0%} wide"
        yield case, "odometry within 0.02 m of the clean run", f"{crossed:.4f} m against {clean:.4f} m"


def walls(bench: Bench) -> Iterator[Row]:
    drive = bench.rendered("drive", *SMALL, "--seconds", "10", "--wheels", "--imu")
    sources = {
        "`tum_fr1_xyz`, RGB-D + an IMU simulated from its ground truth": with_simulated_imu(
            bench.open("tum_fr1_xyz", "rgbd", stop=SLAB_FRAMES)
        ),
        "A simulated drive, RGB-D + wheels": bench.open(drive, "rgbd", wheels=True),
        "A simulated drive, RGB-D + IMU": bench.open(drive, "rgbd", imu=True),
    }
    for name, source in sources.items():
        report = bench.run(source, wall(), backend=False)
        measured = f"segments {report['segments']}; dragged by {drag_m(report, source):.3f} m"
        yield f"{name}, a slab 100% wide for 2 s", "one segment; dragged by under 0.05 m", measured


def rig(bench: Bench) -> Iterator[Row]:
    folder = bench.rendered("rig", *SMALL, "--seconds", "40", "--cameras", "2", "--cover", "10")
    report = bench.run(bench.open(folder, "rgbd"))
    share = ate(report) / report["errors"]["path_m"]
    measured = f"{report['frames']['lost']} frames lost; ATE {share:.2%}; {summary(report)}"
    yield "A simulated front and rear RGB-D rig, each covered for 10 s", "never lost; ATE 0.3%", measured


def surround(bench: Bench) -> Iterator[Row]:
    folder = bench.rendered("surround", *SMALL, "--seconds", "10", "--cameras", "4", "--depth-noise", "0.002")
    source = bench.open(folder, "rgbd")
    items = list(source.read())  # so that neither is charged for reading all four
    alone = [replace(item, others=()) if isinstance(item, Frame) else item for item in items]
    four, one = (bench.run(replace(source, read=own.__iter__), backend=False) for own in (items, alone))
    yield (
        "A simulated rig of four RGB-D cameras, against one of them",
        "odometry 0.6 times, processor time 2.5 times",
        f"{ate(four, 'odometry_errors'):.4f} m against {ate(one, 'odometry_errors'):.4f} m, "
        f"{four['processor_s'] / one['processor_s']:.1f} times",
    )


CASES = {
    case.__name__: case
    for case in (
        stereo,
        mono,
        black,
        flight,
        miscalibrated,
        realsense,
        starts,
        keyframes,
        slabs,
        walls,
        rig,
        surround,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="folders that hold the sequences")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), help="default: all")
    parser.add_argument("--worker-delay", type=int, default=0, metavar="FRAMES", help="as in wam run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        config = Config().with_values({"matcher.threads": 1})
        bench, rows = Bench(args.data, Path(scratch), config, args.worker_delay), []
        try:
            for row in (row for name in args.only for row in CASES[name](bench)):
                print(*row, sep=" | ", file=sys.stderr)
                rows.append(list(row))
        except WamError as error:
            print(error, file=sys.stderr)
            return 1
    print(markdown_table(["Case", "Target", "Measured"], rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
