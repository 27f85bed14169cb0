"""Bundle adjustment of a map's keyframes over the tracks in their messages."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from wam_ros.core.events import Correspondences, Keyframe
from wam_ros.core.table import Table, rows_of
from wam_ros.estimator import lens_error
from wam_ros.estimator.bundle import Bundle, Noise, Solution, explains
from wam_ros.estimator.depth_model import DEPTH_CAMERA, DepthModel
from wam_ros.estimator.equations import OFFSET
from wam_ros.estimator.factors import Between, Factor, Prior
from wam_ros.estimator.tables import Cameras, Landmarks, Observations
from wam_ros.geometry.assumptions import LEAST_DEPTH_NOISE, LEAST_NOISE_PX
from wam_ros.geometry.camera import focal_px, unproject
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.similarity import rigid_part, scale_of, with_scale

# The tracks already say what the relative poses say; these only hold what the tracks leave loose.
_LINK_WEIGHT = 0.1
# With one camera, an IMU or wheels add to a link what no track says. It then counts in full: the tracks
# overrate themselves about threefold as they take their errors to be independent.
_MEASURED_LINK_WEIGHT = 3.0
_ITERATIONS = 15
_HASH = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class TrackSteps(Table):
    """Tracks that pass from one keyframe to another."""

    track: np.ndarray  # (N,)
    keyframes: np.ndarray  # (N, 2)
    rays: np.ndarray  # (N, 2, 2)
    depths: np.ndarray  # (N, 2), in each keyframe's units

    @classmethod
    def of(cls, event: Correspondences, keyframes: Mapping[int, Keyframe], most: int) -> "TrackSteps | None":
        ends = event.keyframe0, event.keyframe1
        lens0, lens1 = (keyframes[key].calibration for key in ends)
        if lens0 is None or lens1 is None:
            return None
        index = np.flatnonzero(event.inlier & (event.track_id >= 0))
        # The same tracks are chosen in every message, by a hash of their ids, so they stay unbroken.
        index = index[np.argsort(event.track_id[index].astype(np.uint64) * _HASH)[:most]]
        rays = np.stack(
            [unproject(lens0, event.points0[index]), unproject(lens1, event.points1[index])], axis=1
        )
        depths = np.column_stack([event.depth0[index], event.depth1[index]]).astype(float)
        steps = cls(event.track_id[index], np.tile(ends, (len(index), 1)), rays, depths)
        return steps[np.isfinite(rays).all(axis=(1, 2))]


def adjust(
    graph: KeyframeGraph,
    keyframes: Sequence[Keyframe],
    steps: Sequence[TrackSteps],
    free: set[int],
    mode: str,
    metres: Mapping[int, float],
) -> None:
    """Moves the `free` ones among `keyframes`, which are in the order they were taken.

    `metres` are in each keyframe's unit, where an IMU or wheels have measured that.
    """
    if not sum(map(len, steps)) or not free:
        return
    keys, metric = np.array([keyframe.id for keyframe in keyframes]), all(k.metric for k in keyframes)
    scales = np.array([scale_of(graph.poses[keyframe.id]) for keyframe in keyframes])
    seen, is_host = _observations(TrackSteps.joined(steps), keys, scales)
    given = seen.inverse_depth
    typical = float(np.nanmedian(given)) if np.isfinite(given).any() else 1.0
    guess = np.where(np.isfinite(given[is_host]), given[is_host], typical)
    sigma = 3 * np.maximum(guess, typical)
    landmarks = Landmarks(
        seen.landmark[is_host], seen.camera[is_host], seen.ray[is_host], guess, guess, sigma
    )
    # One camera's depths are estimates from these same pixels, and no measurements.
    measured = given if metric else np.full(len(given), np.nan)
    observations = replace(seen, inverse_depth=measured)

    depths = DepthModel.of(mode)
    lens_sigmas = lens_error.SIGMAS / (lens_error.OVERRATED_WITH_DEPTH if metric else 1.0)
    factors: list[Factor] = [
        Prior.on_shared(np.append(depths.offset_sigma * typical, lens_sigmas)),
        *_links(graph, keys, scales, {} if metric else metres),
    ]
    pixel = 1 / float(np.median([focal_px(k.calibration) for k in keyframes if k.calibration]))
    lenses = [(keyframe.frame_id, keyframe.calibration) for keyframe in keyframes]
    usual = Counter(lenses).most_common(1)[0][0]
    lensed = np.array([own == usual and lens_error.is_estimated(mode) for own in lenses])
    start = Cameras.unskewed(np.array([rigid_part(graph.poses[keyframe.id]) for keyframe in keyframes]))
    problem = landmarks, observations, np.isin(keys, list(free)), factors, depths.share
    bundle = Bundle(*problem, lensed)
    # Over a short range, any camera's other errors may pass for an offset, so there it must prove itself.
    least, free_offset = (
        Noise(LEAST_NOISE_PX * pixel, LEAST_DEPTH_NOISE * typical),
        DEPTH_CAMERA.shows_offset(measured),
    )
    solve = partial(Bundle.solve, iterations=_ITERATIONS, least_noise=least, free_offset=free_offset)
    solution = solve(bundle, start, Noise(pixel, 0.02 * typical))
    pattern = bundle.fixed_pattern(solution)
    if lensed.any() and not explains(solution.lens_gain, pattern):
        solution = solve(bundle := Bundle(*problem), start, solution.noise)
    if metric and not free_offset and explains(solution.offset_gain, pattern):
        solution = solve(bundle, solution.cameras, solution.noise, shared=solution.shared, free_offset=True)
    if not metric:
        changed = scales * _scale_changes(solution, seen)
        scales = np.where([keyframe.metric for keyframe in keyframes], scales, changed)
    if np.isfinite(solution.cameras.pose).all():
        for keyframe, pose, scale in zip(keyframes, solution.cameras.pose, scales, strict=True):
            if keyframe.id in free:
                graph.poses[keyframe.id] = with_scale(pose, scale)


def _observations(steps: TrackSteps, keys: np.ndarray, scales: np.ndarray) -> tuple[Observations, np.ndarray]:
    """Sorted by landmark and then by camera, and which is each landmark's first.

    A landmark is a piece of a track that the given steps hold together, so a rejected loop joins nothing.
    """
    camera = rows_of(steps.keyframes.ravel(), keys)
    track = np.unique(steps.track, return_inverse=True)[1].repeat(2)
    # Of a track's two entries for a keyframe, the later message has the better depth.
    _, last, node = np.unique((track * len(keys) + camera)[::-1], return_index=True, return_inverse=True)
    last, (starts, ends) = len(camera) - 1 - last, node[::-1].reshape(-1, 2).T
    joins = sparse.coo_matrix((np.ones(len(starts)), (starts, ends)), (len(last), len(last)))
    landmark = connected_components(joins, directed=False)[1]
    order = np.argsort(landmark, kind="stable")
    landmark, rows = landmark[order].astype(np.int64), last[order]
    is_host = np.concatenate([[True], landmark[1:] != landmark[:-1]])
    # Each step along a track adds its own error.
    taken = np.arange(len(rows)) - np.flatnonzero(is_host)[landmark]
    depth = steps.depths.ravel()[rows] * scales[camera[rows]]
    inverse_depth = 1 / np.where(np.isfinite(depth) & (depth > 0), depth, np.nan)
    rays, weights = steps.rays.reshape(-1, 2)[rows], np.maximum(taken, 1) ** -0.5
    return Observations(landmark, camera[rows], rays, inverse_depth, weights, np.zeros(len(rows))), is_host


def _measured_scales(keys: np.ndarray, scales: np.ndarray, metres: Mapping[int, float]) -> np.ndarray:
    """Under these, the links have the lengths that the other sensors found, and so hold the scale's drift."""
    measured = np.array([metres.get(key, np.nan) for key in keys.tolist()])
    known = np.isfinite(measured)
    return (
        np.where(known, measured * np.median((scales / measured)[known]), scales) if known.any() else scales
    )


