"""Prints how odometry and the map stand up to one faulty sensor, over seeded simulations.

Each seed draws a room, a path, the moment of the fault and its size. With every third seed, an IMU or wheels
are faulty from the start. Two faults that are joined by + begin a second apart. A run is *right* if every
pose in metres is within 0.12 m of the truth, *unsure* if 3σ covers a larger error or it claims no metres, and
otherwise *wrong*.
"""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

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
from wam_ros.geometry.rigid import from_vector, invert
from wam_ros.io.sample_order import interleaved
from wam_ros.matching import create_matcher
from wam_ros.scenes import World
from wam_ros.scenes.paths import PoseFunction, drive_pose
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, IMU, START_NS, Simulation, pinhole, surround

SETS = "mono+imu", "mono+wheels", "mono+imu+wheels", "rgbd+wheels", "rgbd+imu+wheels", "stereo+imu"
SETS += "rgbd+rear", "mono+rear+imu"  # with a second camera
FAULTS = {"none": lambda _: None} | fault_kinds.WHEELS | fault_kinds.IMU | fault_kinds.CAMERA
FAULTS |= fault_kinds.RIG
WHILE_BLIND = "wheels_stuck", "wheels_slip", "accelerometer_bias", "gyroscope_negated"
SIZE, RATE_HZ, SECONDS, PIXEL_NOISE = (320, 240), 10, 13, 1.5
RIGHT_M, SIGMAS = 0.12, 3.0
VERDICTS = "right", "unsure", "wrong"

matcher = cache(partial(create_matcher, "wam", size=SIZE[0], threads=1, thorough=False))


@dataclass(frozen=True)
class Case:
    sensors: str
    faults: str
    seed: int

    @property
    def is_from_start(self) -> bool:
        return self.seed % 3 == 0 and self.faults.split("+")[0] in fault_kinds.WHEELS | fault_kinds.IMU

    @property
    def applies(self) -> bool:
        """Nothing could tell that the only yardstick has always been wrong, or the only clock is late."""
        case = self.sensors, self.faults, self.is_from_start
        if case in (("mono+wheels", "wheels_scaled", True), ("rgbd+rear", "rig_lag", False)):
            return False
        last = self.faults.split("+")[-1]
        return all(
            name in self.sensors or last not in own
            for name, own in (
                ("wheels", fault_kinds.WHEELS),
                ("imu", fault_kinds.IMU),
                ("rear", fault_kinds.RIG),
            )
        )


def path_of(case: Case) -> PoseFunction:
    """A robot that weaves and changes its speed. Without wheels, it sways too."""
    phases = np.random.default_rng(case.seed).uniform(0, 7, 6)
    sway = np.repeat([0.05, 0.08], 3) * ("wheels" not in case.sensors)

    def path(time_s: float) -> np.ndarray:
        base = drive_pose(3 * phases[0] + time_s + 0.45 * np.sin(1.3 * time_s + phases[1]), 0.4, 20)
        heading = from_vector(np.eye(6)[2] * 0.25 * np.sin(0.9 * time_s + phases[2]))
        wobble = from_vector(sway * np.sin(time_s * np.array([1.5, 2.1, 1.2, 2.6, 2.0, 3.1]) + phases))
        return base @ heading @ BASE_FROM_CAMERA @ wobble

    return path


@lru_cache(1)
def clean_streams(case: Case) -> fault_kinds.Streams:
    (mode, *others), rng = case.sensors.split("+"), np.random.default_rng(case.seed)
    simulation = Simulation(
        World.room(case.seed), path_of(case), pinhole(SIZE), mode, surround(1 + ("rear" in others))
    )
    frames = [frame for frame, _ in simulation.shots(RATE_HZ, SECONDS)]
    imu, wheels = (
        list(getattr(simulation, name)(SECONDS + 1, case.seed)) if name in others else []
        for name in ("imu", "wheels")
    )
    streams = fault_kinds.Streams(frames, imu, wheels, START_NS, rng)
    streams.paint(lambda image, _: image + rng.normal(0, PIXEL_NOISE, (*image.shape[:2], 1)))
    return streams


