"""Matches a new keyframe with old ones, and joins the front end's map where they show one place."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from wam_ros.core.events import Kind, LoopVerdict
from wam_ros.frontend.insertion import Match
from wam_ros.frontend.jobs import Result, Revisited
from wam_ros.geometry.camera import focal_px
from wam_ros.geometry.reprojection import InverseDepths, reproject_rays
from wam_ros.geometry.rigid import invert
from wam_ros.geometry.similarity import Measurement, rigid_part, with_scale
from wam_ros.loops.detector import Loop, LoopDetector, verify_loop
from wam_ros.mapping import messages
from wam_ros.mapping.edges import agreeing_matches, link_by_window
from wam_ros.mapping.keyframe import Features, MapKeyframe
from wam_ros.mapping.local_mapper import LocalMapper
from wam_ros.mapping.pairs import make_pair
from wam_ros.mapping.store import KeyframeStore

_SHARED_LANDMARKS = 0.15  # a keyframe that has this share of the new one's landmarks is no revisit
_RECENT_LINKS = 3  # nor are this many of those fewest links away
_SHORT_PATH = 8  # keyframes. So few know their relative pose better than one pair of views does.
_UNUSED_KEPT = 256


class LoopCloser:
    """Every loop that geometry verifies is published. The front end builds on one if it fits the way that the
    camera came, and from the back end's verdict on, only if that accepts it."""

    def __init__(self, local_mapper: LocalMapper, store: KeyframeStore, match: Match) -> None:
        self._map, self._store, self._match = local_mapper, store, match
        self.detector = LoopDetector(local_mapper.graph, (local_mapper.config.memory.max_mb << 20) // 3)
        self._unused: OrderedDict[tuple[int, int], Measurement] = OrderedDict()

    def search(
        self, keyframe: MapKeyframe, lost_at: int | None, hurried: Callable[[], bool]
    ) -> Iterator[list[Result]]:
        """Yields after each candidate. All but the first give way to a new keyframe."""
        config, descriptors = self._map.config, self._store.encoding(keyframe).descriptors
        candidates = self.detector.candidates(
            keyframe, descriptors, self._covisible(keyframe), config.loop, lost_at
        )
        known_place, found = False, 0
        for rank, key in enumerate(candidates):
            if (rank > 0 and hurried()) or found > config.loop.candidates:
                break
            old = self._store.get(key)
            loop = old and verify_loop(
                make_pair(old, keyframe, self._match(old, keyframe)), config.loop.min_inliers
            )
            if loop:
                known_place, found = known_place or loop.adds_no_place, found + 1
            yield self._close(loop) if loop else []
        if not known_place and not config.map.localise_only:
            self.detector.places.add(keyframe.id, descriptors)

    def hear(self, verdict: LoopVerdict) -> list[Result]:
        """Gives the tracker another map if the change concerns the one that it has."""
        ends, graph = (verdict.keyframe0, verdict.keyframe1), self._map.graph
        if verdict.accepted and ends in self._unused:
            self._map.link(*ends, self._unused.pop(ends))
        elif not verdict.accepted and ends in graph.measurements:
            self._set_aside(ends, graph.measurements[ends])
            graph.unlink(*ends)
        else:
            return []
        snapshot = self._map.snapshot(ends[1]) if ends[1] in self._map.in_snapshot else None
        return [snapshot] if snapshot else []

    def _covisible(self, keyframe: MapKeyframe) -> set[int]:
        graph, features = self._map.graph, keyframe.features
        own = features.landmark[features.views > 1]
        nearest = graph.nearest([keyframe.id], 4 * _RECENT_LINKS)
        covisible = {*nearest[:_RECENT_LINKS], *graph.neighbours[keyframe.id]}
        for other in filter(None, map(self._store.in_memory, nearest)):
            if len(own) and np.isin(own, other.features.landmark).mean() > _SHARED_LANDMARKS:
                covisible.add(other.id)
        return covisible

    def _close(self, loop: Loop) -> list[Result]:
        local, graph, estimate = self._map, self._map.graph, loop.estimate
        pair = local.name_landmarks(loop.pair, estimate.inliers)
        old, new = pair.keyframe0, pair.keyframe1
        depths1 = InverseDepths(
            estimate.depths1.value * loop.scale_ratio, estimate.depths1.sigma * loop.scale_ratio
        )
        matches = messages.correspondences(pair, estimate.inliers, (estimate.depths0, depths1))
        pose = messages.relative_pose(
            matches, Kind.LOOP, estimate.scale, with_scale(estimate.camera0_from_camera1, loop.scale_ratio),
            estimate.covariance, loop.log_scale_variance,
        )  # fmt: skip
        ends, measurement = (old.id, new.id), Measurement.of(pose)
        path = graph.path(*ends) if graph.connected(*ends) else []
        doubted = bool(path) and not graph.allows(path, measurement)
        seen = Features.of(pair.rows.landmark, pair.rows.points1, depths1, 2)[estimate.inliers]
        if doubted:
            self._set_aside(ends, measurement)
            new.features = new.features.extended(replace(seen, trusted=np.zeros(len(seen), bool)))
            return [Revisited([matches, pose], doubted)]
        if (
            path
            and new.id in local.window.keyframes
            and (len(path) <= _SHORT_PATH or self._agrees_with_map(loop))
        ):
            local.observe(pair, estimate.depths0)
            local.optimise(new, 2 * new.frame.max_error_px)
            matches, covariance = agreeing_matches(pair), local.window.relative_covariance(*ends)
            pose = link_by_window(local, matches, new, Kind.LOOP, estimate.scale, covariance)
        else:
            new.features = new.features.extended(seen)
            local.link(*ends, measurement)
        snapshot = local.snapshot(new.id)
        return [Revisited([matches, pose], doubted), *([snapshot] if snapshot else [])]

    def _agrees_with_map(self, loop: Loop) -> bool:
        """Whether the drift is so small that the window can take the loop's pixels like any others."""
        old, new, inliers = loop.pair.keyframe0, loop.pair.keyframe1, loop.estimate.inliers
        new_from_old = invert(rigid_part(self._map.graph.relative(old.id, new.id)))
        rows = loop.pair.unskewed().rows[inliers]
        view = reproject_rays(new_from_old, rows.rays0, loop.estimate.depths0.value[inliers])
        error = np.linalg.norm(view.seen[:, :2] - rows.rays1, axis=1)
        return bool(np.median(error) * focal_px(new.frame.calibration) < new.frame.max_error_px)

    def _set_aside(self, ends: tuple[int, int], measurement: Measurement) -> None:
        self._unused[ends] = measurement
        if len(self._unused) > _UNUSED_KEPT:
            self._unused.popitem(last=False)
