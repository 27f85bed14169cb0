"""Parks for training, and the weather in them: leaves that fall, snow that settles, and the sun's shadows."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from wam_ros.scenes import layouts, renderer
from wam_ros.scenes.layouts import Layout
from wam_ros.scenes.paths import look_along
from wam_ros.scenes.renderer import FAR_M, Intrinsics
from wam_ros.scenes.solids import Builder, Shape, Solids, turn

_SUN_DISTANCE_M, _SUN_PIXELS = 300.0, 384  # the shadow map's camera
_SUN_REACH_M = 24.0  # from the middle of a park to the edge of its shadow map
_SHADOW_BIAS_M = 0.45  # a few of that map's texels, so that a slanted surface does not shade itself


def _tree(rng: Generator, build: Builder, bark: int, leaves: int) -> None:
    height = rng.uniform(1, 7)  # the lowest are bushes
    radius = height * rng.uniform(0.015, 0.04)
    build.add((0, 0, height / 2), (radius, radius, height / 2), bark, Shape.CYLINDER)
    for _ in range(rng.integers(3, 8)):
        lean = turn(2, rng.uniform(0, 7)) @ turn(0, rng.uniform(0.3, 1.2))
        length, fork = height * rng.uniform(0.12, 0.3), np.array([0, 0, height * rng.uniform(0.4, 1)])
        build.add(fork + length * lean[:, 2], (radius / 3, radius / 3, length), bark, Shape.CYLINDER, lean)
        for spot in rng.normal(fork + 1.7 * length * lean[:, 2], 0.4 * length, (rng.integers(1, 4), 3)):
            build.add(spot, length * rng.uniform(0.15, 0.6, 3), leaves, Shape.ELLIPSOID, lean)


def park(rng: Generator) -> Layout:
    """A yard with trees and bushes. Their leaves are ellipsoids."""
    yard, build = layouts.yard(rng), Builder()
    first = int(yard.solids.finishes.max()) + 1
    for _ in range(rng.integers(6, 22)):
        build.move_to((*(rng.uniform(-1, 1, 2) * yard.half_size_m), 0), 0)
        _tree(rng, build, first + int(rng.integers(2)), first + 2 + int(rng.integers(4)))
    parts = zip(vars(yard.solids).values(), vars(build.solids()).values(), strict=True)
    return Layout(Solids(*map(np.concatenate, parts)), yard.half_size_m, yard.height_m, yard.scale)


@dataclass(frozen=True)
class Weather:
    towards_sun: np.ndarray  # (3,), a unit vector
    shade: float  # the share of the light that a shadow takes
    snow: float  # the share of level surfaces that it covers

    @classmethod
    def random(cls, rng: Generator, winter: bool) -> "Weather":
        towards_sun = turn(2, rng.uniform(0, 7)) @ turn(0, rng.uniform(0.3, 1.2))[:, 2]
        shade = rng.uniform(0.35, 0.8) * (rng.random() < 0.6)
        return cls(towards_sun, shade, rng.uniform(0.4, 1.3) * winter)

    def on(
        self,
        brightness: np.ndarray,
        depth_m: np.ndarray,
        solids: Solids,
        world_from_camera: np.ndarray,
        camera: Intrinsics,
    ) -> np.ndarray:
        """A rendering of `solids` in this weather."""
        y, x = np.indices(depth_m.shape, np.float32)
        rays = np.dstack([(x - camera[2]) / camera[0], (y - camera[3]) / camera[1], np.ones_like(x)])
        points = cv2.transform(rays * depth_m[..., None], world_from_camera[:3])
        solid = depth_m < FAR_M
        if self.snow:
            cover = self._snow_cover(points) * solid
            brightness = brightness + cover * (1.8 * brightness.mean() - 0.85 * brightness)
        if self.shade:
            brightness = brightness * (1 - self.shade * self._shadow(points, solids) * solid)
        return brightness.astype(np.float32)

    def _snow_cover(self, points: np.ndarray) -> np.ndarray:
        normals = np.cross(np.gradient(points, axis=0), np.gradient(points, axis=1))
        upwards = normals[..., 2] / (np.linalg.norm(normals, axis=-1) + 1e-12)
        x, y = points[..., 0], points[..., 1]
        drifts = 0.5 + 0.25 * (np.sin(1.3 * x + 2 * np.sin(0.9 * y)) + np.sin(2.1 * y + 2 * np.sin(1.7 * x)))
        return np.clip(4 * (upwards - 0.5), 0, 1) * np.clip(8 * (self.snow - drifts), 0, 1)

    def _shadow(self, points: np.ndarray, solids: Solids) -> np.ndarray:
        """From 0 in the sun to 1 in shadow, by a shadow map (Williams, SIGGRAPH 1978)."""
        sun = look_along(_SUN_DISTANCE_M * self.towards_sun, -self.towards_sun, 0.0)
        focal, centre = _SUN_PIXELS / 2 * _SUN_DISTANCE_M / _SUN_REACH_M, (_SUN_PIXELS - 1) / 2
        lit_m = renderer.cast(solids.seen_from(sun), (focal, focal, centre, centre), (_SUN_PIXELS,) * 2)[0]
        local = cv2.transform(points, np.linalg.inv(sun)[:3])
        pixels = (local[..., :2] / local[..., 2:] * focal + centre).astype(np.float32)
        nearest_m = cv2.remap(lit_m, pixels, None, cv2.INTER_LINEAR, borderValue=FAR_M)
        return np.clip((local[..., 2] - nearest_m) / _SHADOW_BIAS_M - 1, 0, 1)