def _links(
    graph: KeyframeGraph, keys: np.ndarray, scales: np.ndarray, metres: Mapping[int, float]
) -> list[Between]:
    scales = _measured_scales(keys, scales, metres)
    place, links = {key: index for index, key in enumerate(keys.tolist())}, []
    for first, second in graph.edges_of(place):
        if first in place and second in place:
            measurement = graph.measurements[first, second]
            relative = rigid_part(measurement.first_from_second)
            relative[:3, 3] *= scales[place[first]]
            units = np.repeat([1.0, scales[place[second]]], 3)
            information = np.linalg.inv(measurement.covariance[:6, :6] * np.outer(units, units))
            weight = _MEASURED_LINK_WEIGHT if first in metres else _LINK_WEIGHT
            links.append(Between(np.array([place[first], place[second]]), relative, weight * information))
    return links


def _scale_changes(solution: Solution, seen: Observations) -> np.ndarray:
    """(K,): for each camera, the adjusted depths over the given ones."""
    # With no depth measured, an observation's third error is the adjusted inverse depth itself.
    adjusted = solution.errors[:, 2] - solution.shared[OFFSET]
    usable = (seen.inverse_depth > 0) & (adjusted > 0) & np.isfinite(adjusted)
    camera, ratio = seen.camera[usable], seen.inverse_depth[usable] / adjusted[usable]
    counts = np.bincount(camera, minlength=len(solution.cameras.pose))
    changes, enough = np.ones(len(counts)), counts >= 10
    changes[enough] = ratio[np.lexsort((ratio, camera))][(np.cumsum(counts) - counts // 2 - 1)[enough]]
    return changes
