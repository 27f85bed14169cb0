"""Laps of seeded warehouses whose bays look alike, and cold starts in their maps. Prints a row for each."""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wam_ros.core.config import Config
from wam_ros.core.events import Kind
from wam_ros.core.frame import Frame
from wam_ros.frontend.configured_matcher import configured_matcher
from wam_ros.geometry.rigid import angle_deg, invert
from wam_ros.geometry.similarity import rigid_part, scale_of
from wam_ros.io.trajectories import Trajectory
from wam_ros.ros.simulated_camera import SimulatedRobot, touring
from wam_ros.runner.slam import Slam
from wam_ros.runner.trajectory_errors import compare
from wam_ros.scenes.simulation import surround
from wam_ros.scenes.warehouse import Warehouse

SIZE, RATE_HZ = (320, 240), 6
MODES, ALIKE = ("rgbd", "stereo", "mono"), (0.7, 1.0, 0.9, 0.5, 0.8)
SENSORS = ("", "imu", "wheels", "imu wheels")
WRONG_M, WRONG_DEG, SEARCH_M = 1.0, 10.0, 12.0  # look-alikes lie 2.7 m apart or more
FOLLOWED_M = 1.0  # after a fix
REAR = surround(2)

MATCHER = configured_matcher(Config().with_values({"matcher.size": SIZE[0]}).matcher, live=False)


@dataclass(frozen=True)
class Drive:
    hall: Warehouse
    mode: str = "rgbd"
    sensors: str = ""
    rear: bool = False
    lighting: str = "day"
    people: int = 0

    def start(self, waypoints: np.ndarray, settings: dict[str, object]) -> tuple[Slam, Iterator[tuple]]:
        """The system, and each frame's stamp, true pose and pose in the map as it is tracked."""
        simulation, seconds = touring(
            self.hall, self.mode, SIZE, waypoints, lighting=self.lighting, people=self.people
        )
        simulation = replace(simulation, others=REAR) if self.rear else simulation
        robot = SimulatedRobot(
            simulation, "imu" in self.sensors, "wheels" in self.sensors, seed=self.hall.seed
        )
        slam = Slam(
            self.mode, {"wheels.enabled": robot.wheels, **settings}, matcher=MATCHER,
            base_from_camera=simulation.base_from_camera, imu=robot.description.imu,
        )  # fmt: skip

        def frames() -> Iterator[tuple]:
            for item, truth in robot.shots(RATE_HZ, seconds):
                if isinstance(item, Frame):
                    yield item.stamp_ns, truth, slam.track(item)
                else:
                    slam.sense(item)

        return slam, frames()


def lap(drive: Drive, path: Path) -> tuple[Trajectory, dict]:
    """Maps the hall. Returns the frames' poses in the map, and their true poses by stamp."""
    slam, frames = drive.start(drive.hall.tour(), {"map.save": str(path)})
    with slam:
        truth = {stamp_ns: true for stamp_ns, true, _ in frames}
        maps, backend = slam.trajectories(), slam.backend
        align = "sim3" if drive.mode == "mono" else "se3"
        final, odometry = (
            compare(own, Trajectory.from_poses(truth.items()), align).summary()["ate_rmse_m"]
            for own in (maps[0], slam.odometry())
        )
        metres = Trajectory.from_poses(truth.items()).length / maps[0].length if drive.mode == "mono" else 1.0
        closed, wrong, rejected, half_lap_ns = 0, 0, 0, drive.hall.lap_m / 2 * 1e9
        for edge in (edge for edge in backend.edges() if edge.kind == Kind.LOOP):
            first, second = (backend.keyframe(key) for key in (edge.keyframe0, edge.keyframe1))
            rejected += not edge.accepted
            if edge.accepted:
                step = backend.measurement(edge).first_from_second
                start, end = (
                    truth[own.stamp_ns] @ REAR.get(own.frame_id, np.eye(4)) for own in (first, second)
                )
                true = invert(start) @ end
                error = invert(true) @ rigid_part(step)
                error[:3, 3] = metres * scale_of(backend.similarity(first.id)) * step[:3, 3] - true[:3, 3]
                is_wrong = np.linalg.norm(error[:3, 3]) > WRONG_M or angle_deg(error) > WRONG_DEG
                wrong += is_wrong
                closed += not is_wrong and second.stamp_ns - first.stamp_ns > half_lap_ns
        print(
            f"{describe(drive)}: final {final:.3f} m, odometry {odometry:.3f} m, "
            f"{len(maps[0])} of {len(truth)} frames, {closed} loops close the lap, "
            f"{wrong} wrong ones accepted, {rejected} rejected",
            flush=True,
        )
    return maps[0], truth


