"""Things for scenes. Each stands on z = 0 about its origin; wall fittings lie on y = 0 and face +y."""

import itertools

import numpy as np
from numpy.random import Generator

from wam_ros.scenes.solids import Builder, Shape, Vector, turn
from wam_ros.scenes.textures import log_uniform


def _tumble(rng: Generator, spread: float = 1.5) -> np.ndarray:
    return turn(2, rng.uniform(0, 7)) @ turn(0, rng.normal(0, spread))


def _clutter(rng: Generator, build: Builder, centre: Vector, reach: Vector, count: int, size: float) -> None:
    """Loose things on a surface."""
    for _ in range(count):
        half = size * rng.lognormal(0, 0.6, 3).clip(0.1, 3)
        if rng.random() < 0.2:
            half[2] = 0.003  # paper
        spot = np.add(centre, (*(rng.uniform(-1, 1, 2) * reach), half[2]))
        rotation = _tumble(rng, 0.8 if rng.random() < 0.25 else 0)
        build.add(spot, half, shape=Shape(rng.choice(3, p=[0.5, 0.25, 0.25])), rotation=rotation)


def _stand(rng: Generator, build: Builder, x: float, y: float, height: float) -> int:
    """A board on four legs."""
    finish, radius = build.new_finish(), rng.uniform(0.008, 0.035)
    shape = Shape.BOX if rng.random() < 0.5 else Shape.CYLINDER
    for side, end in itertools.product((-0.9, 0.9), repeat=2):
        build.add((side * x, end * y, height / 2), (radius, radius, height / 2), finish, shape)
    build.add((0, 0, height), (x, y, 0.02), shape=Shape.BOX if rng.random() < 0.8 else Shape.CYLINDER)
    return finish


def table(rng: Generator, build: Builder) -> None:
    x, y, height = rng.uniform(0.4, 0.9), rng.uniform(0.3, 0.5), rng.uniform(0.45, 0.9)
    _stand(rng, build, x, y, height)
    _clutter(rng, build, (0, 0, height + 0.02), (0.85 * x, 0.8 * y), int(rng.integers(14)), 0.06)
    if rng.random() < 0.4:
        build.add((0, -y / 2, height + 0.28), (0.27, 0.015, 0.17), rotation=turn(2, rng.normal(0, 0.3)))


def chair(rng: Generator, build: Builder) -> None:
    finish, bars = _stand(rng, build, 0.22, 0.22, 0.45), int(rng.integers(2, 7))
    for x in np.linspace(-0.2, 0.2, bars):
        build.add((x, -0.21, 0.68), (0.012, 0.012, 0.23), finish, Shape.CYLINDER)
    build.add((0, -0.21, 0.85), (0.23, 0.025, rng.uniform(0.03, 0.22)), shape=Shape(int(rng.integers(2))))


def shelf(rng: Generator, build: Builder) -> None:
    x, height, finish = rng.uniform(0.3, 0.8), rng.uniform(0.9, 2.1), build.new_finish()
    for side in (-x, x):
        build.add((side, 0, height / 2), (0.012, 0.16, height / 2), finish)
    for z in np.arange(0.05, height, rng.uniform(0.3, 0.5)):
        build.add((0, 0, z), (x, 0.16, 0.012), finish)
        if rng.random() < 0.5:
            _clutter(rng, build, (0, 0, z), (0.9 * x, 0.08), int(rng.integers(6)), 0.06)
            continue
        left = rng.uniform(-x, 0)
        for thickness in rng.uniform(0.01, 0.035, rng.integers(3, 12)):
            tall = rng.uniform(0.08, 0.14)
            build.add((left + thickness, 0, z + tall), (thickness, rng.uniform(0.08, 0.14), tall))
            left += 2 * thickness


def cabinet(rng: Generator, build: Builder) -> None:
    x, height = rng.uniform(0.25, 1.0), rng.uniform(0.5, 2.0)
    build.add((0, 0, height / 2), (x, 0.26, height / 2))
    front, handle, columns, rows = (
        build.new_finish(),
        build.new_finish(),
        rng.integers(1, 4),
        rng.integers(1, 5),
    )
    for column, row in itertools.product(range(columns), range(rows)):
        across, z = (2 * column + 1) * x / columns - x, (row + 0.5) * height / rows
        build.add((across, 0.27, z), (x / columns - 0.008, 0.01, height / rows / 2 - 0.008), front)
        build.add((across, 0.3, z), (0.05, 0.012, 0.01), handle)
    _clutter(rng, build, (0, 0, height), (0.9 * x, 0.2), int(rng.integers(7)), 0.07)


