"""People who walk to and fro in a world."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from wam_ros.scenes.solids import Builder, Shape, Solids, Vector, turn
from wam_ros.scenes.world import World

_STRIDE_M = 1.4  # two steps
_SWING_RAD = 0.4
_TEXELS_PER_M = 300.0


@dataclass(frozen=True)
class Walker:
    """Walks from `start` to `end` and back, for ever. Both are (x, y, z) on the floor."""

    start: Vector
    end: Vector
    speed_mps: float = 1.0

    def build(self, build: Builder, time_s: float) -> None:
        way = np.subtract(self.end, self.start)
        length, walked = float(np.linalg.norm(way)), self.speed_mps * time_s
        share = 1 - abs(walked / length % 2 - 1)
        build.move_to(self.start + share * way, float(np.arctan2(way[1], way[0])))
        build.add((0, 0, 1.17), (0.13, 0.23, 0.32), shape=Shape.CYLINDER)
        build.add((0, 0, 1.62), (0.1, 0.09, 0.13), shape=Shape.ELLIPSOID)
        swing = _SWING_RAD * np.sin(2 * np.pi * walked / _STRIDE_M)
        for side in (-1, 1):
            for joint, half, angle in (
                ((0, 0.11 * side, 0.88), (0.085, 0.085, 0.44), swing * side),
                ((0, 0.28 * side, 1.45), (0.05, 0.05, 0.33), -swing * side),
            ):
                rotation = turn(1, angle)
                build.add(joint - rotation[:, 2] * half[2], half, None, Shape.CYLINDER, rotation)


def crowd(middle: Vector, reach_m: float, count: int, seed: int = 0) -> tuple[Walker, ...]:
    """People who walk along the edge of a circle on the floor, each on a straight line that touches it."""
    rng, walkers = np.random.default_rng(seed), []
    for angle in rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, count, endpoint=False):
        start, end = (middle + turn(2, angle) @ (reach_m, side, 0) for side in (-1.5, 1.5))
        walkers.append(Walker(start, end, rng.uniform(0.5, 1.3)))
    return tuple(walkers)


def with_people(world: World, walkers: Sequence[Walker], time_s: float) -> World:
    """The world at that instant. The people's solids follow its own, and wear bold patterns."""
    if not walkers:
        return world
    build = Builder()
    for walker in walkers:
        walker.build(build, time_s)
    people = build.solids()
    parts = ((getattr(world.solids, field.name), getattr(people, field.name)) for field in fields(Solids))
    clothes = np.zeros((len(people), 16), np.float32)
    clothes[:, :6] = 0.5, 0.0, 0.0, 1.2, _TEXELS_PER_M, 1.0  # as `random_materials` orders them
    clothes[:, 2] = np.arange(len(people)) % len(world.textures)
    return replace(
        world,
        solids=Solids(*map(np.concatenate, parts)),
        materials=np.concatenate([world.materials, clothes]),
        tints=np.concatenate([world.tints, np.resize(world.tints[::-1], (len(people), 3))]),
    )
