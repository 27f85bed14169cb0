"""Scores points and occupancy grids against the solids of a generated room."""

import numpy as np
from room_recordings import INTRINSICS, SIZE, K
from scipy.spatial import cKDTree

from wam_ros.scenes import renderer
from wam_ros.scenes.solids import Shape, turn

BAND_M = 0.15, 1.5


def surface_distance(points, solids):
    """To a point on the nearest solid's surface. It is the nearest point for a box, and else a bound."""
    best = np.full(len(points), np.inf)
    for axes, centre, half, shape in zip(
        solids.axes, solids.centres, solids.halves, solids.shapes, strict=True
    ):
        local = (points - centre) @ axes.T
        unit, round_axes = local / half, {Shape.BOX: 0, Shape.CYLINDER: 2, Shape.ELLIPSOID: 3}[shape]
        nearest = unit.clip(-1, 1)
        radius = np.linalg.norm(unit[:, :round_axes], axis=1, keepdims=True)
        nearest[:, :round_axes] = unit[:, :round_axes] / np.maximum(radius, 1)
        outside = np.linalg.norm(local - nearest * half, axis=1)
        best = np.minimum(best, np.where(outside > 1e-9, outside, (half - np.abs(local)).min(axis=1)))
    return best


def grid_in_world(cells, world_from_map):
    """(N, 2) places in a grid, which lies in the floor even if the map's frame began tilted."""
    (xx, xy), (yx, yy) = world_from_map[:2, :2]
    return cells @ turn(2, np.arctan2(yx - xy, xx + yy))[:2, :2].T + world_from_map[:2, 3]


def grid_scores(occupied, solids, cameras, sample_size=200):
    """The share of the (N, 2) occupied cells within 0.1 m of a surface in the height band, and the share of
    the cells of the obstacles seen within 5 m that have an occupied cell within 0.1 m."""
    heights = np.arange(BAND_M[0], BAND_M[1] + 0.01, 0.075)
    sample = np.random.default_rng(0).permutation(occupied)[:sample_size]
    columns = np.column_stack([np.repeat(sample, len(heights), axis=0), np.tile(heights, len(sample))])
    distances = surface_distance(columns, solids).reshape(len(sample), -1).min(axis=1)
    rays = np.dstack([*np.indices(SIZE[::-1])[::-1], np.ones(SIZE[::-1])]) @ np.linalg.inv(K).T
    seen = []
    for camera in cameras:
        local = (rays * renderer.cast(solids.seen_from(camera), INTRINSICS, SIZE)[0][..., None])[::3, ::3]
        points = local[np.linalg.norm(local, axis=2) < 5] @ camera[:3, :3].T + camera[:3, 3]
        seen.append(points[(points[:, 2] > BAND_M[0]) & (points[:, 2] < BAND_M[1]), :2])
    obstacles = (np.unique(np.floor(np.concatenate(seen) / 0.05), axis=0) + 0.5) * 0.05
    return np.mean(distances < 0.1), np.mean(cKDTree(occupied).query(obstacles)[0] < 0.1)
