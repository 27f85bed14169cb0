"""Prints the table of docs/gnss.md: the horizontal error on the Earth, with fixes made from ground truth.

The front end runs once. Its events, which `--events` keeps for the next time, then go to the back end.
"""

import argparse
import pickle
from pathlib import Path

import numpy as np
import pymap3d

from wam_ros.backend.backend import Backend
from wam_ros.core.config import Config
from wam_ros.core.events import Event, GraphEvent, Odometry
from wam_ros.core.gnss import GnssFix
from wam_ros.core.hindsight import Hindsight
from wam_ros.io.source import SourceOptions
from wam_ros.io.sources import open_source
from wam_ros.io.trajectories import Trajectory
from wam_ros.runner.slam import Slam

ORIGIN = 49.03, 8.34, 112.0  # any will do, since the fixes are made from the truth
SIGMA_M, GAP_S, OUTLIER_M = 1.5, 10.0, 30.0


def recorded(path: Path, mode: str) -> tuple[list[list[Event]], Trajectory | None]:
    source, batches = open_source(path, options=SourceOptions(mode)), []

    class Recording(Slam):
        def _deliver(self, events: list[Event]) -> dict[int, np.ndarray]:
            batches.append(list(events))
            return super()._deliver(events)

    with Recording(mode) as slam:
        for frame in source.frames():
            slam.track(frame)
        batches.append(slam.frontend.finish())
    return batches, source.ground_truth


def noisy_fixes(truth: Trajectory, antenna: np.ndarray, seed: int, delay_s: float = 0.0) -> list[GnssFix]:
    """One a second, with a gap. One in 25 is an outlier, and at least three are."""
    rng, seconds = np.random.default_rng(seed), (truth.stamps_ns - truth.stamps_ns[0]) / 1e9
    times, gap = np.arange(rng.random(), seconds[-1]), rng.uniform(0.2, 0.6) * seconds[-1]
    times = times[(times < gap) | (times > gap + GAP_S)]
    path = truth.poses[:, :3, 3] + truth.poses[:, :3, :3] @ antenna
    points = np.column_stack([np.interp(times, seconds, axis) for axis in path.T])
    points += rng.normal(0, SIGMA_M, points.shape)
    for index in rng.choice(len(times), max(3, len(times) // 25), replace=False):
        angle = rng.uniform(0, 2 * np.pi)
        points[index, :2] += OUTLIER_M * np.array([np.cos(angle), np.sin(angle)])
    stamps_ns = (truth.stamps_ns[0] + np.round((times + delay_s) * 1e9).astype(np.int64)).tolist()
    places = np.column_stack(pymap3d.enu2geodetic(*points.T, *ORIGIN)).tolist()
    return [GnssFix(stamp, *place, sigma_m=SIGMA_M) for stamp, place in zip(stamps_ns, places, strict=True)]  # type: ignore[misc]


def errors_m(backend: Backend, frames: list[Odometry], truth: Trajectory) -> dict[int, float]:
    """By stamp."""
    errors: dict[int, float] = {}
    for stamps_ns, places, _ in backend.earth.paths(frames):
        found = np.column_stack(pymap3d.geodetic2enu(*places.T, *ORIGIN))
        true = truth.poses[np.searchsorted(truth.stamps_ns, stamps_ns), :3, 3]
        errors.update(zip(stamps_ns.tolist(), np.linalg.norm((found - true)[:, :2], axis=1), strict=True))
    return errors


def rms(values: list[float]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a recording whose ground truth is east, north and up")
    parser.add_argument("--mode", default="mono")
    parser.add_argument("--antenna", type=float, nargs=3, default=[0.0, 0.0, 0.0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--delays", type=float, nargs="+", default=[0.0], help="of the stamps, in seconds")
    parser.add_argument("--events", type=Path, required=True, help="a file of this script's own")
    args = parser.parse_args()
    if not args.events.exists():
        args.events.write_bytes(pickle.dumps(recorded(args.source, args.mode)))
    batches, truth = pickle.loads(args.events.read_bytes())
    with Backend(Config().with_values({"mode": args.mode})) as backend:
        receiver, frames, live = backend.earth.receiver, list[Odometry](), list[float]()
        receiver.antenna = np.array(args.antenna)
        receiver.fixes = noisy_fixes(truth, receiver.antenna, 0, args.delays[0])
        for batch in batches:
            for event in batch:
                backend.add(event)
            frames += [event for event in batch if isinstance(event, Odometry)]
            if any(isinstance(event, GraphEvent) for event in batch):
                backend.update()
                now = errors_m(backend, frames[-1:], truth)
                live += [now[frame.stamp_ns] for frame in frames[-1:] if frame.stamp_ns in now]
        frames = list(Hindsight(event for batch in batches for event in batch).applied(frames))
        receiver.fixes, backend.earth.ties.rows = [], {}
        backend.finish()  # by vision alone, which every seed's last step then starts from
        adjusted = dict(backend.graph.poses)
        print(f"as tracked, with the first seed and delay: {rms(live):.2f} m")
        for delay_s in args.delays:
            finals, found, warned = [], [], 0
            for seed in range(args.seeds):
                backend.graph.poses.update(adjusted)
                receiver.fixes = noisy_fixes(truth, receiver.antenna, seed, delay_s)
                backend.earth.finish(frames)
                finals.append(rms(list(errors_m(backend, frames, truth).values())))
                found.append((receiver.delay_s, receiver.delay_sigma_s))
                warned += backend.earth.warning() is not None
            each, (mean_s, sigma_s) = (
                " ".join(f"{own:.2f}" for own in sorted(finals)),
                np.median(found, axis=0),
            )
            print(f"{delay_s:g} s late, found {mean_s:.2f} ± {sigma_s:.2f} s, {warned} warnings")
            print(f"  final: median {np.median(finals):.2f} m, of {each}")


if __name__ == "__main__":
    main()
