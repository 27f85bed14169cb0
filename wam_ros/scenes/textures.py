"""Procedural grey textures, each stored with its mip levels."""

import string
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

SIDE, LEVELS = 512, 9
TEXTURE_BYTES = sum((SIDE >> level) ** 2 for level in range(LEVELS)) + 2  # the renderer reads texels in pairs
_LETTERS = np.array(list(string.ascii_letters + string.digits + "    "))


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def _noise(rng: Generator, roughness: float) -> np.ndarray:
    """Unit-variance noise whose amplitude falls by 2^-roughness with each finer octave."""
    field = rng.standard_normal((4, 4), np.float32)
    while len(field) < SIDE:
        field = cv2.pyrUp(field) * 2**roughness
        field += rng.standard_normal(field.shape, np.float32)
    return (field - field.mean()) / field.std()


def _scatter(rng: Generator, canvas: np.ndarray, count: int, smallest: float) -> np.ndarray:
    """Paints shapes whose sizes follow a power law, the largest first."""
    kinds = rng.choice(["box", "box", "disc", "polygon", "stroke", "frame", "curve"], rng.integers(1, 4))
    upright = rng.random() < 0.55
    for size in np.sort(np.minimum(smallest * (1 + rng.pareto(1.6, count)), 160))[::-1]:
        kind, shade = kinds[rng.integers(len(kinds))], (float(rng.integers(256)),)
        x, y = rng.uniform(0, SIDE, 2)
        angle, stretch = (90.0 * rng.integers(2) if upright else rng.uniform(0, 180)), rng.lognormal(0, 0.5)
        extent = (
            (10 * size, rng.uniform(0.5, 3)) if kind == "stroke" else (2 * size * stretch, 2 * size / stretch)
        )
        box = ((x, y), extent, float(angle))
        if kind == "disc":
            cv2.ellipse(canvas, box, shade, -1, cv2.LINE_AA)
            continue
        outline = cv2.boxPoints(box)
        if kind == "polygon":
            outline = rng.normal((x, y), size, (rng.integers(3, 7), 2))
        elif kind == "curve":
            outline = np.array([x, y]) + np.cumsum(np.cumsum(rng.normal(0, size / 8, (14, 2)), 0), 0)
        if kind in ("frame", "curve"):
            cv2.polylines(
                canvas,
                [outline.astype(np.int32)],
                kind == "frame",
                shade,
                int(rng.integers(1, 5)),
                cv2.LINE_AA,
            )
        else:
            cv2.fillPoly(canvas, [outline.astype(np.int32)], shade, cv2.LINE_AA)
    return canvas


def _ground(rng: Generator) -> np.ndarray:
    return np.full((SIDE, SIDE), rng.integers(50, 206), np.uint8)


def _collage(rng: Generator) -> np.ndarray:
    return _scatter(rng, _ground(rng), int(log_uniform(rng, 120, 1200)), log_uniform(rng, 3, 9))


def _marks(rng: Generator) -> np.ndarray:
    return _scatter(rng, _ground(rng), int(log_uniform(rng, 6, 80)), log_uniform(rng, 3, 22))


def _print(rng: Generator) -> np.ndarray:
    page, y = _marks(rng), 0
    while y < SIDE:
        scale, ink = log_uniform(rng, 0.4, 2.2), (float(rng.choice([10, 40, 245])),)
        left, font = int(rng.integers(200)), int(rng.integers(5))
        for _ in range(rng.integers(1, 6)):
            y += int(30 * scale)
            words = "".join(rng.choice(_LETTERS, rng.integers(3, 30)))
            cv2.putText(page, words, (left, y), font, scale, ink, int(1 + scale), cv2.LINE_AA)
        y += int(rng.integers(70))
    return page


def _tiles(rng: Generator) -> np.ndarray:
    """Bricks, panels or windows: one motif repeated, with small differences."""
    rows, columns = 2 ** int(rng.integers(2, 6)), 2 ** int(rng.integers(1, 5))
    motif = _scatter(rng, _ground(rng), int(rng.integers(0, 14)), 40)
    cell = cv2.resize(motif, (SIDE // columns, SIDE // rows), interpolation=cv2.INTER_AREA)
    cell[: rng.integers(1, 4)] = cell[:, : rng.integers(4)] = rng.integers(256)
    tones = rng.normal(0, log_uniform(rng, 2, 30), (rows, 1, columns, 1))
    wall = (cell[None, :, None] + tones).reshape(rows, -1, SIDE)
    if rng.random() < 0.4:
        wall[::2] = np.roll(wall[::2], cell.shape[1] // 2, -1)
    return _scatter(rng, wall.reshape(SIDE, SIDE).clip(0, 255).astype(np.uint8), int(rng.integers(20)), 3)


def _natural(rng: Generator) -> np.ndarray:
    """Plaster, carpet, stone, wood or foliage."""
    field, style = _noise(rng, rng.uniform(-0.1, 0.9)), rng.random()
    if style < 0.25:
        field = 1.3 * np.tanh(field * rng.uniform(2, 8))
    elif style < 0.4:
        field = 1.3 * np.sin(field * rng.uniform(1, 4))
    elif style < 0.6:
        field = cv2.resize(field[: rng.integers(25, 160)], (SIDE, SIDE))
    return (128 + 45 * field).clip(0, 255)


_STYLES: list[Callable[[Generator], np.ndarray]] = [_collage, _marks, _print, _tiles, _natural]
_SHARES = [0.27, 0.2, 0.08, 0.18, 0.27]


def make_texture(rng: Generator) -> np.ndarray:
    """(TEXTURE_BYTES,) uint8: every level, finest first."""
    image = _STYLES[rng.choice(len(_STYLES), p=_SHARES)](rng).astype(np.float32)
    if rng.random() < 0.25:  # crumpled
        y, x = np.indices((SIDE, SIDE), np.float32)
        reach = log_uniform(rng, 1, 12)
        x, y = x + reach * _noise(rng, 1.3), y + reach * _noise(rng, 1.3)
        image = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    if rng.random() < 0.3:  # in relief, lit from one side
        soft = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.8, 4))
        image += rng.uniform(0.4, 1) * (soft - np.roll(soft, tuple(rng.integers(-3, 4, 2)), (0, 1)))
    image += log_uniform(rng, 1, 16) * _noise(rng, rng.uniform(0, 1))
    return with_levels(image)


def with_levels(image: np.ndarray) -> np.ndarray:
    """A SIDE×SIDE image as a texture, whose mean is mid-grey."""
    levels = [(image - image.mean() + 128).clip(0, 255).astype(np.uint8)]
    while len(levels) < LEVELS:
        levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return np.concatenate([*(level.ravel() for level in levels), np.zeros(2, np.uint8)])


def make_textures(seed: int, count: int) -> np.ndarray:
    return np.stack([make_texture(np.random.default_rng([seed, index])) for index in range(count)])