def cold_starts(
    drive: Drive,
    path: Path,
    mapped: Trajectory,
    truth: dict,
    count: int,
    reverse: bool,
    unmapped: bool = False,
) -> None:
    """A pose is judged against the mapping run's nearest, which leaves the map's own drift out.

    The `unmapped` ones are in the middle aisle, all of whose matches are look-alikes.
    """
    places = np.array([truth[stamp_ns] for stamp_ns in mapped.stamps_ns.tolist()])
    rng, found_m, wrong, in_map = np.random.default_rng(drive.hall.seed), [], 0, []
    for start_m in (np.arange(count) + rng.random(count)) * drive.hall.lap_m / count:
        way = drive.hall.lap(SEARCH_M / drive.hall.lap_m, start_m=start_m, reverse=reverse)
        if unmapped:
            x = start_m / drive.hall.lap_m * (drive.hall.size_m[0] - SEARCH_M)
            way = np.array([(x, drive.hall.pitch_m, 0), (x + SEARCH_M, drive.hall.pitch_m, 0)])
        way[:, :2] += rng.uniform(-0.2, 0.2, 2)
        slam, frames = drive.start(way, {"map.load": str(path), "map.localise_only": True})
        travelled, fix_m, last, worst_m = 0.0, np.inf, None, 0.0
        with slam:
            for _, true, placed in frames:
                travelled, last = (
                    travelled + (0 if last is None else np.linalg.norm((true - last)[:3, 3])),
                    true,
                )
                if placed is not None:
                    near = np.linalg.norm(places[:, :3, 3] - true[:3, 3], axis=1).argmin()
                    expected = mapped.poses[near] @ invert(places[near]) @ true
                    fix_m, worst_m = (
                        min(fix_m, travelled),
                        max(worst_m, np.linalg.norm((expected - placed)[:3, 3])),
                    )
                if travelled > fix_m + FOLLOWED_M:
                    break
        found_m.append(fix_m)
        wrong += worst_m > WRONG_M
        in_map.append(f"{start_m:.0f}:{fix_m:.1f}{'!' * int(worst_m > WRONG_M)}")
    print(
        f"  {count} cold starts{', the other way' * reverse}{', unmapped' * unmapped}, {drive.lighting}: "
        f"{wrong} wrong, {np.isfinite(found_m).sum()} localised within {SEARCH_M:g} m "
        f"(start:metres {' '.join(in_map)})",
        flush=True,
    )


def describe(drive: Drive) -> str:
    return f"seed {drive.hall.seed}, alike {drive.hall.alike:g}, {drive.mode} {drive.sensors}".strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(30))
    parser.add_argument("--starts", type=int, default=20, help="cold starts in each RGB-D map")
    parser.add_argument(
        "--rear", action="store_true", help="add a rear camera, and start the other way round"
    )
    parser.add_argument("--unmapped", action="store_true", help="start in the aisle that the lap leaves out")
    parser.add_argument("--lighting", default="day", help="of the cold starts")
    parser.add_argument("--people", type=int, default=0, help="who walk about during the cold starts")
    parser.add_argument("--floors", type=int, default=1)
    options = parser.parse_args()
    for seed in options.seeds:
        hall = Warehouse(seed, ALIKE[seed % len(ALIKE)], options.floors)
        drive = Drive(hall, MODES[seed % len(MODES)], SENSORS[seed % len(SENSORS)], options.rear)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "hall.wam")
            mapped, truth = lap(drive, path)
            if drive.mode == "rgbd" and options.starts:
                later = replace(drive, lighting=options.lighting, people=options.people)
                cold_starts(later, path, mapped, truth, options.starts, options.rear, options.unmapped)


if __name__ == "__main__":
    main()
