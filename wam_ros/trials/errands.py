"""What befalls a robot in the warehouse: its goals, people, a covered lens, and a kidnapping."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.frame import Frame
from wam_ros.scenes.driving import Drive
from wam_ros.scenes.motion_sensors import instants
from wam_ros.scenes.people import Walker, with_people
from wam_ros.scenes.simulation import Simulation
from wam_ros.scenes.warehouse import AISLES, Warehouse
from wam_ros.scenes.world import World

_ASIDE_M = 0.4  # how far a place may be from an aisle's middle
_APART_M = 3.0  # the least between one goal and the next
_COVERED_S, _CARRIED_S = 3.0, 6.0
_CROSSING_AHEAD_M, _CROSSING_M, _WALK_MPS = 2.2, 3.0, 1.2  # the person is past before the robot is there


@dataclass(frozen=True)
class Event:
    name: str
    time_s: float
    place: np.ndarray  # (2,): where the robot was


class Errands:
    """The world of the second visit. Each mishap comes once, while the robot is at speed."""

    def __init__(self, hall: Warehouse, simulation: Simulation, goals: int) -> None:
        self.hall, self._rng = hall, np.random.default_rng([hall.seed, 7])
        start = x, y = self._place()
        self.goals = [self._place(start)]
        while len(self.goals) < goals:
            self.goals.append(self._place(self.goals[-1]))
        self.drive = Drive(
            lambda time_s: self._world_at(time_s).solids, x, y, self._rng.uniform(-np.pi, np.pi)
        )
        mount = simulation.base_from_camera
        self.simulation = replace(
            simulation,
            world_from_camera=lambda time_s: self.drive.world_from_base(time_s) @ mount,
            rolled=self.drive.rolled,
        )
        self.events: list[Event] = []
        self._world, self._blind_until_s = simulation.world, 0.0
        self._walker: tuple[Walker, float] | None = None  # and when they set out
        mishaps = [(0.25, "covered"), (0.5, "light"), (0.75, "carried")]
        people = [(number, "person") for number in range(1, goals, 3)]
        self._due = sorted([*((int(share * goals), name) for share, name in mishaps), *people])

    def shots(self, fps: float) -> Iterator[tuple[Frame, np.ndarray]]:
        for time_s in instants(fps, None):
            frame, pose = replace(self.simulation, world=self._world_at(time_s)).shot(time_s)
            if self.is_blind(time_s):
                frame = replace(
                    frame, image=0 * frame.image, depth_m=np.zeros(frame.image.shape[:2], np.float32)
                )
            yield frame, pose

    def is_blind(self, time_s: float) -> bool:
        return time_s < self._blind_until_s

    def happen(self, goal: int, time_s: float) -> None:
        """To be called while the robot drives straight ahead."""
        if not self._due or self._due[0][0] > goal or self.is_blind(time_s):
            return
        name, pose = self._due.pop(0)[1], self.drive.world_from_base(time_s)
        self.events.append(Event(name, time_s, pose[:2, 3]))
        if name == "person":
            start, end = (
                (pose @ (_CROSSING_AHEAD_M, side * _CROSSING_M / 2, 0, 1))[:3] * (1, 1, 0) for side in (-1, 1)
            )
            self._walker = Walker(start, end, _WALK_MPS), time_s
        elif name == "light":
            self._world = self.hall.world("lamps")
        elif name == "covered":
            self._blind_until_s = time_s + _COVERED_S
        else:
            self._blind_until_s = time_s + _CARRIED_S + 0.2
            x, y = self._place(pose[:2, 3])
            self.drive.carry(x, y, self._rng.uniform(-np.pi, np.pi), _CARRIED_S)

    def _world_at(self, time_s: float) -> World:
        if self._walker and 0 <= (walked_s := time_s - self._walker[1]) < _CROSSING_M / _WALK_MPS:
            return with_people(self._world, [self._walker[0]], walked_s)
        return self._world

    def _place(self, away_from: np.ndarray | None = None) -> np.ndarray:
        """Anywhere along an aisle, its two ends included."""
        while True:
            y = self._rng.integers(AISLES) * self.hall.pitch_m + self._rng.uniform(-_ASIDE_M, _ASIDE_M)
            place = np.array([self._rng.uniform(0, self.hall.size_m[0]), y])
            if away_from is None or np.linalg.norm(place - away_from) > _APART_M:
                return place
