"""Turns each map so that z is up, and scales it to metres, by what an IMU or wheels say of its keyframes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from wam_ros.backend.optimiser import Prior, optimise
from wam_ros.backend.pose_graph import PoseGraph
from wam_ros.core.events import Alignment, Keyframe
from wam_ros.formats.map_layout import METRES_WITHIN
from wam_ros.geometry.rigid import make_pose
from wam_ros.geometry.similarity import scale_of, turn_between
from wam_ros.geometry.statistics import DECISIVE, UNUSUAL

UP = np.array([0.0, 0.0, 1.0])
_REFIT_AFTER = 1 / 16  # the share of a map that must be new or moved, so that a keyframe's cost is constant
_SHARED_ERRORS_NS = 20 * 10**9  # the estimates of such a stretch count as one
_GROSS = 0.1  # radians, or a logarithm of the scale, beyond what drift leaves
_LEAST_SIGMA = 1e-4


@dataclass(frozen=True, eq=False)
class _Estimates:
    """Of one map's keyframes, in its frame. A weight is 0 for what is unknown."""

    keys: np.ndarray  # (N,)
    up: np.ndarray  # (N, 3)
    up_weight: np.ndarray
    log_scale: np.ndarray  # of metres for each of the map's units
    scale_weight: np.ndarray

    def fit(self, preferred: np.ndarray | None = None) -> tuple[np.ndarray, float]:
        """The mean up and log scale, from the `preferred` rows if those know them."""
        up_weight, scale_weight = (
            weight * preferred if preferred is not None and (weight * preferred).any() else weight
            for weight in (self.up_weight, self.scale_weight)
        )
        up = up_weight @ self.up
        log_scale = float(np.average(self.log_scale, weights=scale_weight)) if scale_weight.any() else 0.0
        return up / np.linalg.norm(up) if up.any() else UP, log_scale


