"""Runs SLAM on streams that have a fault, and judges its poses, for `faults.py` and `real_faults.py`.

A run is *right* if every pose in metres is within its limit of the reference, *unsure* if 3σ covers a larger
error or it claims no metres, and otherwise *wrong*.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace

import fault_kinds
import numpy as np

from wam_ros.backend.backend import Backend
from wam_ros.core.config import Config
from wam_ros.core.events import Event, Notice, Odometry, Scale
from wam_ros.core.frame import Frame
from wam_ros.core.hindsight import Hindsight
from wam_ros.core.motion import Mounts
from wam_ros.evaluation.tables import markdown_table
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.rigid import invert
from wam_ros.io.sample_order import interleaved
from wam_ros.matching.interface import PairMatcher

FAULTS = {"none": lambda _: None} | fault_kinds.WHEELS | fault_kinds.IMU | fault_kinds.CAMERA
FAULTS |= fault_kinds.RIG
RIGHT_M, SIGMAS = 0.12, 3.0
VERDICTS = "right", "unsure", "wrong"

Path = list[tuple[int, np.ndarray]]  # stamps and poses
Verdict = tuple[str, bool]  # on odometry, and whether each final map is right


@dataclass(frozen=True)
class Case:
    sensors: str  # the mode and the other sensors, joined by +. A real clip's name and a colon come first.
    faults: str
    seed: int

    def __str__(self) -> str:
        return f"{self.sensors}/{self.faults}/{self.seed}"

    @property
    def parts(self) -> list[str]:
        return self.sensors.split(":")[-1].split("+")

    @property
    def is_from_start(self) -> bool:
        return self.seed % 3 == 0 and self.faults.split("+")[0] in fault_kinds.WHEELS | fault_kinds.IMU

    @property
    def applies(self) -> bool:
        """Nothing could tell that the only yardstick has always been wrong, or the only clock is late."""
        case = "+".join(self.parts), self.faults, self.is_from_start
        if case in (("mono+wheels", "wheels_scaled", True), ("rgbd+rear", "rig_lag", False)):
            return False
        owners = {"wheels": fault_kinds.WHEELS, "imu": fault_kinds.IMU, "rear": fault_kinds.RIG}
        return all(
            name in self.parts or self.faults.split("+")[-1] not in own for name, own in owners.items()
        )

    def events(self, clean: fault_kinds.Streams, mounts: Mounts, matcher: PairMatcher) -> list[Event]:
        """Two faults that are joined by + begin a second apart."""
        rng = np.random.default_rng([self.seed, *self.faults.encode()])
        onset_ns = clean.onset_ns + (0 if self.is_from_start else int(rng.integers(40, 70)) * 10**8)
        streams = replace(clean, onset_ns=onset_ns, rng=rng)
        for name in self.faults.split("+"):
            FAULTS[name](streams)
            streams.onset_ns += 10**9
        samples = sorted([*streams.imu, *streams.wheels], key=lambda sample: sample.stamp_ns)
        with Frontend(Config().with_values({"mode": self.parts[0]}), matcher) as frontend:
            frontend.mount(mounts)
            events = [
                event
                for item in interleaved(streams.frames, samples)
                for event in (frontend.process(item) if isinstance(item, Frame) else frontend.sense(item))
            ]
            return events + frontend.finish()


@dataclass(frozen=True)
class Reference:
    pose_at: Callable[[int], np.ndarray]  # a stamp
    drift: float = 0.0  # the share of the distance from the start that is allowed besides

    def errors_m(self, path: Path) -> tuple[np.ndarray, np.ndarray]:
        """Of the positions, from the same first pose and with no other alignment. Also which are off."""
        found, true = np.array([(pose, self.pose_at(at)) for at, pose in path]).swapaxes(0, 1)
        ways = (invert(true[0]) @ true)[:, :3, 3]
        errors = np.linalg.norm((invert(found[0]) @ found)[:, :3, 3] - ways, axis=1)
        return errors, errors > RIGHT_M + self.drift * np.linalg.norm(ways, axis=1)

    def verdict(self, case: Case, events: list[Event]) -> Verdict:
        """A segment's σ is judged from its own start."""
        odometry = [own for own in events if isinstance(own, Odometry)]
        poses, notices = [own for own in odometry if own.scale == Scale.METRIC], _notices(events)
        if not poses:
            sys.stderr.write(f"{case} unsure: no metres {notices}\n")
            return "unsure", True
        if all(own.scale != Scale.RELATIVE for own in odometry):  # so metres count from the very first pose
            poses.insert(0, odometry[0])
        excess = max(
            self._excess([own for own in poses if own.segment == segment])
            for segment in {own.segment for own in poses}
        )
        errors, off = self.errors_m(_path_of(poses))
        map_errors, map_off = map(np.concatenate, zip(*map(self.errors_m, maps_of(events)), strict=True))
        verdict = "right" if not off.any() else "wrong" if excess > SIGMAS else "unsure"
        figures = f"odometry {errors.max():.3f} m, {excess:.1f} σ, map {map_errors.max():.3f} m"
        sys.stderr.write(f"{case} {verdict}: {figures} {notices}\n")
        return verdict, not map_off.any()

    def _excess(self, poses: list[Odometry]) -> float:
        errors, off = self.errors_m(_path_of(poses))
        return float((off * errors / np.sqrt([own.covariance[3:, 3:].trace() for own in poses])).max())


def maps_of(events: list[Event]) -> list[Path]:
    with Backend(Config()) as backend:
        for event in events:
            if isinstance(event, Odometry):
                backend.update()
            backend.add(event)
        backend.finish()
        return backend.trajectories(
            Hindsight(events).applied(own for own in events if isinstance(own, Odometry))
        )


def parser_for(
    description: str | None, sets: Sequence[str], faults: Sequence[str]
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--sensors", nargs="+", default=sets, help=f"default: {' '.join(sets)}")
    parser.add_argument("--faults", nargs="+", default=faults, help=f"default: {' '.join(faults)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="default: 0 1 2")
    parser.add_argument("--jobs", type=int, help="processes (default: one for each core)")
    return parser


def print_verdicts(args: argparse.Namespace, judged: Callable[[Case], Verdict]) -> None:
    cases = [Case(own, name, seed) for seed in args.seeds for own in args.sensors for name in args.faults]
    cases = [case for case in cases if case.applies]
    counts = {name: Counter[str]() for name in (*(case.faults for case in cases), "All")}
    with ProcessPoolExecutor(args.jobs) as pool:
        for case, (verdict, is_mapped) in zip(cases, pool.map(judged, cases, chunksize=8), strict=True):
            for name in (case.faults, "All"):
                counts[name].update({verdict: 1, "map": int(not is_mapped)})
    rows = [[name, *(str(own[key]) for key in (*VERDICTS, "map"))] for name, own in counts.items()]
    print(markdown_table(["Fault", "Odometry right", "Unsure", "Wrong", "Final map off"], rows))


def _path_of(poses: list[Odometry]) -> Path:
    return [(own.stamp_ns, own.odom_from_camera) for own in poses]


def _notices(events: list[Event]) -> str:
    return " ".join(sorted({own.key for own in events if isinstance(own, Notice)}))
