"""Prints the tables of docs/accuracy.md. Every figure but the wrong loops' comes from the `wam` command."""

import argparse
import dataclasses
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from clips import find_clip

from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.evaluation.tables import markdown_table
from wam_ros.geometry.rigid import from_vector
from wam_ros.io.source import SourceOptions
from wam_ros.io.sources import open_source
from wam_ros.loops.detector import Loop, verify_loop
from wam_ros.runner.run import run_slam

RUNS = [
    ("tum_fr1_xyz", "rgbd"),
    ("tum_fr1_xyz", "mono"),
    ("euroc_MH_01", "stereo"),
    ("euroc_MH_01", "mono"),
    ("hololens_000", "rgbd"),
    ("hololens_000", "mono"),
    ("euroc_V1_01", "stereo"),
    ("kitti_06", "stereo"),
    ("tum_fr1_rpy", "rgbd"),
]
ROOMS, VIDEOS = RUNS[4], (RUNS[0], RUNS[2])
# In hololens_000, each second stretch of frames sees the first again.
REVISITS = [((20, 39), (190, 209)), ((240, 269), (320, 369))]
REVISIT_MARGIN = 10  # frames; a keyframe beside a stretch still sees it
MAPPED, LOCALISED, LOCALISED_WITHIN_M = (0, 280), (320, 370), 0.15
WRONG_EVERY = 10  # loops, beginning with the first

Report = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Bench:
    data: list[Path]
    out: Path
    weights: str

    def folder(self, sequence: str) -> Path:
        return find_clip(self.data, sequence)

    def run(self, name: str, sequence: str, mode: str, matcher: str, *options: str | Path) -> Report:
        print(f"running {name}", file=sys.stderr)
        chosen = [
            "--mode",
            mode,
            "--matcher",
            matcher,
            "--weights",
            self.weights,
            "--set",
            "matcher.threads=1",
            "--no-imu",
        ]
        return wam("run", self.folder(sequence), "--out", self.out / name, *chosen, *options)

    def whole(self, sequence: str, mode: str, matcher: str) -> Report:
        return self.run(f"{sequence}-{mode}-{matcher}", sequence, mode, matcher)

    def localisation(self, matcher: str) -> str:
        mapping, finding, saved = f"mapping-{matcher}", f"finding-{matcher}", self.out / f"{matcher}.wam"
        camera = "hololens_000", "rgbd", matcher
        self.run(mapping, *camera, "--frames", "{}:{}".format(*MAPPED), "--save-map", saved)
        frames = "{}:{}".format(*LOCALISED)
        self.run(finding, *camera, "--frames", frames, "--load-map", saved, "--localise-only")
        found, mapped = (self.out / name / "trajectory.tum" for name in (finding, mapping))
        if len(found.read_text().splitlines()) < 3:
            return "0%"
        errors = wam("eval", "trajectory", found, self.folder("hololens_000"), "--align-as", mapped)
        good = np.count_nonzero(np.array(errors["position_errors_m"]) <= LOCALISED_WITHIN_M)
        return f"{good / len(range(*LOCALISED)):.0%}, worst {errors['ate_max_m']:.3f} m"

    def wrong_loops(self, sequence: str, mode: str, matcher: str) -> list[str]:
        """The ATE with some loop poses spoilt as they leave verification, over that with those left out."""
        options = {"matcher.name": matcher, "matcher.weights": self.weights, "matcher.threads": 1}
        config, errors = Config().with_values({"mode": mode, **options}), []
        for keep in (True, False):
            random, verified = np.random.default_rng(0), []

            def verify(
                *arguments: Any, keep: bool = keep, random: Any = random, verified: Any = verified
            ) -> Any:
                if (loop := verify_loop(*arguments)) is None:
                    return None
                verified.append(loop)
                return loop if len(verified) % WRONG_EVERY != 1 else spoilt(loop, random) if keep else None

            source = open_source(self.folder(sequence), config, SourceOptions(mode))
            with mock.patch("wam_ros.frontend.loop_closing.verify_loop", verify):
                report = run_slam(source, config, self.out / f"wrong-{sequence}-{mode}-{keep}")
            errors.append((report["errors"]["ate_rmse_m"], len(verified)))
        (wrong, count), (right, _) = errors
        return [sequence, mode, f"{-(-count // WRONG_EVERY)} of {count}", f"{wrong / right:.2f}"]


