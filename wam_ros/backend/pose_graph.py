"""The pose graph: which measurements to believe, and how much of the map each one has to move."""

import math
from collections import Counter, deque
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from wam_ros.backend.optimiser import optimise
from wam_ros.core.events import Kind
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.similarity import Measurement, difference

Ends = tuple[int, int]

_FIRST_REGION = 24  # keyframes that a loop moves at first; more follow until it fits
_FITS_CHI2 = 30.0
_WRONG_CHI2 = 150.0
_ROUNDS = 4
_DOUBTED_KEPT = 24
_AGREEMENT_LINKS = 40  # two loops can vouch for each other over a path this long
_OVERRULING = 4  # loops that agree, against a path that has no weaker loop to blame


class PoseGraph:
    """Sequential poses are believed. A loop must fit the path between its ends, or outvote it.

    Measurements never change, and a rejected one is kept, so that every decision can be taken back.
    """

    def __init__(self) -> None:
        self.graph = KeyframeGraph()
        self.loops: set[Ends] = set()  # those accepted
        self.held: set[int] = set()  # keyframes that may not move
        self.loaded: set[int] = set()  # only `settle_all` moves them within their map
        self.anchors: dict[int, int] = {}  # the keyframes that hold saved maps' frames, each with its rank
        self.decided: dict[Ends, bool] = {}  # whether each loop is accepted, for those not told yet
        self._rejected: dict[Ends, Measurement] = {}
        self._relative: set[int] = set()  # keyframes whose units are not metres
        self._support = Counter[Ends]()
        self._doubted: deque[tuple[Ends, Measurement]] = deque(maxlen=_DOUBTED_KEPT)
        self._unsettled: list[Ends] = []

    def add_keyframe(self, key: int, pose: np.ndarray, *, metric: bool) -> None:
        self.graph.add(key, pose)
        if not metric:
            self._relative.add(key)

    def fix_frames(self, anchors: Iterable[int]) -> None:
        """From now on, each of these keyframes moves only when its map joins that of an earlier one."""
        for key in anchors:
            self.anchors.setdefault(key, len(self.anchors))

    def precedence(self, key: int) -> tuple[float, int]:
        """Of two maps that join, the one with the lesser value keeps its frame: saved first, then larger."""
        members = self.graph.map_of(key)
        return self.anchors.get(members[0], math.inf), -len(members)

    def add_sequential(self, ends: Ends, measurement: Measurement) -> None:
        while self.graph.connected(*ends):  # a loop came first
            path = self.graph.path(*ends)
            if self.graph.allows(path, measurement) or not self._evict(path, np.inf):
                self._unsettled.append(ends)
                break
        first, second = (self.precedence(key)[0] for key in ends)
        self.graph.link(*ends, measurement, move_first=second < first)

    def add_loop(self, ends: Ends, measurement: Measurement) -> None:
        if not self.graph.connected(*ends):
            self._accept(ends, measurement)
            return
        path = self.graph.path(*ends)
        if self.graph.allows(path, measurement):
            self._support.update(self._loops_on(path))
            self._support[ends] += 1
            self._accept(ends, measurement)
            return
        self._doubted.append((ends, measurement))
        self._rejected[ends], self.decided[ends] = measurement, False
        allies = [entry for entry in self._doubted if self._agree(entry, (ends, measurement))]
        votes = len({second for (_, second), _ in allies})
        if votes < 2:
            return
        while self.graph.connected(*ends) and not self.graph.allows(
            path := self.graph.path(*ends), measurement
        ):
            if not self._evict(path, votes - 1):
                if votes < _OVERRULING:
                    return
                break
        for entry in allies:
            if entry in self._doubted:
                self._doubted.remove(entry)
            self._support[entry[0]] += votes - 1
            self._accept(*entry)

    def restore(self, ends: Ends, measurement: Measurement, kind: Kind) -> None:
        """Takes a saved map's measurement without question."""
        first, second = map(self.precedence, ends)
        self.graph.link(*ends, measurement, move_first=second < first)
        if kind == Kind.LOOP:
            self.loops.add(ends)
            self._support[ends] = _OVERRULING

    def settle(self) -> list[int]:
        """Optimises around the new loops: near them if that makes them fit, else ever more widely.

        Returns the keyframes that it took.
        """
        pending = [ends for ends in self._unsettled if ends in self.graph.measurements]
        self._unsettled, count = [], _FIRST_REGION + 2 * len(pending)
        starts = [key for ends in pending for key in ends]
        strain = sum(map(self._chi2, pending))  # what the new loops add to the graph's cost
        while pending:
            region = self.graph.nearest(starts, count)
            edges = self.graph.edges_of(region)
            before = sum(map(self._chi2, edges))
            self._optimise([key for key in region if key not in self.loaded])
            relief = before - sum(map(self._chi2, edges))
            stuck = count > 16 * _FIRST_REGION and relief < 0.05 * strain
            strain -= relief
            if len(region) < count or strain < _FITS_CHI2 * len(pending) or stuck:
                return region
            count *= 4
        return []

    def settle_all(self) -> None:
        """Optimises every map, and judges every loop again by how it fits the result, until none changes."""
        self._unsettled = []
        for _ in range(_ROUNDS):
            for members in self.graph.maps():
                self._optimise(members, iterations=30)
            chi2 = {ends: self._chi2(ends) for ends in sorted(self.loops)}
            limit = max(_WRONG_CHI2, max(chi2.values(), default=0.0) / 10)
            wrong = [ends for ends, value in chi2.items() if value > limit]
            right = [
                ends
                for ends, measurement in self._rejected.items()
                if self.graph.connected(*ends) and self._misfit(ends, measurement) < _FITS_CHI2
            ]
            if not wrong and not right:
                break
            for ends in wrong:
                self._remove(ends)
            for ends in right:
                self._accept(ends, self._rejected[ends])
        self._unsettled = []

    def free(self, keys: list[int]) -> list[int]:
        return [key for key in keys if key not in self.held and self.graph.map_of(key)[0] != key]

    def is_metric(self, region: list[int]) -> bool:
        """Whether every keyframe that the region's measurements touch has depth in metres."""
        return self._relative.isdisjoint(other for key in region for other in self.graph.neighbours[key])

    def _optimise(self, region: list[int], iterations: int = 10) -> None:
        optimise(self.graph, self.free(region), metric=self.is_metric(region), iterations=iterations)

    def _accept(self, ends: Ends, measurement: Measurement) -> None:
        if ends in self.loops:
            return
        self._rejected.pop(ends, None)
        self.decided[ends] = True
        first, second = map(self.precedence, ends)
        if self.graph.connected(*ends):
            self._unsettled.append(ends)
        self.graph.link(*ends, measurement, move_first=second < first)
        self.loops.add(ends)

    def _remove(self, ends: Ends) -> None:
        self.loops.remove(ends)
        self._rejected[ends], self.decided[ends] = self.graph.measurements[ends], False
        self.graph.unlink(*ends)

    def _evict(self, path: list[int], support: float) -> bool:
        """Removes the path's least supported loop, if it has less than `support`."""
        weakest = min(self._loops_on(path), key=self._support.__getitem__, default=None)
        if weakest is None or self._support[weakest] >= support:
            return False
        self._remove(weakest)
        return True

    def _loops_on(self, path: list[int]) -> list[Ends]:
        return [ends for a, b in pairwise(path) for ends in ((a, b), (b, a)) if ends in self.loops]

    def _agree(self, one: tuple[Ends, Measurement], other: tuple[Ends, Measurement]) -> bool:
        (a0, a1), (b0, b1) = one[0], other[0]
        graph = self.graph
        if not (graph.connected(a0, b0) and graph.connected(a1, b1)):
            return False
        before, after = graph.path(b0, a0), graph.path(a1, b1)
        if len(before) + len(after) > _AGREEMENT_LINKS:
            return False
        return other[1].misfit(graph.along(before) @ one[1] @ graph.along(after)) < _WRONG_CHI2

    def _chi2(self, ends: Ends) -> float:
        return self._misfit(ends, self.graph.measurements[ends])

    def _misfit(self, ends: Ends, measurement: Measurement) -> float:
        error = difference(np.linalg.solve(measurement.first_from_second, self.graph.relative(*ends)))
        return float(error @ np.linalg.solve(measurement.covariance, error))
