"""Arranges furniture into rooms, and buildings into yards."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from wam_ros.scenes import furniture
from wam_ros.scenes.solids import Builder, Solids, turn

STRUCTURE_FINISHES = 6  # the first finishes: floor, ceiling and four walls


@dataclass(frozen=True)
class Layout:
    solids: Solids
    half_size_m: np.ndarray  # (2,): the walls stand at ± these x and y
    height_m: float
    scale: float  # how much larger things are than in a room


def _wall_spot(build: Builder, half_size: np.ndarray, wall: int, along: float, inset_m: float) -> None:
    """Moves to a place on a wall (`along` is -1 to 1), facing the middle."""
    yaw = wall * np.pi / 2
    build.move_to(turn(2, yaw) @ (along * half_size[wall % 2], inset_m - half_size[1 - wall % 2], 0), yaw)


def room(
    rng: Generator,
    half_size_m: np.ndarray,
    density: float,
    clear_middle: bool = False,
    min_height_m: float = 0.0,
) -> Layout:
    """`density` is pieces of furniture for each metre of wall."""
    build, height = Builder(), max(rng.uniform(2.5, 3.6), min_height_m)
    floor, ceiling, *walls = (build.new_finish() for _ in range(STRUCTURE_FINISHES))
    build.add((0, 0, -0.1), (*(half_size_m + 0.2), 0.1), floor)
    build.add((0, 0, height + 0.1), (*(half_size_m + 0.2), 0.1), ceiling)
    trim, alike = build.new_finish(), rng.random() < 0.5 and not clear_middle
    for wall in range(4):
        length = half_size_m[wall % 2]
        _wall_spot(build, half_size_m, wall, 0, 0)
        build.add((0, -0.1, height / 2), (length + 0.2, 0.1, height / 2), walls[0 if alike else wall])
        build.add((0, 0, 0.04), (length, 0.015, 0.04), trim)
        for pieces, inset in ((furniture.FITTINGS, 0.0), (furniture.STANDING, 0.35)):
            count = max(1, rng.poisson(2 * length * density))
            for along in (np.arange(count) + rng.uniform(0.1, 0.9, count)) / count * 1.8 - 0.9:
                _wall_spot(build, half_size_m, wall, along, inset)
                pieces[rng.integers(len(pieces))](rng, build)
    for _ in range(0 if clear_middle else rng.poisson(1.3 * density * half_size_m.prod())):
        build.move_to((*(rng.uniform(-0.7, 0.7, 2) * half_size_m), 0), rng.uniform(0, 7))
        furniture.STANDING[rng.integers(len(furniture.STANDING))](rng, build)
    build.move_to((0, 0, 0), 0)
    for _ in range(rng.integers(5)):
        build.add(
            (*(rng.uniform(-0.8, 0.8, 2) * half_size_m), height), rng.uniform(0.05, (0.9, 0.4, 0.15)), trim
        )
    for _ in range(rng.integers(3)):
        build.add(
            (*(rng.uniform(-0.6, 0.6, 2) * half_size_m), 0), rng.uniform((0.4, 0.4, 0.002), (1.2, 1, 0.01))
        )
    return Layout(build.solids(), half_size_m, height, 1.0)


def _building(rng: Generator, build: Builder, half_width: float, finish: int) -> None:
    """A facade with rows of like windows."""
    storeys, glass, frame = int(rng.integers(1, 5)), build.new_finish(), build.new_finish()
    build.add((0, -3, 1.6 * storeys + 0.5), (half_width, 3, 1.6 * storeys + 0.5), finish)
    build.add((0, -3, 3.2 * storeys + 1), (half_width + 0.2, 3.4, rng.uniform(0.1, 0.5)))
    x, z = rng.uniform(0.35, 0.7), rng.uniform(0.5, 1.0)
    for storey, across in itertools.product(
        range(storeys), np.arange(1.3 - half_width, half_width - 1, rng.uniform(2, 4))
    ):
        height = 3.2 * storey + 2
        build.add((across, 0, height), (x + 0.12, 0.04, z + 0.12), frame)
        build.add((across, 0, height), (x, 0.05, z), glass if rng.random() < 0.8 else None)
        build.add((across, 0, height - z), (x + 0.2, 0.18, 0.05), frame)


def yard(rng: Generator) -> Layout:
    build, half_size = Builder(), rng.uniform(6, 18, 2)
    ground, _, *walls = (build.new_finish() for _ in range(STRUCTURE_FINISHES))
    build.add((0, 0, -0.1), (60, 60, 0.1), ground)
    for wall, along in itertools.product(range(4), (-0.5, 0.5)):
        _wall_spot(build, half_size, wall, along, -rng.uniform(0, 2))
        _building(rng, build, half_size[wall % 2] / 2, walls[rng.integers(4)])
    for _ in range(rng.integers(8, 24)):
        build.move_to((*(rng.uniform(-0.9, 0.9, 2) * half_size), 0), rng.uniform(0, 7))
        if rng.random() < 0.35:
            furniture.plant(rng, build, scale=rng.uniform(2, 5))
        else:
            furniture.STANDING[rng.integers(len(furniture.STANDING))](rng, build)
    return Layout(build.solids(), half_size, 6.0, 4.0)


def random_layout(rng: Generator) -> Layout:
    if rng.random() < 0.13:
        return yard(rng)
    return room(rng, rng.uniform(1.5, 4.2, 2), density=rng.uniform(0.25, 0.9))
