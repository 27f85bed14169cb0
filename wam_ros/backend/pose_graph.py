"""The pose graph: which measurements to believe, and how much of the map each one has to move."""

import math
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable

import numpy as np

from wam_ros.backend.blame import OVERRULING, Blame, Tolerance
from wam_ros.backend.evidence import Evidence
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
_WHERE_IT_WAS_LOST = Tolerance(metres=0.3)
_AGREEMENT_LINKS = 40  # two loops can vouch for each other over a path this long


class PoseGraph:
    """A loop must fit the path between its ends, or outvote it.

    Measurements never change, and a rejected one is kept, so that every decision can be taken back.
    """

    def __init__(
        self, graph: KeyframeGraph, evidence: Evidence, age: Callable[[int], tuple[int, int]]
    ) -> None:
        self.graph, self._evidence, self._age = graph, evidence, age
        self.suggested: dict[int, Tolerance] = {}  # keyframes that a user has placed, until their map joins
        self.adrift: set[int] = set()  # keyframes that were cut out, as they followed something that moved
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
        self._blame = Blame(graph, evidence, self.loops, self._support, self.loaded, self.held)

    def add_keyframe(self, key: int, pose: np.ndarray, *, metric: bool) -> None:
        self.graph.add(key, pose)
        if not metric:
            self._relative.add(key)

    def remove_keyframe(
        self, key: int, named: list[Ends], dispensable: Container[int]
    ) -> tuple[int | None, list[Ends]]:
        """As `KeyframeGraph.remove`. `named` are its measurements, the rejected ones included."""
        for ends in named:
            self.loops.discard(ends)
            for table in (self._rejected, self._support):
                table.pop(ends, None)
        self._doubted = deque((entry for entry in self._doubted if key not in entry[0]), _DOUBTED_KEPT)
        for keys in (self.loaded, self.adrift, self._relative):
            keys.discard(key)
        heir, added = self.graph.remove(key, dispensable)
        if (tolerance := self.suggested.pop(key, None)) and heir:
            self.suggested[heir] = tolerance
        self.loops.update(added)
        for ends in added:
            self._rejected.pop(ends, None)
            self._support[ends] = OVERRULING
        return heir, added

    def fix_frames(self, anchors: Iterable[int]) -> None:
        """From now on, each of these keyframes moves only when its map joins that of an earlier one."""
        for key in anchors:
            self.anchors.setdefault(key, len(self.anchors))

    def precedence(self, key: int) -> tuple[float, bool, int]:
        """Of two maps that join, the one with the lesser value keeps its frame: saved first, then larger."""
        members = self.graph.map_of(key)
        return self.anchors.get(members[0], math.inf), members[0] in self.adrift, -len(members)

    def outranks(self, key: int, other: int) -> bool:
        """By precedence, in which a later part that may have only followed a bus is not the larger."""
        if self.graph.connected(key, other):
            return False
        earlier, later = sorted(map(self.graph.map_of, (key, other)), key=lambda part: self._age(part[0]))
        challenge = *self.precedence(later[0])[:2], -self._blame.sure_size(later)
        return (challenge < self.precedence(earlier[0])) == self.graph.connected(key, later[0])

    def add_sequential(self, ends: Ends, measurement: Measurement) -> None:
        while self.graph.connected(*ends):  # a loop came first
            path = self.graph.path(*ends)
            if self.graph.allows(path, measurement) or not (
                weakest := self._blame.weakest_loop(self.graph.edges_on(path))
            ):
                self._unsettled.append(ends)
                break
            self._remove(weakest)
        first, second = (self.precedence(key)[0] for key in ends)
        self.graph.link(*ends, measurement, move_first=second < first)

    def add_loop(self, ends: Ends, measurement: Measurement) -> None:
        graph = self.graph
        if ends[0] in self.adrift and not graph.neighbours[ends[0]]:
            self._rejected[ends], self.decided[ends] = measurement, False
            return
        if graph.connected(*ends) and graph.allows(path := graph.path(*ends), measurement):
            self._support.update(self.graph.edges_on(path))
            self._support[ends] += 1
            self._accept(ends, measurement)
            return
        self._doubted.append((ends, measurement))
        self._rejected[ends], self.decided[ends] = measurement, False
        allies = [entry for entry in self._doubted if self._agree(entry, (ends, measurement))]
        one_board = self._evidence.is_one_board([own for own, _ in allies])
        votes = 0 if one_board else len({second for (_, second), _ in allies})
        anchor = graph.map_of(ends[0])[0] if graph.connected(*ends) else None
        if not (self._may_join if anchor is None else self._overrules)(ends, measurement, votes):
            return
        for entry in (entry for entry in reversed(allies) if entry[0][0] not in self.adrift):
            self._doubted.remove(entry)
            self._support[entry[0]] += max(votes - 1, 0)
            self._accept(*entry, stays=anchor)

    def suggest(self, key: int, believed: np.ndarray, given: np.ndarray, tolerance: Tolerance) -> None:
        """Takes a user's word for the pose of the camera, which is near this run's keyframe `key`."""
        graph = self.graph
        if graph.map_of(key)[0] in self.loaded:
            if tolerance.admits(believed, given):
                return
            for ends in [
                ends for ends in graph.measurements if (ends[0] in self.loaded) != (ends[1] in self.loaded)
            ]:
                self._remove(ends)
        graph.move_map(key, given @ np.linalg.inv(believed))
        self.suggested = {key: tolerance}
        self._doubted.clear()
        for ends, measurement in list(self._rejected.items()):
            joins = ends[0] in self.loaded and graph.connected(key, ends[1]) and not graph.connected(*ends)
            if joins and self._may_join(ends, measurement, 0):
                self._accept(ends, measurement)

    def restore(self, ends: Ends, measurement: Measurement, kind: Kind) -> None:
        """Takes a saved map's measurement without question."""
        if not self.graph.connected(*ends):
            self.graph.merge(*sorted(ends, key=self.precedence))
        self.graph.link(*ends, measurement)
        if kind == Kind.LOOP:
            self.loops.add(ends)
            self._support[ends] = OVERRULING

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

    def _may_join(self, ends: Ends, measurement: Measurement, votes: int) -> bool:
        """A board joins two maps only where odometry or a user had put them anyway. Against a user's word,
        it takes several loops."""
        graph, (old, new) = self.graph, ends
        placed = graph.poses[old] @ measurement.first_from_second
        for key, given in self.suggested.items():
            if graph.connected(key, new) and old in self.loaded:
                way = math.dist(graph.poses[key][:3, 3], graph.poses[new][:3, 3])
                tolerance = Tolerance(given.metres + way * given.radians, given.radians)
                return votes >= OVERRULING or tolerance.admits(graph.poses[new], placed)
        return votes > 0 or _WHERE_IT_WAS_LOST.admits(graph.poses[new], placed)

    def _overrules(self, ends: Ends, measurement: Measurement, votes: int) -> bool:
        """Removes what contradicts the loop, if its votes suffice for that. Otherwise it changes nothing."""
        graph, removed, adrift = self.graph, dict[Ends, bool](), set[int]()  # whether each was a loop
        anchor, decided = graph.map_of(ends[0])[0], dict(self.decided)
        while graph.connected(*ends) and not graph.allows(path := graph.path(*ends), measurement):
            culprits, piece = self._blame.culprits(path, measurement, votes, metric=self.is_metric(path))
            if not culprits and votes >= OVERRULING:
                break  # the path has drifted more than it claimed
            if not culprits:
                for own in removed:
                    self._link(own, self._rejected.pop(own), anchor, move=False)
                self.loops.update(own for own, was_loop in removed.items() if was_loop)
                self.decided = decided
                return False
            adrift |= piece
            for own in culprits:
                removed[own] = own in self.loops
                self._remove(own)
        self.adrift |= adrift
        return True

    def _link(self, ends: Ends, measurement: Measurement, stays: int | None, *, move: bool = True) -> None:
        """Of two maps that it joins, that of `stays` keeps its frame, or else the one with precedence."""
        first, second = (stays is not None and self.graph.connected(key, stays) for key in ends)
        move_first = second if first != second else self.outranks(*ends[::-1])
        if not move and not self.graph.connected(*ends):
            self.graph.merge(*(ends[::-1] if move_first else ends))
        self.graph.link(*ends, measurement, move_first=move_first)
        self.suggested = {
            key: given
            for key, given in self.suggested.items()
            if self.graph.map_of(key)[0] not in self.loaded
        }

    def _accept(self, ends: Ends, measurement: Measurement, stays: int | None = None) -> None:
        if ends in self.loops:
            return
        self._rejected.pop(ends, None)
        self.decided[ends] = True
        if self.graph.connected(*ends):
            self._unsettled.append(ends)
        self._link(ends, measurement, stays)
        self.loops.add(ends)

    def _remove(self, ends: Ends) -> None:
        self.loops.discard(ends)
        self._rejected[ends], self.decided[ends] = self.graph.measurements[ends], False
        self.graph.unlink(*ends)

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