def sofa(rng: Generator, build: Builder) -> None:
    x, cloth = rng.uniform(0.4, 1.0), build.new_finish()
    build.add((0, 0, 0.2), (x, 0.42, 0.17), cloth)
    build.add((0, -0.36, 0.55), (x, 0.12, 0.3), cloth, Shape(int(rng.integers(2))))
    for side in (-x, x):
        build.add((side, 0, 0.42), (0.12, 0.2, 0.42), cloth, Shape.CYLINDER, turn(0, np.pi / 2))
    for across in rng.uniform(-x, x, rng.integers(1, 6)):
        half = rng.uniform((0.15, 0.15, 0.05), (0.35, 0.3, 0.12))
        build.add((across, rng.normal(0, 0.12), 0.47), half, None, Shape.ELLIPSOID, _tumble(rng, 0.6))


def plant(rng: Generator, build: Builder, scale: float = 1.0) -> None:
    height, leaves, leaf = (
        scale * rng.uniform(0.5, 1.5),
        build.new_finish(),
        scale * log_uniform(rng, 0.06, 0.2),
    )
    build.add((0, 0, 0.14), (0.15, 0.15, 0.14), shape=Shape.CYLINDER)
    build.add((0, 0, height / 2), (0.02 * scale, 0.02 * scale, height / 2), shape=Shape.CYLINDER)
    for spot in rng.normal((0, 0, height), 0.18 * scale, (rng.integers(8, 30), 3)):
        build.add(spot, leaf * rng.uniform(0.1, 1.3, 3), leaves, Shape.ELLIPSOID, _tumble(rng))


def heap(rng: Generator, build: Builder) -> None:
    _clutter(rng, build, (0, 0, 0), (0.5, 0.5), int(rng.integers(2, 10)), log_uniform(rng, 0.07, 0.25))


def railing(rng: Generator, build: Builder) -> None:
    """Also serves as a radiator, a fence or a ladder."""
    finish, gap, height = build.new_finish(), log_uniform(rng, 0.06, 0.3), rng.uniform(0.5, 1.6)
    count, radius = int(rng.integers(3, 12)), gap * rng.uniform(0.08, 0.35)
    for index in range(count):
        build.add(
            ((index - count / 2) * gap, 0, height / 2), (radius, radius, height / 2), finish, Shape.CYLINDER
        )
    build.add((-gap / 2, 0, height), (count * gap / 2, 0.02, 0.02), finish)


def stairs(rng: Generator, build: Builder) -> None:
    finish, x = build.new_finish(), rng.uniform(0.35, 0.7)
    for step in range(rng.integers(3, 8)):
        build.add((0, 0.4 - 0.2 * step, 0.09 + 0.18 * step), (x, 0.16, 0.08), finish)


def lamp(rng: Generator, build: Builder) -> None:
    """Also serves as a pillar or a sign."""
    height, radius = rng.uniform(1.2, 2.6), log_uniform(rng, 0.01, 0.2)
    build.add((0, 0, height / 2), (radius, radius, height / 2), shape=Shape.CYLINDER)
    build.add((0, 0, height), rng.uniform(0.03, 0.25, 3), shape=Shape(int(rng.integers(3))))


def picture(rng: Generator, build: Builder) -> None:
    x, z, height = log_uniform(rng, 0.04, 0.6), log_uniform(rng, 0.05, 0.45), rng.uniform(0.5, 2.1)
    if rng.random() < 0.5:
        build.add((0, 0, height), (x + 0.025, 0.015, z + 0.025))
    build.add((0, 0, height), (x, rng.uniform(0.016, 0.04), z), rotation=turn(1, rng.normal(0, 0.03)))


def window(rng: Generator, build: Builder) -> None:
    """Also serves as a door."""
    x, bottom, top = rng.uniform(0.35, 0.9), rng.choice([0.0, 0.9]), rng.uniform(1.9, 2.3)
    middle, z, frame = (top + bottom) / 2, (top - bottom) / 2, build.new_finish()
    build.add((0, 0, middle), (x, 0.01, z))
    for across in np.linspace(-x, x, rng.integers(2, 5)):
        build.add((across, 0, middle), (0.03, 0.04, z), frame)
    for height in np.linspace(bottom, top, rng.integers(2, 5)):
        build.add((0, 0, height), (x, 0.045, 0.03), frame)


def curtain(rng: Generator, build: Builder) -> None:
    cloth = build.new_finish()
    for across in np.cumsum(rng.uniform(0.05, 0.13, rng.integers(4, 12))):
        build.add(
            (across, 0.08, 1.3), (0.06, 0.05, 1.1), cloth, Shape.CYLINDER, turn(1, rng.normal(0, 0.015))
        )


def pipe(rng: Generator, build: Builder) -> None:
    radius, rotation = log_uniform(rng, 0.005, 0.06), turn(1, rng.choice([0, np.pi / 2, rng.uniform(0, 3)]))
    build.add(
        (0, radius, rng.uniform(0.2, 2.4)),
        (radius, radius, rng.uniform(0.4, 1.5)),
        None,
        Shape.CYLINDER,
        rotation,
    )


STANDING = (
    table,
    table,
    table,
    chair,
    chair,
    shelf,
    shelf,
    cabinet,
    cabinet,
    sofa,
    plant,
    heap,
    railing,
    stairs,
    lamp,
)
FITTINGS = (picture, picture, picture, picture, window, window, curtain, pipe)
