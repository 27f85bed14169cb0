"""A warehouse whose bays look alike to a chosen degree, on one floor or two.

Three aisles run along x, between two cross aisles. The first aisle's centre line is y = 0, and the west
cross aisle's is x = 0. A second floor repeats the first. Its ramp climbs eastwards in an annex to the south,
and has an open side.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from wam_ros.core.errors import WamError
from wam_ros.scenes import furniture
from wam_ros.scenes.appearance import Lamps, Light, random_materials
from wam_ros.scenes.layouts import STRUCTURE_FINISHES, Layout
from wam_ros.scenes.people import Walker
from wam_ros.scenes.solids import Builder, Shape, Solids, Vector, turn
from wam_ros.scenes.world import TEXTURES, World, world_textures

LIGHTINGS = ("day", "lamps", "evening", "night")
AISLES = 3
STOREY_M = 3.4  # from floor to floor
SHORTEST_LAP_M, LONGEST_LAP_M = 40.0, 400.0
_SLAB_M = 0.2  # the thickness of floors and walls
_CEILING_M = STOREY_M - _SLAB_M
_RACK_M = 0.9  # a rack's depth
_CROSS_AISLE_M = 3.6
_RAMP_M = 2.4  # its width, and that of the lane below its open side
_SHELVES_M = (0.15, 1.1, 2.05)  # the heights of their tops
_Part = tuple[np.ndarray, np.ndarray, int, Shape]


@dataclass(frozen=True)
class Warehouse:
    seed: int = 0
    alike: float = 0.7  # the share of its goods and surfaces that a bay has in common with any other
    floors: int = 1
    lap_m: float = 100.0  # round the two outer aisles

    def __post_init__(self) -> None:
        if not 0 <= self.alike <= 1:
            raise WamError(f"bays are alike to a degree from 0 to 1, not {self.alike:g}")
        if self.floors not in (1, 2):
            raise WamError(f"a warehouse has 1 or 2 floors, not {self.floors}")
        if not SHORTEST_LAP_M <= self.lap_m <= LONGEST_LAP_M:
            raise WamError(f"a lap is {SHORTEST_LAP_M:g} to {LONGEST_LAP_M:g} m long, not {self.lap_m:g} m")

    @cached_property
    def aisle_m(self) -> float:
        """The clear width between two racks."""
        return float(np.random.default_rng([self.seed, 0]).uniform(2.0, 2.8))

    @property
    def pitch_m(self) -> float:
        """From one aisle's centre line to the next."""
        return self.aisle_m + 2 * _RACK_M

    @property
    def size_m(self) -> tuple[float, float]:
        """The rectangle that a lap goes round, from the origin."""
        across = (AISLES - 1) * self.pitch_m
        return self.lap_m / 2 - across, across

    @cached_property
    def bays(self) -> int:
        """How many stand along an aisle."""
        return round(
            (self.size_m[0] - _CROSS_AISLE_M) / np.random.default_rng([self.seed, 1]).uniform(2.7, 4.2)
        )

    @property
    def bay_m(self) -> float:
        return (self.size_m[0] - _CROSS_AISLE_M) / self.bays

    def lap(
        self, laps: float = 1.0, *, floor: int = 0, start_m: float = 0.0, reverse: bool = False
    ) -> np.ndarray:
        """(N, 3) waypoints on the floor, anticlockwise from `start_m` along the lap. 0 is the origin."""
        (length, across), z = self.size_m, floor * STOREY_M
        corners = np.array([(0, 0, z), (length, 0, z), (length, across, z), (0, across, z)])
        at_m = np.cumsum([0, length, across, length])
        low, high = sorted((start_m, start_m + laps * self.lap_m * (-1 if reverse else 1)))
        passed = (at_m + self.lap_m * np.arange(low // self.lap_m, high // self.lap_m + 1)[:, None]).ravel()
        stops = np.array([low, *passed[(passed > low) & (passed < high)], high])[:: -1 if reverse else 1]
        return np.stack([np.interp(stops, at_m, column, period=self.lap_m) for column in corners.T], 1)

    def ramp(self) -> np.ndarray:
        """Waypoints from the origin to the upper floor's south-east corner, `size_m[0]` along its lap."""
        length, y = self.size_m[0], self._south_m - _SLAB_M - 1.5 * _RAMP_M
        foot, top = _CROSS_AISLE_M / 2, length - _CROSS_AISLE_M / 2
        upper = [(top, y, STOREY_M), (length, y, STOREY_M), (length, 0, STOREY_M)]
        return np.array([(0, 0, 0), (0, y, 0), (foot, y, 0), *upper])

    def tour(self, laps: float = 1.1, reverse: bool = False) -> np.ndarray:
        """Waypoints of `laps` laps. With two floors: a lap, the ramp, and then those laps upstairs."""
        if self.floors == 1:
            return self.lap(laps, reverse=reverse)
        upstairs = self.lap(laps, floor=1, start_m=self.size_m[0], reverse=reverse)
        return np.concatenate([self.lap(reverse=reverse), self.ramp(), upstairs])

    def crowd(self, count: int) -> tuple[Walker, ...]:
        """People who walk to and fro along the racks of the ground floor, clear of the aisles' middles."""
        rng, walkers = np.random.default_rng([self.seed, 6]), []
        for number in range(count):
            y = 2 * number % AISLES * self.pitch_m + rng.choice([-1, 1]) * (self.aisle_m / 2 - 0.35)
            first, last = _CROSS_AISLE_M / 2, self.size_m[0] - _CROSS_AISLE_M / 2
            start = rng.uniform(first, last)
            end = first if start - first > last - start else last
            walkers.append(Walker((start, y, 0), (end, y, 0), rng.uniform(0.5, 1.3)))
        return tuple(walkers)

    def world(self, lighting: str = "day") -> World:
        """Every lighting shows the same building.

        By day the light is even. Lamps leave the aisles dark between their pools of light. In the evening it
        comes from the west end, and at night from the camera's own lamp.
        """
        length, across = self.size_m
        even = Light(np.array([length / 2, across / 2, 30.0]), 0.75, 60.0)
        lights = {
            "day": even,
            "lamps": even,
            "evening": Light(np.array([-length / 2, across / 2, 2.5]), 0.3, length * 0.7),
            "night": Light(np.array([0.0, -0.15, 0.0]), 0.05, 3.0, carried=True),
        }
        if lighting not in lights:
            raise WamError(f"the lighting is one of {', '.join(LIGHTINGS)}, not {lighting!r}")
        lamps = Lamps((2 * self.bay_m, self.pitch_m), 0.3) if lighting == "lamps" else None
        return World(self.solids, *self._finishes, lights[lighting], lamps)

    @cached_property
    def solids(self) -> Solids:
        build, rng = Builder(), np.random.default_rng([self.seed, 2])
        for _ in range(STRUCTURE_FINISHES):
            build.new_finish()
        steel, usual = build.new_finish(), _bay(np.random.default_rng([self.seed, 3]), build, self, rng)
        for floor in range(self.floors):
            for aisle, number in itertools.product(range(AISLES), range(self.bays)):
                middle = _CROSS_AISLE_M / 2 + (number + 0.5) * self.bay_m
                build.move_to((middle, aisle * self.pitch_m, floor * STOREY_M), 0)
                own = _bay(np.random.default_rng([self.seed, 3]), build, self, rng)
                for common, other in zip(usual, own, strict=True):
                    # Two bays share a part when both have the usual one.
                    build.add(*(common if rng.random() < np.sqrt(self.alike) else other))
                self._frames(build, steel, last=number == self.bays - 1)
        for end in range(2):
            first = len(build)
            self._cross_aisle(rng, build, end, 0)
            if self.floors > 1 and rng.random() < self.alike:
                build.repeat(range(first, len(build)), (0, 0, STOREY_M))
            elif self.floors > 1:
                self._cross_aisle(rng, build, end, 1)
            floor = (1 - end) * (self.floors - 1)  # on the other floor, this is the way to the ramp
            _door(rng, build, (end * self.size_m[0], self._south_m, floor * STOREY_M), 0)
        if self.floors > 1:
            self._annex(rng, build)
        return build.solids()

    @cached_property
    def _finishes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Materials, textures and tints. Solids with one finish look exactly the same."""
        rng, finishes = np.random.default_rng([self.seed, 4]), self.solids.finishes
        _, first, kind = np.unique(finishes, return_index=True, return_inverse=True)
        layout = Layout(self.solids, np.array(self.size_m) / 2, _CEILING_M, 1.0)
        materials = random_materials(rng, layout, TEXTURES, plain_share=0.0)[first][kind]
        materials[:, 0] = 0.3 + 0.55 * materials[:, 0]  # nothing is black, or dim light would show nothing
        materials[:, [4, 11]] *= 0.6  # texels a metre: a warehouse is seen from further away than a room
        tints = rng.uniform(200, 290, (len(first), 3)).astype(np.float32)[kind]
        return materials, world_textures(self.seed), tints

    @property
    def _south_m(self) -> float:
        return -self.pitch_m / 2

    def _frames(self, build: Builder, steel: int, last: bool) -> None:
        """A bay's uprights and shelves, which are the same everywhere."""
        half = self.bay_m / 2
        for side in (-1, 1):
            for x in (-half, half) if last else (-half,):
                build.add((x, side * (self.aisle_m / 2 + 0.05), 1.5), (0.05, 0.05, 1.5), steel)
            for z in _SHELVES_M:
                build.add(
                    (0, side * (self.aisle_m + _RACK_M) / 2, z - 0.05), (half, _RACK_M / 2, 0.05), steel
                )

    def _cross_aisle(self, rng: Generator, build: Builder, end: int, floor: int) -> None:
        """The west one is end 0. It looks like nothing else on its floor."""
        (length, across), half = self.size_m, _CROSS_AISLE_M / 2
        x, z, outwards, wide = end * length, floor * STOREY_M, 2 * end - 1, AISLES * self.pitch_m / 2
        for aisle in range(AISLES):
            build.move_to((x, aisle * self.pitch_m, z), 0)
            for height in (-_SLAB_M / 4, _CEILING_M + _SLAB_M / 4):
                build.add((0, 0, height), (half, self.pitch_m / 2, _SLAB_M / 4))
            build.add((outwards * (half + 0.1), 0, _CEILING_M / 2), (0.1, self.pitch_m / 2, _CEILING_M / 2))
        for y in np.arange(0.8 - wide, wide - 0.8, 1.1):
            build.move_to((x + outwards * half, across / 2 + y, z), outwards * np.pi / 2)
            furniture.picture(rng, build)
            if rng.random() < 0.5:
                size = rng.uniform((0.2, 0.12, 0.2), (0.45, 0.22, 0.8))
                build.add((0, size[1], size[2]), size)
        _door(rng, build, (x, across / 2 + wide, z), np.pi)

    def _annex(self, rng: Generator, build: Builder) -> None:
        length, half, top = self.size_m[0], _CROSS_AISLE_M / 2, STOREY_M + _CEILING_M
        wall, run = self._south_m - _SLAB_M, length - _CROSS_AISLE_M
        pieces, slope = self.bays + 2, np.arctan2(STOREY_M, run)
        piece = (length + _CROSS_AISLE_M) / pieces / 2
        for number in range(pieces):
            build.move_to(((2 * number + 1) * piece - half, wall, 0), 0)
            for z in (-0.05, top + 0.05):
                build.add((0, 0.1 - _RAMP_M, z), (piece, _RAMP_M + 0.1, 0.05))
            for z in (top / 4, 3 * top / 4):
                build.add((0, -2 * _RAMP_M - 0.1, z), (piece, 0.1, top / 4))
        for number in range(self.bays):
            share = (number + 0.5) / self.bays
            build.move_to((half + share * run, wall, 0), 0)
            tilt, deck = turn(1, -slope), (np.hypot(run, STOREY_M) / self.bays / 2, _RAMP_M / 2, 0.05)
            build.add((0, -1.5 * _RAMP_M, share * STOREY_M) - 0.05 * tilt[:, 2], deck, rotation=tilt)
            for z in (top / 4, 3 * top / 4):
                build.add((0, 0.1, z), (self.bay_m / 2, 0.1, top / 4))
            build.move_to((half + share * run, wall - 2 * _RAMP_M, share * STOREY_M), 0)
            furniture.picture(rng, build)
        build.move_to((0, wall - _RAMP_M, 0), 0)
        for x, z in itertools.product((-half - 0.1, length + half + 0.1), (top / 4, 3 * top / 4)):
            build.add((x, 0, z), (0.1, _RAMP_M + 0.2, top / 4))
        build.add((length, 0.1, STOREY_M - 0.05), (half, _RAMP_M + 0.1, 0.05))  # the landing


def _door(rng: Generator, build: Builder, middle: Vector, yaw_rad: float) -> None:
    """The wall at the end of a cross aisle."""
    build.move_to(middle, yaw_rad)
    build.add((0, -0.1, _CEILING_M / 2), (_CROSS_AISLE_M / 2 + 0.2, 0.1, _CEILING_M / 2))
    furniture.window(rng, build)


def _bay(plan: Generator, build: Builder, hall: Warehouse, rng: Generator) -> list[_Part]:
    """The parts of a bay, about its middle. `plan` draws the slots, and `rng` what fills them."""
    half, wide, box = hall.bay_m / 2, hall.pitch_m / 2, Shape.BOX
    parts = []
    for x, z in itertools.product((-half / 2, half / 2), (-_SLAB_M / 4, _CEILING_M + _SLAB_M / 4)):
        parts.append(((x, 0.0, z), (half / 2, wide, _SLAB_M / 4), box))
    for side in (-1, 1):
        parts.append(((0.0, side * (wide - 0.02), _CEILING_M / 2), (half, 0.02, _CEILING_M / 2), box))
        for shelf in _SHELVES_M:
            slots = int(plan.integers(3, 5))
            for slot in range(slots):
                room = (half - 0.05) / slots
                x, y, z = rng.uniform((0.6 * room, 0.25, 0.18), (0.95 * room, 0.38, 0.41))
                along = (2 * slot + 1 - slots) * room + rng.uniform(-1, 1) * (room - x)
                out = side * (hall.aisle_m / 2 + y + rng.uniform(0.0, 0.1))
                shape = Shape.CYLINDER if rng.random() < 0.12 else box
                parts.append(((along, out, shelf + z), (x, y, z), shape))
    return [(np.array(centre), np.array(size), build.new_finish(), shape) for centre, size, shape in parts]
