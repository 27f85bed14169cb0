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

import numpy as np

from wam_ros.backend.backend import Backend
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import GraphEvent, Keyframe, Kind, RelativePose
from wam_ros.evaluation.tables import markdown_table
from wam_ros.formats.map_file import MapFile
from wam_ros.geometry.rigid import from_vector
from wam_ros.io.sources import open_source
from wam_ros.io.trajectories import Trajectory
from wam_ros.runner.trajectory_errors import compare

RUNS = [
    ("hololens_000", "rgbd"),
    ("hololens_000", "mono"),
    ("kitti_06", "stereo"),
    ("euroc_V1_01", "stereo"),
    ("tum_fr1_rpy", "rgbd"),
]
# In hololens_000, each second stretch of frames sees the first again.
REVISITS = [((20, 39), (190, 209)), ((240, 269), (320, 369))]
REVISIT_MARGIN = 10  # frames; a keyframe beside a stretch still sees it
MAPPED, LOCALISED, LOCALISED_WITHIN_M = (0, 280), (320, 370), 0.15
WRONG_SHARE, WRONG_SEEDS = 0.1, 3

Report = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Bench:
    data: Path
    out: Path
    weights: str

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
        ]
        return wam("run", self.data / sequence, "--out", self.out / name, *chosen, *options)

    def whole(self, sequence: str, mode: str, matcher: str) -> Report:
        name = f"{sequence}-{mode}-{matcher}"
        return self.run(name, sequence, mode, matcher, "--save-map", self.out / f"{name}.wam")

    def localisation(self, matcher: str) -> str:
        mapping, finding, saved = f"mapping-{matcher}", f"finding-{matcher}", self.out / f"{matcher}.wam"
        camera = "hololens_000", "rgbd", matcher
        self.run(mapping, *camera, "--frames", "{}:{}".format(*MAPPED), "--save-map", saved)
        frames = "{}:{}".format(*LOCALISED)
        self.run(finding, *camera, "--frames", frames, "--load-map", saved, "--localise-only")
        found, mapped = (self.out / name / "trajectory.tum" for name in (finding, mapping))
        if len(found.read_text().splitlines()) < 3:
            return "0%"
        errors = wam("eval", "trajectory", found, self.data / "hololens_000", "--align-as", mapped)
        good = np.count_nonzero(np.array(errors["position_errors_m"]) <= LOCALISED_WITHIN_M)
        return f"{good / len(range(*LOCALISED)):.0%}, worst {errors['ate_max_m']:.3f} m"

    def wrong_loops(self, sequence: str, mode: str, matcher: str) -> list[str]:
        """The keyframes' ATE with some loop poses spoilt, over that with the same ones left out."""
        events = list(MapFile(self.out / f"{sequence}-{mode}-{matcher}.wam").events())
        truth = open_source(self.data / sequence).ground_truth
        assert truth is not None
        loops = [e for e in events if isinstance(e, RelativePose) and e.kind == Kind.LOOP]
        count, ratios = int(np.ceil(WRONG_SHARE * len(loops))), []
        for seed in range(WRONG_SEEDS):
            random = np.random.default_rng(seed)
            chosen = [loops[index] for index in random.permutation(len(loops))[:count]]
            right = [event for event in events if event not in chosen]
            wrong = [spoilt(pose, random) for pose in chosen]
            ratios.append(keyframe_ate([*right, *wrong], truth) / keyframe_ate(right, truth))
        return [sequence, mode, f"{count} of {len(loops)}", f"{max(ratios):.2f}"]


def wam(*arguments: str | Path) -> Report:
    command = [sys.executable, "-m", "wam_ros", *map(str, arguments), "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise WamError(result.stderr.strip().rpartition("\n")[2])
    return json.loads(result.stdout)


def spoilt(pose: RelativePose, random: np.random.Generator) -> RelativePose:
    """Wrong by 2° to 60° and by 0.1 to 3 units, and as sure of itself as before."""
    directions = random.normal(size=(2, 3))
    sizes = np.exp(random.uniform(np.log([np.radians(2), 0.1]), np.log([np.radians(60), 3])))
    error = directions * (sizes / np.linalg.norm(directions, axis=1))[:, None]
    return dataclasses.replace(
        pose, camera0_from_camera1=pose.camera0_from_camera1 @ from_vector(error.ravel())
    )


def keyframe_ate(events: list[GraphEvent], truth: Trajectory) -> float:
    """Feeds a back end one keyframe at a time, as the front end did."""
    with Backend(Config()) as backend:
        for event in sorted(events, key=lambda event: (event.stamp_ns, not isinstance(event, Keyframe))):
            if isinstance(event, Keyframe):
                backend.update()
            backend.add(event)
        backend.finish()
        keyframes = [backend.keyframe(key) for key in backend.maps()[0]]
        path = Trajectory.from_poses((keyframe.stamp_ns, backend.pose(keyframe.id)) for keyframe in keyframes)
    errors = compare(path, truth, "se3" if keyframes[0].metric else "sim3").position_errors
    return float(np.sqrt(np.mean(errors**2)))


def accuracy(report: Report, sequence: str) -> str:
    errors, share = report["errors"], f"{report['frames']['in_map_share']:.0%}"
    if errors is None:
        return f"none, {share}"
    if sequence == "tum_fr1_rpy":  # the camera turns on the spot, so standing still has a small ATE
        return f"{errors['rotation_rmse_deg']:.2f}°, {share}"
    return f"{errors['ate_rmse_m']:.3f} m, {share}"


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
    names, rooms = [name.upper() for name in matchers], [reports[(*RUNS[0], name)] for name in matchers]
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
    wrong = [bench.wrong_loops(*run, matchers[0]) for run in (RUNS[0], RUNS[1], RUNS[3])]
    return [
        markdown_table(["Sequence", "Mode", *names], rows),
        markdown_table(["hololens_000, RGB-D", *names], details),
        markdown_table(["Sequence", "Mode", "Wrong loop poses", "ATE over that without them"], wrong),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sequences")
    parser.add_argument(
        "--matchers", nargs="+", choices=["wam", "sift", "orb"], default=["wam", "sift", "orb"]
    )
    parser.add_argument("--weights", default="small")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time, each on one thread (default: 2)")
    parser.add_argument(
        "--out", type=Path, help="keep each run's files, report.html included, in this folder"
    )
    args = parser.parse_args()
    if missing := sorted({sequence for sequence, _ in RUNS if not (args.data / sequence).is_dir()}):
        parser.error(f"{args.data} lacks {', '.join(missing)}")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            bench = Bench(args.data, args.out or Path(scratch), args.weights)
            print(*tables(bench, args.matchers, max(args.jobs, 1)), sep="\n\n")
        except WamError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
