"""Matches a new keyframe with old ones, and joins the front end's map where they show one place."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from wam_ros.core.events import Correspondences, Kind, LoopVerdict, RelativePose
from wam_ros.core.table import rows_of
from wam_ros.estimator.footing import UNKNOWN_UNIT
from wam_ros.frontend.insertion import Match
from wam_ros.frontend.jobs import Result, Revisited
from wam_ros.geometry.extent import inlier_points, is_one_board
from wam_ros.geometry.similarity import Measurement, scale_of, with_scale
from wam_ros.loops.detector import Loop, LoopDetector, verify_loop
from wam_ros.loops.odds import CONVINCING, fit, scene_distance, way_of
from wam_ros.mapping import messages
from wam_ros.mapping.keyframe import Features, MapKeyframe
from wam_ros.mapping.local_mapper import LocalMapper
from wam_ros.mapping.pairs import Pair, make_pair
from wam_ros.mapping.store import KeyframeStore

_SHARED_LANDMARKS = 0.15  # a keyframe that has this share of the new one's landmarks is no revisit
_RECENT_LINKS = 3  # nor are this many of those fewest links away
_LINKED = 2  # links. Once a loop has brought a candidate this near, matching it too adds next to nothing.
_UNUSED_KEPT = 256


class LoopCloser:
    """Every loop that geometry verifies is published. The front end builds on one if the way that the camera
    came is evidence enough, and from the back end's verdict on, only if that accepts it."""

    def __init__(self, local_mapper: LocalMapper, store: KeyframeStore, match: Match) -> None:
        self._map, self._store, self._match = local_mapper, store, match
        memory = local_mapper.config.memory
        self.detector = LoopDetector(local_mapper.graph, (memory.max_mb << 20) // 3, memory.directory)
        self._retired: set[int] = set()  # or discarded, but still in use here
        self._unused: OrderedDict[tuple[int, int], Measurement] = OrderedDict()
        self._is_judged = False  # whether a back end has been heard
        self.newest = self.centre = 0  # keyframes: this run's last, and the one nearest to the tracker

    def search(
        self, keyframe: MapKeyframe, lost_at: int | None, hurried: Callable[[], bool]
    ) -> Iterator[list[Result]]:
        """Yields after each candidate. All but the first give way to a new keyframe.

        Loops into another map come together at the end, since each may be the others' rival.
        """
        config, encoding = self._map.config, self._store.encoding(keyframe)
        lost_at = lost_at if lost_at in self._map.graph.poses else None
        candidates = self.detector.candidates(
            keyframe, encoding, self._covisible(keyframe), config.loop, lost_at
        )
        graph, loops, joins = self._map.graph, list[Loop](), list[Loop]()
        for rank, key in enumerate(candidates):
            if (rank > 0 and hurried()) or len(loops) > config.loop.candidates:
                break
            if loops and key in graph.within(keyframe.id, _LINKED):
                continue
            if not graph.within(key, 1).isdisjoint(own.ends[0] for own in joins):
                continue  # the same place again, where another might be a rival
            old = self._store.get(key)
            loop = old and verify_loop(
                make_pair(old, keyframe, self._match(old, keyframe)), config.loop.min_inliers
            )
            if not loop:
                self.detector.note_unmatched(key)
            if loop and graph.connected(key, keyframe.id):
                loops.append(loop)
                yield self._close(loop)
            else:
                joins += [loop] if loop else []
                yield []
        if joins:
            may_join = not self._is_judged and self._show_one_place(joins)
            yield [result for loop in joins for result in self._close(loop, may_join=may_join)]
        # A look-alike of a known place is a place of its own.
        known = (loop.adds_no_place for loop in loops + joins if loop.ends in graph.measurements)
        if not any(known) and not config.map.localise_only:
            self.detector.places.add(keyframe.id, encoding, keyframe.frame.stamp_ns)

    def loops_into(self, others: set[int], keyframe: MapKeyframe) -> Iterator[Correspondences | RelativePose]:
        """For a keyframe of one saved map, its loops with another's. They change nothing here."""
        places, config = self.detector.places, self._map.config.loop
        encoding, allowed = self._store.encoding(keyframe), np.isin(places.keys, list(others))
        for old in filter(None, map(self._store.get, places.similar(encoding, allowed, config.candidates))):
            if loop := verify_loop(make_pair(old, keyframe, self._match(old, keyframe)), config.min_inliers):
                yield from _messages(loop, self._map.name_landmarks(loop.pair, loop.estimate.inliers))

    def is_untried(self, ends: tuple[int, int]) -> bool:
        return ends not in self._unused and ends[0] not in self._map.graph.neighbours.get(ends[1], ends)

    def propose(self, loops: list[Loop]) -> list[Result]:
        """Publishes loops together, and builds on none until the back end accepts it."""
        edges: list[Correspondences | RelativePose] = []
        for loop in loops:
            if loop.ends[0] in self._map.graph.poses and self.is_untried(loop.ends):
                matches, pose = _messages(loop, self._map.name_landmarks(loop.pair, loop.estimate.inliers))
                self._set_aside(loop.ends, Measurement.of(pose))
                edges += [matches, pose]
        return [Revisited(edges, True)] if edges else []

    def defer_to_verdicts(self) -> None:
        """There is a back end, which knows better whether two maps join."""
        self._is_judged = True

    def retire(self, key: int) -> None:
        if key in self._map.graph.poses:
            self.detector.places.remove(key)
            self._retired.add(key)

    def hear(self, verdict: LoopVerdict) -> list[Result]:
        """Gives the tracker another map if the change concerns the one that it has."""
        ends, graph = (verdict.keyframe0, verdict.keyframe1), self._map.graph
        self._is_judged = True
        if not all(key in graph.poses for key in ends):
            return []
        if verdict.accepted and ends in self._unused:
            self._map.link(*ends, self._unused.pop(ends))
        elif not verdict.accepted and ends in graph.measurements:
            self._set_aside(ends, graph.measurements[ends])
            graph.unlink(*ends)
            # What the window has learnt across a measurement that was wrong is wrong too.
            if ends[1] in self._map.window.keyframes and not graph.connected(*ends):
                self._restart_window()
        else:
            return []
        if not self.newest:
            return []
        if self._map.in_snapshot.isdisjoint(ends) and graph.connected(self.centre, self.newest):
            return []
        # A join may have been refused for what stood in the view, which a later look will be free of.
        doubts: list[Result] = [] if graph.connected(*ends) else [Revisited([], True)]
        return [*self.recentre(self.centre), *doubts]

    def recentre(self, key: int) -> list[Result]:
        """A keyframe that a verdict has parted from the newest is not where the camera is."""
        graph = self._map.graph
        self.centre = key if key in graph.poses and graph.connected(key, self.newest) else self.newest
        return [snapshot] if (snapshot := self._map.snapshot(self.centre)) else []

    def note_inserted(self, newest: int) -> None:
        """The tracker now needs nothing but that keyframe's snapshot, so retired keyframes can go."""
        local, self.newest, self.centre = self._map, newest, newest
        for key in sorted(self._retired - local.in_snapshot - local.window.poses.keys()):
            self._retired.remove(key)
            for ends in [ends for ends in self._unused if key in ends]:
                del self._unused[ends]
            _, added = local.graph.remove(key, local.graph.poses if local.config.map.localise_only else ())
            local.forget(key)
            self._store.remove(key)
            for ends in added:  # for a back end that starts later
                first, second = map(self._store.message, ends)
                if first and second:
                    self._store.record(local.graph.measurements[ends].as_loop(first, second))

    def _restart_window(self) -> None:
        if newest := self._store.get(self.newest):
            self._map.restart_window(newest)

    def _covisible(self, keyframe: MapKeyframe) -> set[int]:
        graph, features = self._map.graph, keyframe.features
        own = features.landmark[features.views > 1]
        nearest = graph.nearest([keyframe.id], 4 * _RECENT_LINKS)
        covisible = {*nearest[:_RECENT_LINKS], *graph.neighbours[keyframe.id]}
        for other in filter(None, map(self._store.in_memory, nearest)):
            if len(own) and (rows_of(own, other.features.landmark) >= 0).mean() > _SHARED_LANDMARKS:
                covisible.add(other.id)
        return covisible

    def _show_one_place(self, joins: list[Loop]) -> bool:
        """Without a back end, this is all that is known of whether a fix is unique."""
        graph, measured = self._map.graph, [Measurement.of(_messages(loop, loop.pair)[1]) for loop in joins]
        for loop, measurement in zip(joins, measured, strict=True):
            if path := graph.path(loop.ends[0], joins[0].ends[0]):
                way = way_of([*graph.steps(path), measured[0]])
                if fit(way, measurement, 1 / loop.pair.keyframe1.typical_inverse_depth) < 0:
                    return False
        return True

    def _close(self, loop: Loop, *, may_join: bool = False) -> list[Result]:
        local, graph, estimate = self._map, self._map.graph, loop.estimate
        way = way_of(graph.steps(path)) if (path := graph.path(*loop.ends)) else None
        if way and loop.log_scale_variance >= UNKNOWN_UNIT**2:  # its landmarks must be in the keyframe's unit
            loop = replace(loop, scale_ratio=scale_of(way.first_from_second))
        pair = local.name_landmarks(loop.pair, estimate.inliers)
        old, new, depths1 = pair.keyframe0, pair.keyframe1, loop.depths1
        matches, pose = _messages(loop, pair)
        ends, measurement = (old.id, new.id), Measurement.of(pose)
        if way:
            doubted = fit(way, measurement, scene_distance(matches)) < CONVINCING
        else:
            points = inlier_points(matches, old.frame.calibration)
            doubted = not may_join or is_one_board(points, metric=old.frame.metric)
        seen = Features.of(pair.rows.landmark, pair.rows.points1, depths1, 2)[estimate.inliers]
        if doubted:
            self._set_aside(ends, measurement)
            new.features = new.features.extended(replace(seen, trusted=np.zeros(len(seen), bool)))
            return [Revisited([matches, pose], doubted)]
        # The window does not get its pixels, since it would hold the old keyframe as exact. Each lane of a
        # survey would then follow the last one's errors and amplify them, as the cars of a convoy do.
        new.features = new.features.extended(seen)
        local.link(*ends, measurement)
        snapshot = local.snapshot(new.id)
        return [Revisited([matches, pose], doubted), *([snapshot] if snapshot else [])]

    def _set_aside(self, ends: tuple[int, int], measurement: Measurement) -> None:
        self._unused[ends] = measurement
        if len(self._unused) > _UNUSED_KEPT:
            self._unused.popitem(last=False)


def _messages(loop: Loop, pair: Pair) -> tuple[Correspondences, RelativePose]:
    estimate = loop.estimate
    matches = messages.correspondences(pair, estimate.inliers, (estimate.depths0, loop.depths1))
    similarity = with_scale(estimate.camera0_from_camera1, loop.scale_ratio)
    return matches, messages.relative_pose(
        matches, Kind.LOOP, estimate.scale, similarity, estimate.covariance, loop.log_scale_variance
    )
