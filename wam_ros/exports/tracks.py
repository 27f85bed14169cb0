"""Joins the correspondences between pairs of keyframes into points that many keyframes see."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from wam_ros.geometry.camera import homogeneous, project, unproject
from wam_ros.geometry.rigid import invert, transform

if TYPE_CHECKING:
    from wam_ros.backend.backend import Backend


@dataclass(frozen=True, eq=False)
class Tracks:
    points: np.ndarray  # (P, 3) in the map
    # For each observation, in the order of the keyframes. Every point has at least two.
    keyframe: np.ndarray  # (N,): its place in the list of keyframes
    point: np.ndarray  # (N,)
    pixels: np.ndarray  # (N, 2)
    error_px: np.ndarray  # (N,)


def join_tracks(backend: "Backend", keys: list[int]) -> Tracks:
    """`keys` are calibrated keyframes of one connected part. No observation is dropped for its error."""
    keyframe, pixels, depth, point = _observations(backend, keys)
    spans = np.split(np.arange(len(keyframe)), np.searchsorted(keyframe, np.arange(1, len(keys))))
    cameras = [(key, lens) for key in keys if (lens := backend.keyframe(key).calibration)]
    placed, error_px = np.zeros((len(depth), 3)), np.full(len(depth), np.inf)
    for (key, lens), rows in zip(cameras, spans, strict=True):
        in_camera = homogeneous(unproject(lens, pixels[rows])) * depth[rows, None]
        placed[rows] = transform(backend.similarity(key), in_camera)
    known, count = np.isfinite(placed).all(axis=1) & (depth > 0), point.max(initial=-1) + 1
    with np.errstate(all="ignore"):
        sums = np.column_stack([np.bincount(point[known], axis, count) for axis in placed[known].T])
        points = sums / np.bincount(point[known], minlength=count)[:, None]
    for (key, lens), rows in zip(cameras, spans, strict=True):
        in_camera = transform(invert(backend.pose(key)), points[point[rows]])
        rows, in_camera = rows[in_camera[:, 2] > 0], in_camera[in_camera[:, 2] > 0]
        projected = project(lens, in_camera[:, :2] / in_camera[:, 2:])
        error_px[rows] = np.linalg.norm(projected - pixels[rows], axis=1)
    kept = np.isfinite(error_px)
    kept &= np.bincount(point[kept], minlength=count)[point] >= 2
    used, point = np.unique(point[kept], return_inverse=True)
    return Tracks(points[used], keyframe[kept], point, pixels[kept], error_px[kept])


def _observations(backend: "Backend", keys: list[int]) -> tuple[np.ndarray, ...]:
    """Each one's keyframe, pixel, depth and point. Two front ends may have used one track id, so an id joins
    only the keyframes that a correspondence joins."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    place = {key: index for index, key in enumerate(keys)}
    names, values = [np.zeros((0, 2, 2), np.int64)], [np.zeros((0, 2, 3))]  # by match and side
    for edge in backend.edges():
        if not (edge.accepted and edge.keyframe0 in place and edge.keyframe1 in place):
            continue
        if (matches := backend.correspondences(edge)) is not None:
            rows = matches.inlier & (matches.track_id >= 0)
            ends = np.array([place[edge.keyframe0], place[edge.keyframe1]])
            names.append(np.stack(np.broadcast_arrays(ends, matches.track_id[rows, None]), axis=2))
            sides = (matches.points0, matches.depth0), (matches.points1, matches.depth1)
            values.append(np.stack([np.column_stack(side)[rows] for side in sides], axis=1))
    named, first, observation = np.unique(
        np.concatenate(names).reshape(-1, 2), axis=0, return_index=True, return_inverse=True
    )
    one, other = observation.reshape(-1, 2).T
    links = coo_matrix((np.ones(len(one), bool), (one, other)), shape=(len(named) + 1,) * 2)
    measured = np.concatenate(values).reshape(-1, 3)[first]
    return named[:, 0], measured[:, :2], measured[:, 2], connected_components(links, directed=False)[1][:-1]
