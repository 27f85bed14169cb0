"""Which keyframes a map can do without, so that it grows with the building and not with time."""

from collections import OrderedDict, deque
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from itertools import count, permutations

import numpy as np

from wam_ros.backend.archive import Archive, Ends
from wam_ros.backend.pose_graph import PoseGraph
from wam_ros.core.config import Config, KeyframeConfig
from wam_ros.core.events import Kind, RelativePose
from wam_ros.geometry.rigid import invert
from wam_ros.geometry.similarity import rigid_part, scale_of
from wam_ros.loops.verification import contradictions
from wam_ros.mapping.covisibility import view_change
from wam_ros.mapping.store import stored_frame

_SETTLING = 3  # a keyframe is judged once this many have followed it, so that its loops have come
_KEPT_BEYOND_WINDOW = 16  # of its own keyframes, by a run that only localises
_SEARCHED = 150  # keyframes, by links
_SAME_VIEW = 1.1  # the front end takes a keyframe at a change of 1, by its own estimate of the distance
_WIDER = 2.0  # a fast pass leaves keyframes this much further apart, and the gaps hold nothing new
_COMPARED = 6
_LOOKS_A_VIEW = 3  # such as by day, by lamplight, and with the doors shut
_REVISIT_NS = 60 * 10**9
_ALIKE_BELOW, _GONE_ABOVE = 0.15, 0.3  # shares of an image
_ALIKE_INLIERS = 3  # times those that a loop needs: without depth, the sign that a place looks as it did


