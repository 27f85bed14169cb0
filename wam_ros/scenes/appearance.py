"""Draws the materials and the light of a layout."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from wam_ros.scenes.layouts import STRUCTURE_FINISHES, Layout


@dataclass(frozen=True)
class Light:
    position: np.ndarray  # (3,) in the world
    ambient: float  # the share of light that comes from everywhere
    reach_m: float  # the distance at which the rest has halved
    carried: bool = False  # its position is in the camera's frame instead

    def seen_from(self, world_from_camera: np.ndarray) -> np.ndarray:
        position = self.position
        if not self.carried:
            position = (position - world_from_camera[:3, 3]) @ world_from_camera[:3, :3]
        return np.array([*position, self.ambient, self.reach_m], np.float32)


@dataclass(frozen=True)
class Lamps:
    """Pools of light under a grid of lamps, one of which hangs over the origin."""

    spacing_m: tuple[float, float]  # along x and y
    darkest: float  # the share of the light that is left between them

    def share_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        along, across = (
            np.cos(at * np.float32(np.pi / gap)) ** 2 for at, gap in zip((x, y), self.spacing_m, strict=True)
        )
        return self.darkest + (1.2 - self.darkest) * along * (0.6 + 0.4 * across)


def random_light(rng: Generator, layout: Layout) -> Light:
    position = np.append(
        rng.uniform(-0.8, 0.8, 2) * layout.half_size_m, rng.uniform(0.5, 0.9) * layout.height_m
    )
    return Light(position * layout.scale, rng.uniform(0.15, 0.6), rng.uniform(2, 6) * layout.scale**2)


def random_lamp(rng: Generator, layout: Layout) -> Light:
    """The only light of a room at night: low, near, and with little that reaches the corners."""
    position = np.append(
        rng.uniform(-0.8, 0.8, 2) * layout.half_size_m, rng.uniform(0.2, 0.8) * layout.height_m
    )
    return Light(position * layout.scale, rng.uniform(0.01, 0.1), rng.uniform(0.8, 2.5) * layout.scale**2)


def random_materials(rng: Generator, layout: Layout, textures: int, plain_share: float) -> np.ndarray:
    """(N, 16) float32, a row a solid: albedo, gloss, then two layers of texture, gain, texels a metre,
    cosine, sine, u and v. About `plain_share` of the surfaces are almost blank."""
    finishes = layout.solids.finishes
    count = finishes.max() + 1
    structure = np.arange(count) < STRUCTURE_FINISHES
    plain = rng.random(count) < np.where(structure, 1.3, 0.9) * plain_share
    strength = np.where(plain, np.exp(rng.uniform(-3.4, -1.5, count)), 1.0)
    albedo = np.where(structure, rng.uniform(0.35, 0.85, count), rng.uniform(0.08, 0.9, count))
    columns = [albedo, rng.uniform(0, 0.35, count) * (rng.random(count) < 0.25)]
    for gain, finest in ((rng.uniform(0.35, 1.1, count), 400), (rng.uniform(-0.3, 0.4, count).clip(0), 200)):
        angle = np.where(
            rng.random(count) < 0.8, rng.integers(4, size=count) * np.pi / 2, rng.uniform(0, 7, count)
        )
        density = finest * np.exp(rng.uniform(-1.7, 0, count)) / layout.scale * np.where(structure, 0.8, 1.2)
        signed = gain * strength * (0.4 + albedo) * rng.choice([-1, 1], count)
        columns += [rng.integers(textures, size=count), signed, density, np.cos(angle), np.sin(angle)]
        columns += list(rng.uniform(0, 512, (2, count)))
    materials = np.stack(columns, 1).astype(np.float32)[finishes]
    materials[:, 14:] += rng.uniform(0, 512, (len(finishes), 2))  # like parts differ in their second layer
    return materials


def changed_materials(
    rng: Generator, layout: Layout, materials: np.ndarray, textures: int, inverted_share: float
) -> np.ndarray:
    """The same surfaces in another season, or to another sensor.

    Each becomes lighter or darker and gets a new second layer, as from dirt or snow. Some are replaced, and
    `inverted_share` of them swap light and dark, as they do in a thermal image.
    """
    finishes, fresh = layout.solids.finishes, random_materials(rng, layout, textures, 0.3)
    count, changed = finishes.max() + 1, materials.copy()
    changed[:, 0] += rng.uniform(0, 0.8) * (fresh[:, 0] - materials[:, 0])
    changed[:, 1], changed[:, 9:] = fresh[:, 1], fresh[:, 9:]
    gain = rng.lognormal(-0.2, 0.4, count) * np.where(rng.random(count) < inverted_share, -1, 1)
    changed[:, 3] *= gain[finishes]
    replaced = (rng.random(count) < rng.uniform(0, 0.3))[finishes]
    changed[replaced] = fresh[replaced]
    return changed
