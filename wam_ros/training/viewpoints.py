"""Draws cameras that see the same part of a layout from different places."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from wam_ros.geometry.rigid import from_vector
from wam_ros.scenes import renderer
from wam_ros.scenes.layouts import Layout
from wam_ros.scenes.paths import look_along
from wam_ros.scenes.renderer import Intrinsics

_PROBE_WIDTH = 32  # overlap is judged on depth maps this wide
_MIN_OVERLAP = 0.12
_TRIES = 12
# Sigmas in the camera's axes. A shift is a share of the distance to the nearer things.
_LANE_TURN_RAD, _LANE_SHIFT = np.array([0.025, 0.1, 0.025]), np.array([0.07, 0.01, 0.12])


@dataclass(frozen=True)
class Viewpoint:
    world_from_camera: np.ndarray
    intrinsics: Intrinsics


class _Probe:
    """A coarse depth map from a viewpoint."""

    def __init__(self, layout: Layout, viewpoint: Viewpoint, size: tuple[int, int]) -> None:
        self.viewpoint, pose = viewpoint, viewpoint.world_from_camera
        small = renderer.resampled(viewpoint.intrinsics, _PROBE_WIDTH / size[0])
        self.focal, self.centre = small[0], np.array(small[2:])
        shape = _PROBE_WIDTH, round(size[1] * _PROBE_WIDTH / size[0])
        self.depth, hit = renderer.cast(layout.solids.seen_from(pose), small, shape)
        rows, columns = np.nonzero(hit >= 0)
        rays = np.column_stack(
            [(np.column_stack([columns, rows]) - self.centre) / self.focal, np.ones(len(rows))]
        )
        self.points = (rays * self.depth[rows, columns, None]) @ pose[:3, :3].T + pose[:3, 3]
        self.clear = len(rows) > hit.size / 2 and np.mean(self.depth < 0.45) < 0.1

    def share_seen_by(self, other: "_Probe") -> float:
        pose = other.viewpoint.world_from_camera
        local = (self.points - pose[:3, 3]) @ pose[:3, :3]
        local = local[local[:, 2] > 0.1]
        x, y = np.rint(local[:, :2] / local[:, 2:] * other.focal + other.centre).astype(int).T
        inside = (x >= 0) & (x < other.depth.shape[1]) & (y >= 0) & (y < len(other.depth))
        return (
            np.sum(np.abs(other.depth[y[inside], x[inside]] / local[inside, 2] - 1) < 0.1) / self.depth.size
        )


def _direction(yaw: float, pitch: float) -> np.ndarray:
    return np.array([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)])


def _first(rng: Generator, layout: Layout, size: tuple[int, int]) -> Viewpoint:
    focal = max(size) * 0.55 * 2.6 ** rng.random()
    position = np.append(rng.uniform(-0.8, 0.8, 2) * layout.half_size_m, rng.uniform(0.6, 2.0))
    pitch = rng.normal(-0.25, 0.25) if layout.scale == 1 else rng.normal(0.08, 0.12)
    pose = look_along(position, _direction(rng.uniform(0, 2 * np.pi), pitch), rng.normal(0, 0.1))
    return Viewpoint(pose, (focal, focal, (size[0] - 1) / 2, (size[1] - 1) / 2))


def _around(
    rng: Generator, layout: Layout, first: _Probe, size: tuple[int, int], difficulty: float, roll_rad: float
) -> Viewpoint:
    """Orbits a point that the first camera sees, and looks past it."""
    target = first.points[rng.integers(len(first.points), size=2)].mean(0)
    sight = target - first.viewpoint.world_from_camera[:3, 3]
    distance, spread = np.linalg.norm(sight), difficulty * rng.choice([0.4, 1.0, 1.0, 1.3])
    yaw = np.arctan2(sight[1], sight[0]) + spread * rng.normal(0, 0.5)
    pitch = np.arcsin(sight[2] / distance) + spread * rng.normal(0, 0.14)
    position = target - _direction(yaw, pitch) * distance * np.exp(spread * rng.normal(0, 0.36))
    reach = layout.half_size_m - 0.3
    position = position.clip((*-reach, 0.3), (*reach, layout.height_m - 0.3))
    focal = first.viewpoint.intrinsics[0] * np.exp(spread * rng.normal(0, 0.05))
    sight = target - position
    aside = difficulty * rng.normal(0, (0.2, 0.12)) * size / focal
    aim = np.arctan2(sight[1], sight[0]), np.arctan2(sight[2], np.hypot(*sight[:2]))
    pose = look_along(position, _direction(*np.clip(aim + aside, (-9, -1.3), (9, 1.3))), roll_rad)
    return Viewpoint(pose, (focal, focal, *first.viewpoint.intrinsics[2:]))


def _beside(rng: Generator, first: _Probe) -> Viewpoint:
    """Where a robot that drives the same lane again takes its nearest keyframe."""
    sigmas = np.append(_LANE_TURN_RAD, _LANE_SHIFT * np.quantile(first.depth, 0.25))
    return Viewpoint(
        first.viewpoint.world_from_camera @ from_vector(rng.normal(0, sigmas)), first.viewpoint.intrinsics
    )


def random_roll(rng: Generator, number: int) -> float:
    """In radians, of a scene's view with that number."""
    return rng.uniform(-1.05, 1.05) if number == 2 and rng.random() < 0.55 else rng.normal(0, 0.12)


def overlapping_viewpoints(
    rng: Generator,
    layout: Layout,
    size: tuple[int, int],
    count: int,
    difficulty: float,
    *,
    in_lane: bool = False,
) -> list[Viewpoint] | None:
    """Each overlaps the first, and the third is often rolled. None if the layout gave no such set."""
    for _ in range(_TRIES):
        first = _Probe(layout, _first(rng, layout, size), size)
        found = [first.viewpoint]
        for _ in range(_TRIES if first.clear and np.median(first.depth) > 1 else 0):
            roll = difficulty * random_roll(rng, len(found))
            near = _beside(rng, first) if in_lane else _around(rng, layout, first, size, difficulty, roll)
            other = _Probe(layout, near, size)
            if other.clear and min(first.share_seen_by(other), other.share_seen_by(first)) > _MIN_OVERLAP:
                found.append(other.viewpoint)
            if len(found) == count:
                return found
    return None