class Retirement:
    """A keyframe is retired if an older one shows the same, if a newer one sees through what it shows, or if
    its view has too many looks and this one has been out of use longest."""

    def __init__(
        self, config: Config, archive: Archive, pose_graph: PoseGraph, age: Callable[[int], tuple[int, int]]
    ) -> None:
        self._config, self._archive, self._age = config, archive, age
        self._pose_graph, self._graph = pose_graph, pose_graph.graph
        self._waiting: deque[int] = deque()
        self._inliers: dict[Ends, int] = {}
        self._sequential: set[Ends] = set()
        self._used: dict[int, int] = {}
        self._clock = count(1)

    def expect(self, keys: Iterable[int]) -> None:
        self._waiting.extend(keys)

    def expect_again(self, loaded: list[int]) -> None:
        """The last keyframes of the run that saved a map may not have been judged."""
        self._waiting.extend(loaded[-_SETTLING:])

    def note_pose(self, pose: RelativePose) -> None:
        self._inliers[pose.keyframe0, pose.keyframe1] = pose.inliers
        if pose.kind == Kind.SEQUENTIAL:
            self._sequential.add((pose.keyframe0, pose.keyframe1))

    def note_use(self, key: int) -> None:
        self._used[key] = next(self._clock)

    def forget(self, key: int, named: list[Ends]) -> None:
        self._used.pop(key, None)
        self._sequential.difference_update(named)
        for ends in named:
            self._inliers.pop(ends, None)

    def dispensable_neighbours(self, key: int) -> Container[int]:
        """A sequential pose without matches only repeats the way through the map."""
        if self._config.map.localise_only:
            return self._graph.poses
        edges = (ends for ends in self._graph.edges_of([key]) if ends in self._sequential)
        return {ends[ends[0] == key] for ends in edges if not self._inliers[ends]}

    def due(self, latest: int | None, *, final: bool = False) -> Iterator[int]:
        """Each must be retired before the next is asked for."""
        if latest is None:  # a map that has only been loaded stays as it is
            return
        lone = [key for key in self._pose_graph.judge.adrift if not self._graph.neighbours[key]]
        yield from (key for key in sorted(lone) if self._may_go(key, latest))
        localising = self._config.map.localise_only
        kept = self._config.backend.window + _KEPT_BEYOND_WINDOW if localising else 0 if final else _SETTLING
        while len(self._waiting) > kept:
            key = self._waiting.popleft()
            found = [key] if localising else self._judge(key, thorough=False)
            yield from (own for own in found if self._may_go(own, latest))

    def superfluous(self, keys: list[int], latest: int | None) -> Iterator[int]:
        for key in keys:
            yield from (own for own in self._judge(key, thorough=True) if self._may_go(own, latest))

    def _may_go(self, key: int, latest: int | None) -> bool:
        """The next keyframe will go on from the latest, or from another camera's of the same instant."""
        keyframes = self._archive.keyframes
        if key not in keyframes or key in self._pose_graph.anchors:
            return False
        # Its neighbours may need a link, and two keyframes have one pose at most, which might be rejected.
        pairs = permutations(self._graph.neighbours[key], 2)
        if not self._config.map.localise_only and any(
            self._archive.has_pose(ends) and ends not in self._graph.measurements for ends in pairs
        ):
            return False
        return latest is None or keyframes[key].stamp_ns != keyframes[latest].stamp_ns

    def _judge(self, key: int, *, thorough: bool) -> list[int]:
        if key not in self._graph.poses:
            return []
        counts = self._shows_same if thorough else self._is_revisit
        twins = [other for other in self._same_views(key) if counts(other, key)]
        # While a keyframe goes on from the last, its tracks are what closes a loop.
        followed = any(
            ends[1] == key and ends in self._sequential and self._inliers[ends]
            for ends in self._graph.edges_of([key])
        )
        compared = {twin: self._compare(twin, key) for twin in twins[:_COMPARED]}
        gone = [twin for twin, (_, seen_through) in compared.items() if seen_through]
        for twin in (twin for twin, (alike, _) in compared.items() if alike):
            if thorough or not followed or twin in self._pose_graph.loaded:
                return [*gone, key]
        looks = [twin for twin in compared if twin not in gone and self._shows_same(twin, key)]
        unused = sorted(looks, key=lambda twin: (self._used.get(twin, 0), self._age(twin)))
        return gone + unused[: max(0, len(looks) + 1 - _LOOKS_A_VIEW)]

    def _is_revisit(self, old: int, new: int) -> bool:
        keyframes = self._archive.keyframes
        if old in self._pose_graph.loaded and keyframes[old].segment != keyframes[new].segment:
            return True
        return abs(keyframes[new].stamp_ns - keyframes[old].stamp_ns) > _REVISIT_NS

    def _same_views(self, key: int) -> list[int]:
        """The older keyframes whose view is nearly that of `key`, the nearest first."""
        older = [
            other for other in self._graph.nearest([key], _SEARCHED) if self._age(other) < self._age(key)
        ]
        limits = self._config.keyframe
        change = self._view_change(
            older, key, replace(limits, max_parallax_deg=_WIDER * limits.max_parallax_deg)
        )
        return [older[index] for index in np.argsort(change, kind="stable") if change[index] < _SAME_VIEW]

    def _shows_same(self, twin: int, key: int) -> bool:
        """Keyframes of one pass are a change of 1 apart, and are not looks of one view."""
        return bool(self._view_change([twin], key, self._config.keyframe)[0] < 0.7)

    def _view_change(self, others: list[int], key: int, limits: KeyframeConfig) -> np.ndarray:
        lens, poses = self._archive.keyframes[key].calibration, self._graph.poses
        # Its own matches may all have gone with keyframes that were retired.
        depths = (own for near in self._graph.nearest([key], _COMPARED) if (own := self._typical_depth(near)))
        if not others or lens is None or not (depth := next(depths, None)):
            return np.full(len(others), np.inf)
        placed = np.array([rigid_part(poses[other]) for other in others])
        return view_change(placed, rigid_part(poses[key]), lens, 1 / depth, limits)

    def _typical_depth(self, key: int) -> float | None:
        """In the map's units."""
        for ends in sorted(self._graph.edges_of([key]), key=lambda ends: -self._inliers.get(ends, 0))[:1]:
            if matches := self._archive.correspondences(ends):
                depths = (matches.depth0 if ends[0] == key else matches.depth1)[matches.inlier]
                if (known := np.isfinite(depths) & (depths > 0)).any():
                    return float(np.median(depths[known])) * scale_of(self._graph.poses[key])
        return None

    def _compare(self, old: int, new: int) -> tuple[bool, bool]:
        """Whether the two look alike, and whether much of what the old one shows has gone."""
        before, now = (stored_frame(self._archive.with_pictures(key), self._config) for key in (old, new))
        if before is None or now is None:
            return now is None, False
        if not (before.metric and now.metric):
            return self._inliers.get((old, new), 0) >= _ALIKE_INLIERS * self._config.loop.min_inliers, False
        old_from_new = rigid_part(self._graph.relative(old, new))
        appeared, unlike = contradictions(before, now, old_from_new)
        gone = contradictions(now, before, invert(old_from_new))[0]
        return max(appeared, unlike, gone) < _ALIKE_BELOW, gone > _GONE_ABOVE


class Heirs:
    """Where retired keyframes lay, against those that outlived them."""

    def __init__(self, most: int | None) -> None:
        self._most = most
        self._places: OrderedDict[int, tuple[int, np.ndarray] | None] = OrderedDict()

    def __contains__(self, key: int) -> bool:
        return key in self._places

    def add(self, key: int, place: tuple[int, np.ndarray] | None) -> None:
        self._places[key] = place
        if self._most is not None and len(self._places) > self._most:
            self._places.popitem(last=False)

    def follow(self, key: int, keyframe_from_camera: np.ndarray) -> tuple[int, np.ndarray]:
        """The same pose against the keyframe's last heir."""
        while place := self._places.get(key):
            key, keyframe_from_camera = place[0], rigid_part(place[1] @ keyframe_from_camera)
        return key, keyframe_from_camera
