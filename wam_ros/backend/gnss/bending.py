"""Fixes as robust position factors on keyframes, solved with the graph's own measurements."""

from collections.abc import Collection, Sequence

import numpy as np

from wam_ros.backend.gnss.fitting import cauchy, noise_factor
from wam_ros.backend.optimiser import Prior, optimise
from wam_ros.geometry.earth import up_at
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.rigid import make_pose, skew, transform
from wam_ros.geometry.similarity import Measurement, rigid_part, scale_of, with_scale


class Factors:
    """Some ties, in the frame of their map."""

    def __init__(self, keys: list[int], rows: np.ndarray, earth_from_map: np.ndarray) -> None:
        self._keys, self._rows, self._unit_m = keys, rows, scale_of(earth_from_map)
        self._targets = transform(np.linalg.inv(earth_from_map), rows["position"])
        up = up_at(rows["position"]) @ rigid_part(earth_from_map)[:3, :3]
        vertical, (across, along) = up[:, :, None] * up[:, None, :], rows["sigmas_m"].T[:, :, None, None]
        self._roots = self._unit_m * ((np.eye(3) - vertical) / across + vertical / along)

    def errors(self, graph: KeyframeGraph) -> np.ndarray:
        """(N, 3), in the sigmas that the receiver claims."""
        return np.einsum("nij,nj->ni", self._roots, self._linearised(graph)[2])

    def misfits(self, graph: KeyframeGraph) -> np.ndarray:
        """(N,), in the sigmas that the fixes show."""
        errors = self.errors(graph)
        return np.linalg.norm(errors, axis=1) / noise_factor(errors)

    def priors(self, graph: KeyframeGraph, *, widened: bool) -> list[Prior]:
        """Each asks for the pose that puts the antenna on the fix, and leaves it free to turn about that."""
        poses, antennas, offsets = self._linearised(graph)
        gains = np.sqrt(cauchy(self.misfits(graph), widened=widened)) / noise_factor(self.errors(graph))
        priors = []
        for index, key in enumerate(self._keys):
            block, root = poses[index, :3, :3], np.zeros((7, 7))
            jacobian = np.column_stack([-skew(antennas[index]), np.eye(3), self._rows["camera"][index]])
            root[:3] = gains[index] * self._roots[index] @ block @ jacobian
            priors.append(Prior(key, make_pose(block, poses[index, :3, 3] - offsets[index]), root))
        return priors

    def _linearised(self, graph: KeyframeGraph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The keyframes' poses, the antenna in each one's frame and units, and how far it is from the fix."""
        poses = np.array([graph.poses[key] for key in self._keys])
        units_m = self._unit_m * np.linalg.norm(poses[:, :3, 0], axis=1)
        antennas = self._rows["camera"] + self._rows["lever_m"] / units_m[:, None]
        return (
            poses,
            antennas,
            np.einsum("nij,nj->ni", poses[:, :3, :3], antennas) + poses[:, :3, 3] - self._targets,
        )


def excerpt(
    graph: KeyframeGraph, keys: Collection[int], slack: float, *, metric: bool, as_placed: bool
) -> KeyframeGraph:
    """A copy of those keyframes and their neighbours, to be bent. Its links' sigmas are times `slack`.

    A baseline that is a little off stretches every step alike. So `metric` keyframes get a scale too, at
    first the one by which their steps are stretched already. With `as_placed`, the present relative poses
    stand in for the measured ones.
    """
    edges, copy = graph.edges_of(keys), KeyframeGraph()
    steps = [
        graph.relative(*ends) if as_placed else graph.measurements[ends].first_from_second for ends in edges
    ]
    placed = sum(np.linalg.norm(graph.poses[a][:3, 3] - graph.poses[b][:3, 3]) for a, b in edges)
    measured = sum(np.linalg.norm(step[:3, 3]) for step in steps)
    gain = float(placed / measured) if metric and measured else 1.0
    for key in {*keys, *(key for ends in edges for key in ends)}:
        copy.add(key, with_scale(graph.poses[key], gain))
    for (first, second), step in zip(edges, steps, strict=True):
        covariance = slack**2 * graph.measurements[first, second].covariance
        copy.measurements[first, second] = Measurement(step, covariance)
        copy.neighbours[first].append(second)
        copy.neighbours[second].append(first)
    return copy


def bend(
    graph: KeyframeGraph,
    free: Collection[int],
    factors: Factors,
    others: Sequence[Prior],
    widths: Sequence[bool],
) -> None:
    """Reweighted least squares, with a round for each of `widths`: whether its kernel is widened."""
    for widened in widths:
        optimise(graph, free, metric=False, priors=[*factors.priors(graph, widened=widened), *others])