class Leveller:
    """One rotation and one scale are fitted to a whole map, which leaves its shape to the camera. Only where
    the misfit that remains shows drift do the estimates bend the map, as weak priors."""

    def __init__(self, pose_graph: PoseGraph, keyframes: Mapping[int, Keyframe]) -> None:
        self._pose_graph, self._graph, self._keyframes = pose_graph, pose_graph.graph, keyframes
        self.rows: dict[int, np.ndarray] = {}  # as in `MapLayout.alignments`
        # Whether GNSS holds a keyframe's map. It is then only turned here, and is bent along with its fixes.
        self.is_held: Callable[[int], bool] = lambda _: False
        self._fresh: set[int] = set()
        self._sizes: dict[int, int] = {}  # of each map when it was last fitted, by its anchor
        self._levelled: set[int] = set()  # anchors
        self._scaled: set[int] = set()
        # Whether tilt and scale have ever drifted. A solution without the priors of one brings it back.
        self._drifted = np.zeros(2, bool)

    def add(self, event: Alignment) -> None:
        up = event.up / np.linalg.norm(event.up) if np.isfinite(event.up_sigma) else UP
        unit = event.metres_per_unit if np.isfinite(event.log_scale_sigma) else 1.0
        row = np.array([*up, event.up_sigma, unit, event.log_scale_sigma])
        if event.keyframe in self.rows:
            self._withdraw_refuted(event.keyframe, row)
            old = self.rows.pop(event.keyframe)  # so that they stay in the order in which they came
            row[4:] = row[4:] if np.isfinite(event.log_scale_sigma) else old[4:]
        self.rows[event.keyframe] = row
        self._fresh.add(event.keyframe)

    def _withdraw_refuted(self, key: int, row: np.ndarray) -> None:
        """One that overturns a keyframe's last estimate also refutes its segment's earlier ones."""
        old, sigmas = self.rows[key], [3, 5]
        changes = np.array([np.linalg.norm(row[:3] - old[:3]), abs(np.log(row[4] / old[4]))])
        is_refuted = changes > np.maximum(DECISIVE * np.hypot(row[sigmas], old[sigmas]), _GROSS)
        if not is_refuted.any() or (own := self._keyframes.get(key)) is None:
            return
        for other in map(self._keyframes.get, list(takewhile(lambda other: other != key, self.rows))):
            if other and other.segment == own.segment:
                self.rows[other.id] = earlier = self.rows[other.id].copy()
                earlier[sigmas] = np.where(is_refuted, np.inf, earlier[sigmas])

    def restore(self, rows: Mapping[int, np.ndarray]) -> None:
        """Takes a map's that has just been loaded."""
        self.rows.update(rows)
        for anchor in {self._graph.map_of(key)[0] for key in rows}:
            estimates = self._estimates(self._graph.map_of(anchor))
            if estimates.scale_weight.any() and abs(estimates.fit()[1]) < METRES_WITHIN:
                self._scaled.add(anchor)

    def forget(self, key: int) -> None:
        self.rows.pop(key, None)
        self._sizes.pop(key, None)
        for keys in (self._fresh, self._levelled, self._scaled):
            keys.discard(key)

    def in_metres(self, key: int) -> bool:
        anchor = self._graph.map_of(key)[0]
        return anchor in self._scaled or self._keyframes[anchor].metric

    def is_level(self, key: int) -> bool:
        return self._graph.map_of(key)[0] in self._levelled

    def update(self, moved: Iterable[int]) -> bool:
        """Returns whether any map was fitted."""
        if not self.rows:
            return False
        self._fresh.update(moved)
        news = Counter(self._graph.map_of(key)[0] for key in self._fresh if key in self._graph.poses)
        fitted = False
        for anchor, count in news.items():
            members = self._graph.map_of(anchor)
            if max(count, abs(len(members) - self._sizes.get(anchor, 0))) >= _REFIT_AFTER * len(members):
                self._fit(members, final=False)
                fitted = True
        return fitted

    def finish(self) -> None:
        """After the final adjustment, whose shape it keeps over short distances."""
        for members in self._graph.maps() if self.rows else ():
            self._fit(members, final=True)

    def priors_towards(self, keys: list[int], up: np.ndarray, log_scale: float) -> list[Prior]:
        """For a solve in which the map's `up`, and the log of its unit in metres, are known."""
        if not any(key in self.rows for key in keys):
            return []
        estimates = self._estimates(keys)
        return self._towards(estimates, up, log_scale, estimates.up_weight, estimates.scale_weight)

    def _fit(self, members: list[int], *, final: bool) -> None:
        self._fresh.difference_update(members)
        self._sizes.pop(members[0], None)
        if not any(key in self.rows for key in members):
            return
        self._sizes[members[0]] = len(members)
        loaded, fixed = self._pose_graph.loaded, members[0] in self._pose_graph.anchors
        if not fixed:
            self._move_whole(members)
        if not self.is_held(members[0]) and (priors := self._priors(self._estimates(members))):
            free = [key for key in self._pose_graph.free(members) if final or key not in loaded]
            optimise(
                self._graph, free if fixed else members, metric=self._pose_graph.is_metric(members),
                priors=priors if fixed else [*priors, self._heading(members[0], priors)], as_placed=final,
            )  # fmt: skip

    def _move_whole(self, members: list[int]) -> None:
        estimates = self._estimates(members)
        up, log_scale = estimates.fit()
        gain = 1.0 if self.is_held(members[0]) else np.exp(log_scale)
        self._graph.turn_map(members[0], gain * turn_between(up, UP))
        for known, weight in ((self._levelled, estimates.up_weight), (self._scaled, estimates.scale_weight)):
            if weight.any():
                known.add(members[0])

    def _estimates(self, members: list[int]) -> _Estimates:
        keys = [key for key in members if key in self.rows]
        rows = np.array([self.rows[key] for key in keys])
        blocks = np.array([self._graph.poses[key] for key in keys])[:, :3, :3]
        scales = np.linalg.norm(blocks[:, :, 0], axis=1)
        up_weight, scale_weight = np.maximum(rows[:, [3, 5]], _LEAST_SIGMA).T ** -2.0
        if any(self._keyframes[key].metric for key in members):  # depth knows the scale better
            scale_weight = np.zeros(len(keys))
        up = np.einsum("nij,nj->ni", blocks, rows[:, :3]) / scales[:, None]
        return _Estimates(np.array(keys, np.uint64), up, up_weight, np.log(rows[:, 4] / scales), scale_weight)

    def _priors(self, estimates: _Estimates) -> list[Prior]:
        """None unless the map has drifted in tilt or scale."""
        keys = estimates.keys.tolist()
        up, log_scale = estimates.fit(np.array([key in self._pose_graph.loaded for key in keys]))
        weights = np.array([estimates.up_weight, estimates.scale_weight])
        misfits = ((estimates.up - up) ** 2).sum(axis=1) / 2, (estimates.log_scale - log_scale) ** 2
        drifted = (weights * misfits).sum(axis=1) > UNUSUAL**2 * np.count_nonzero(weights, axis=1)
        if not drifted.any():
            return []
        self._drifted |= drifted
        self._pose_graph.scale_drifts = bool(self._drifted[1])
        return self._towards(estimates, up, log_scale, *(weights * self._drifted[:, None]))

    def _towards(
        self,
        estimates: _Estimates,
        up: np.ndarray,
        log_scale: float,
        up_weight: np.ndarray,
        scale_weight: np.ndarray,
    ) -> list[Prior]:
        keys = estimates.keys.tolist()
        stretches = [self._keyframes[key].stamp_ns // _SHARED_ERRORS_NS for key in keys]
        counts, priors = Counter(stretches), []
        for index in np.flatnonzero(up_weight + scale_weight):
            key, root = keys[index], np.zeros((7, 7))
            pose, own_up = self._graph.poses[key], self.rows[key][:3]
            root[:3, :3] = np.sqrt(up_weight[index]) * (np.eye(3) - np.outer(own_up, own_up))
            root[6, 6] = np.sqrt(scale_weight[index])
            turn = turn_between(estimates.up[index], up) if up_weight[index] else np.eye(3)
            gain = np.exp(estimates.log_scale[index] - log_scale) if scale_weight[index] else 1.0
            target = make_pose(gain * turn @ pose[:3, :3], pose[:3, 3])
            priors.append(Prior(key, target, root / np.sqrt(counts[stretches[index]])))
        return priors

    def _heading(self, anchor: int, priors: list[Prior]) -> Prior:
        """Holds what the priors leave open: the position, the heading, and the tilt or the scale."""
        pose, root = self._graph.poses[anchor], np.eye(7)
        if any(prior.root[:3, :3].any() for prior in priors):
            own_up = pose[2, :3] / scale_of(pose)
            root[:3, :3] = np.outer(own_up, own_up)
        root[6, 6] = not any(prior.root[6, 6] for prior in priors)
        return Prior(anchor, pose, root / _LEAST_SIGMA)
