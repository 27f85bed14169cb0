"""A furnished building that a simulated camera can fly through."""

import functools
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from wam_ros.scenes import layouts, renderer
from wam_ros.scenes.appearance import Lamps, Light, random_materials
from wam_ros.scenes.renderer import Intrinsics
from wam_ros.scenes.solids import Solids
from wam_ros.scenes.textures import make_textures

TEXTURES = 24
_TEXTURE_SEEDS = 1_000_000  # apart from those that training uses


@functools.lru_cache(maxsize=4)
def world_textures(seed: int) -> np.ndarray:
    return make_textures(_TEXTURE_SEEDS + seed, TEXTURES)


@dataclass(frozen=True)
class View:
    image: np.ndarray  # (H, W, 3) uint8 RGB
    depth_m: np.ndarray  # (H, W) float32, along the optical axis; NaN where nothing is hit


@dataclass(frozen=True)
class World:
    solids: Solids
    materials: np.ndarray
    textures: np.ndarray
    tints: np.ndarray  # (N, 3) float32: each solid's colour at full brightness
    light: Light
    lamps: Lamps | None = None

    @classmethod
    def room(cls, seed: int = 0, repeated: bool = False) -> "World":
        """An 8 m room, clear within 2 m of its middle. With `repeated`, its walls, floor and ceiling carry
        one pattern that repeats every 2 m, and the furniture shares three materials."""
        rng = np.random.default_rng(seed)
        layout = layouts.room(rng, np.array([4.0, 4.0]), density=0.6, clear_middle=True)
        if repeated:
            finishes = layout.solids.finishes
            shared = np.where(
                finishes < layouts.STRUCTURE_FINISHES, 0, layouts.STRUCTURE_FINISHES + finishes % 3
            )
            layout = replace(layout, solids=replace(layout.solids, finishes=shared))
        return cls._furnished(rng, layout, seed, repeated)

    @classmethod
    def around(cls, positions: np.ndarray, floor_m: float, seed: int = 0) -> "World":
        """A room whose floor is at that height, and whose walls stand 2 m outside (N, 3) positions."""
        rng, low, high = np.random.default_rng(seed), positions.min(0), positions.max(0)
        half_size, middle = (high - low)[:2] / 2 + 2.0, np.append((high + low)[:2] / 2, floor_m)
        layout = layouts.room(rng, half_size, 0.6, clear_middle=True, min_height_m=high[2] - floor_m + 1.0)
        world = cls._furnished(rng, layout, seed)
        return replace(
            world,
            solids=replace(world.solids, centres=world.solids.centres + middle),
            light=Light(world.light.position + middle, world.light.ambient, max(5.0, *half_size)),
        )

    @classmethod
    def _furnished(cls, rng: Generator, layout: layouts.Layout, seed: int, repeated: bool = False) -> "World":
        finishes = layout.solids.finishes
        materials = random_materials(rng, layout, TEXTURES, plain_share=0.0)
        if repeated:
            materials[finishes == 0, 4], materials[:, 10] = 256, 0  # texels a metre; no second layer
        tints = rng.uniform(190, 300, (finishes.max() + 1, 3)).astype(np.float32)[finishes]
        light = Light(np.array([0.4, -0.3, 2.2]), ambient=0.55, reach_m=5.0)
        return cls(layout.solids, materials, world_textures(seed), tints, light)

    def render(self, world_from_camera: np.ndarray, intrinsics: Intrinsics, size: tuple[int, int]) -> View:
        """`size` is (width, height). Each pixel's brightness is the mean of four rays."""
        solids, light = self.solids.seen_from(world_from_camera), self.light.seen_from(world_from_camera)
        doubled = renderer.resampled(intrinsics, 2), (2 * size[0], 2 * size[1])
        brightness = renderer.shade(solids, self.materials, self.textures, light, *doubled)
        grey = cv2.resize(brightness, size, interpolation=cv2.INTER_AREA)
        depth, hit = renderer.cast(solids, intrinsics, size)
        if self.lamps:
            fx, fy, cx, cy = intrinsics
            right = (np.arange(size[0], dtype=np.float32) - cx) / fx
            down = (np.arange(size[1], dtype=np.float32)[:, None] - cy) / fy
            rows = world_from_camera[:2].tolist()
            grey *= self.lamps.share_at(*(depth * (a * right + b * down + c) + d for a, b, c, d in rows))
        colour = cv2.multiply(
            self.tints.take(hit, 0), cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB), dtype=cv2.CV_8U
        )
        return View(colour, np.where(hit < 0, np.float32("nan"), depth))