def wam(*arguments: str | Path) -> Report:
    command = [sys.executable, "-m", "wam_ros", *map(str, arguments), "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise WamError(result.stderr.strip().rpartition("\n")[2])
    return json.loads(result.stdout)


def spoilt(loop: Loop, random: np.random.Generator) -> Loop:
    """Wrong by 2° to 60° and by 0.1 to 3 units, and as sure of itself as before."""
    directions = random.normal(size=(2, 3))
    sizes = np.exp(random.uniform(np.log([np.radians(2), 0.1]), np.log([np.radians(60), 3])))
    error = directions * (sizes / np.linalg.norm(directions, axis=1))[:, None]
    pose = loop.estimate.camera0_from_camera1 @ from_vector(error.ravel())
    return dataclasses.replace(loop, estimate=dataclasses.replace(loop.estimate, camera0_from_camera1=pose))


def accuracy(report: Report, sequence: str) -> str:
    errors, share = report["errors"], f"{report['frames']['in_map_share']:.0%}"
    if errors is None:
        return f"none, {share}"
    if sequence == "tum_fr1_rpy":  # the camera turns on the spot, so standing still has a small ATE
        return f"{errors['rotation_rmse_deg']:.2f}°, {share}"
    odometry = f"{report['odometry_errors']['ate_rmse_m']:.4f}" if report["segments"] == 1 else "broken"
    return f"{errors['ate_rmse_m']:.4f} / {odometry}, {share}"


def honesty(report: Report) -> list[str]:
    figures = report["odometry_consistency"]
    names = "velocity_rmse_m_s", "velocity_sigma_m_s", "position_rmse_m", "position_sigma_m"
    return [str(report["keyframes"]), *(f"{figures[name]:.4f}" for name in names)]


def revisit(report: Report, stretches: tuple[tuple[int, int], ...]) -> str:
    def belongs(loop: Report) -> bool:
        ends = zip(loop["frames"], stretches, strict=True)
        return all(low - REVISIT_MARGIN <= frame <= high + REVISIT_MARGIN for frame, (low, high) in ends)

    return worst([loop for loop in report["loops"] if belongs(loop)])


def worst(loops: list[Report]) -> str:
    if not loops:
        return "none"
    metres, degrees = (max(loop[name] for loop in loops) for name in ("error_m", "error_deg"))
    return f"{len(loops)}, worst {metres:.3f} m and {degrees:.1f}°"


def tables(bench: Bench, matchers: list[str], jobs: int) -> list[str]:
    with ThreadPoolExecutor(jobs) as pool:
        started = {(*run, name): pool.submit(bench.whole, *run, name) for name in matchers for run in RUNS}
        localised = list(pool.map(bench.localisation, matchers))
    reports = {key: future.result() for key, future in started.items()}
    names, rooms = [name.upper() for name in matchers], [reports[(*ROOMS, name)] for name in matchers]
    rows = [[*run, *(accuracy(reports[(*run, name)], run[0]) for name in matchers)] for run in RUNS]
    details = [
        *(
            [
                "Loop poses from frames {}-{} to {}-{}".format(*old, *new),
                *(revisit(r, (old, new)) for r in rooms),
            ]
            for old, new in REVISITS
        ),
        ["All loop poses", *(worst(report["loops"]) for report in rooms)],
        [f"Frames localised within {LOCALISED_WITHIN_M} m", *localised],
    ]
    print("spoiling loops", file=sys.stderr)
    wrong = [bench.wrong_loops(*run, matchers[0]) for run in (ROOMS, RUNS[6])]
    claims = [[*run, *honesty(reports[(*run, matchers[0])])] for run in VIDEOS]
    return [
        markdown_table(["Sequence", "Mode", *names], rows),
        markdown_table(
            ["Sequence", "Mode", "Keyframes", "Velocity error", "Its σ", "Position error", "Its σ"], claims
        ),
        markdown_table(["hololens_000, RGB-D", *names], details),
        markdown_table(["Sequence", "Mode", "Wrong loop poses", "ATE over that without them"], wrong),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="the folders that hold the sequences")
    parser.add_argument(
        "--matchers", nargs="+", choices=["wam", "sift", "orb"], default=["wam", "sift", "orb"]
    )
    parser.add_argument("--weights", default="small")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time, each on one thread (default: 2)")
    parser.add_argument(
        "--out", type=Path, help="keep each run's files, report.html included, in this folder"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            bench = Bench(args.data, args.out or Path(scratch), args.weights)
            for sequence, _ in RUNS:
                bench.folder(sequence)
            print(*tables(bench, args.matchers, max(args.jobs, 1)), sep="\n\n")
        except WamError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