def events_of(case: Case) -> list[Event]:
    rng = np.random.default_rng([case.seed, *case.faults.encode()])
    onset_ns = START_NS + (0 if case.is_from_start else int(rng.integers(40, 70)) * 10**8)
    streams = replace(clean_streams(replace(case, faults="none")), onset_ns=onset_ns, rng=rng)
    for name in case.faults.split("+"):
        FAULTS[name](streams)
        streams.onset_ns += 10**9
    samples = sorted([*streams.imu, *streams.wheels], key=lambda sample: sample.stamp_ns)
    with Frontend(Config().with_values({"mode": case.sensors.split("+")[0]}), matcher()) as frontend:
        frontend.mount(Mounts(BASE_FROM_CAMERA if streams.wheels else None, IMU if streams.imu else None))
        events = [
            event
            for item in interleaved(streams.frames, samples)
            for event in (frontend.process(item) if isinstance(item, Frame) else frontend.sense(item))
        ]
        return events + frontend.finish()


def errors_m(case: Case, poses: list[tuple[int, np.ndarray]]) -> np.ndarray:
    """Of the positions, from the same first pose and with no other alignment."""
    path = path_of(case)
    found, true = np.array([(pose, path((at - START_NS) / 1e9)) for at, pose in poses]).swapaxes(0, 1)
    return np.linalg.norm((invert(found[0]) @ found - invert(true[0]) @ true)[:, :3, 3], axis=1)


def maps_of(events: list[Event]) -> list[list[tuple[int, np.ndarray]]]:
    with Backend(Config()) as backend:
        for event in events:
            if isinstance(event, Odometry):
                backend.update()
            backend.add(event)
        backend.finish()
        return backend.trajectories(
            Hindsight(events).applied(own for own in events if isinstance(own, Odometry))
        )


def judged(case: Case) -> tuple[str, bool]:
    """Odometry's verdict, and whether each final map is right. A segment is judged from its own start."""
    events, worst, excess, map_error = events_of(case), np.nan, 0.0, np.nan
    odometry = [own for own in events if isinstance(own, Odometry)]
    if poses := [own for own in odometry if own.scale == Scale.METRIC]:
        if all(own.scale != Scale.RELATIVE for own in odometry):  # so metres count from the very first pose
            poses.insert(0, odometry[0])
        worst = errors_m(case, [(own.stamp_ns, own.odom_from_camera) for own in poses]).max()
        map_error = max(errors_m(case, own).max() for own in maps_of(events))
    for segment in {own.segment for own in poses}:
        part = [own for own in poses if own.segment == segment]
        errors = errors_m(case, [(own.stamp_ns, own.odom_from_camera) for own in part])
        sigmas = np.sqrt([own.covariance[3:, 3:].trace() for own in part])
        excess = max(excess, ((errors > RIGHT_M) * errors / sigmas).max())
    verdict = "right" if worst <= RIGHT_M else "wrong" if excess > SIGMAS else "unsure"
    notices = " ".join(sorted({own.key for own in events if isinstance(own, Notice)}))
    figures = f"odometry {worst:.3f} m, {excess:.1f} σ, map {map_error:.3f} m"
    sys.stderr.write(f"{case.sensors}/{case.faults}/{case.seed} {verdict}: {figures} {notices}\n")
    return verdict, not map_error > RIGHT_M


def main() -> None:
    usual = [*FAULTS, *(f"dark+{name}" for name in WHILE_BLIND)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", nargs="+", default=SETS, help=f"default: {' '.join(SETS)}")
    parser.add_argument("--faults", nargs="+", default=usual, help=f"default: {' '.join(usual)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="default: 0 1 2")
    parser.add_argument("--jobs", type=int, help="processes (default: one for each core)")
    args = parser.parse_args()
    cases = [Case(own, name, seed) for seed in args.seeds for own in args.sensors for name in args.faults]
    cases = [case for case in cases if case.applies]
    counts = {name: Counter[str]() for name in (*args.faults, "All")}
    with ProcessPoolExecutor(args.jobs) as pool:
        for case, (verdict, is_mapped) in zip(cases, pool.map(judged, cases, chunksize=8), strict=True):
            for name in (case.faults, "All"):
                counts[name].update({verdict: 1, "map": int(not is_mapped)})
    rows = [[name, *(str(own[key]) for key in (*VERDICTS, "map"))] for name, own in counts.items()]
    print(markdown_table(["Fault", "Odometry right", "Unsure", "Wrong", "Final map off"], rows))


if __name__ == "__main__":
    main()
