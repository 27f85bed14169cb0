"""The pose graph: which frame each map keeps, and how much of a map each measurement has to move."""

import math
from collections.abc import Callable, Container, Iterable, Mapping
from itertools import groupby

import numpy as np

from wam_ros.backend.archive import Archive, Ends
from wam_ros.backend.evidence import Evidence
from wam_ros.backend.judge import Judge
from wam_ros.backend.kidnapping import refuted_links
from wam_ros.backend.optimiser import optimise
from wam_ros.backend.rooms import Hint
from wam_ros.core.events import Keyframe, Kind
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.rigid import invert
from wam_ros.geometry.similarity import Measurement, difference, rigid_part, scale_of, with_scale
from wam_ros.geometry.statistics import DECISIVE, chi2
from wam_ros.loops.odds import CONVINCING, KNOWN_SCALE_VARIANCE, USUAL_DISTANCE, fit

_FIRST_REGION = 24  # keyframes that a loop moves at first; more follow until it fits
_REFUTED = 3 * CONVINCING  # odds against a measurement that was accepted before
_WHERE_IT_WAS_LOST = np.repeat([0.15, 0.08, 0.5], [3, 3, 1])  # sigmas: radians, metres and log scale
_BUS_KEYFRAMES, _FLAT_WEIGHT = 60, 0.1  # the most that a passing vehicle leaves, and what each of them counts


class PoseGraph:
    def __init__(self, graph: KeyframeGraph, archive: Archive, age: Callable[[int], tuple[int, int]]) -> None:
        self.graph, self._archive, self._age = graph, archive, age
        self.held: set[int] = set()  # keyframes that may not move
        self.loaded: set[int] = set()  # only `settle_all` moves them within their map
        self.anchors: dict[int, int] = {}  # the keyframes that hold saved maps' frames, each with its rank
        self.leader: int | None = None  # the anchor of a fleet's map, which comes next after the saved ones
        self.scale_drifts = False  # by more than the errors of what an IMU or wheels measure
        self.evidence = Evidence(archive, graph, self.loaded)
        self.judge = Judge(graph, self.evidence, self._link, self.loaded.issuperset)
        self._relative: set[int] = set()  # keyframes whose units are not metres
        self._unsettled: list[Ends] = []
        self._linked: set[int] = set()  # the keyframes that have got a link since the last `settle`

    def add_keyframe(self, keyframe: Keyframe, pose: np.ndarray, lost_at: int | None = None) -> None:
        self.graph.add(keyframe.id, pose)
        if not keyframe.metric:
            self._relative.add(keyframe.id)
        if lost_at is not None:
            self.judge.hints[keyframe.id] = Hint(lost_at, np.diag(_WHERE_IT_WAS_LOST**2), False)

    def remove_keyframe(
        self, key: int, named: list[Ends], dispensable: Container[int]
    ) -> tuple[int | None, list[Ends]]:
        """As `KeyframeGraph.remove`. `named` are its measurements, the rejected ones included."""
        self.loaded.discard(key)
        self._relative.discard(key)
        heir, added = self.graph.remove(key, dispensable)
        self.judge.forget(key, named, heir, added)
        return heir, added

    def fix_frames(self, anchors: Iterable[int]) -> None:
        """From now on, each of these keyframes moves only when its map joins that of an earlier one."""
        for key in anchors:
            self.anchors.setdefault(key, len(self.anchors))

    def precedence(self, key: int) -> tuple[float, bool, int]:
        """Of two maps that join, the one with the lesser value keeps its frame: saved first, then larger."""
        members = self.graph.map_of(key)
        rank = len(self.anchors) if members[0] == self.leader else math.inf
        return self.anchors.get(members[0], rank), members[0] in self.judge.adrift, -len(members)

    def outranks(self, key: int, other: int) -> bool:
        """By precedence, in which a later part that may have only followed a bus is not the larger."""
        if self.graph.connected(key, other):
            return False
        earlier, later = sorted(map(self.graph.map_of, (key, other)), key=lambda part: self._age(part[0]))
        challenge = *self.precedence(later[0])[:2], -self._sure_size(later)
        return (challenge < self.precedence(earlier[0])) == self.graph.connected(key, later[0])

    def suggest(self, key: int, home: int, believed: np.ndarray, given: Measurement, own: set[int]) -> None:
        """Takes a user's word for the pose of the camera, which is near this run's keyframe `key`, in the
        map that `home` is in. If it disagrees, the robot's `own` keyframes are parted from the others."""
        graph = self.graph
        if graph.connected(key, home):
            if fit(given, Measurement(believed, np.zeros((7, 7))), USUAL_DISTANCE) > 0:
                return
            for ends in [ends for ends in graph.measurements if len(own.intersection(ends)) == 1]:
                self.judge.reject(ends, graph.measurements[ends])
        graph.move_map(key, given.first_from_second @ np.linalg.inv(believed))
        units = np.repeat([1.0, 1 / scale_of(graph.poses[key]), 1.0], [3, 3, 1])
        self.judge.take_word(key, Hint(home, given.covariance * np.outer(units, units), True))

    def restore(self, ends: Ends, measurement: Measurement, *, accepted: bool) -> None:
        """Takes a saved map's measurement, and its verdict until `settle_all`."""
        if not accepted:
            self.judge.rejected[ends] = measurement
            return
        if not self.graph.connected(*ends):
            self.graph.merge(*sorted(ends, key=self.precedence))
        self.graph.link(*ends, measurement)

    def settle(self) -> list[int]:
        """Judges the new loops, and optimises around them: near them if that makes them fit, else ever more
        widely. Returns the keyframes that it took."""
        self.judge.decide()
        linked, self._linked = self._linked, set()
        for ends in refuted_links(self.graph, self.evidence, linked):
            self.judge.reject(ends, self.graph.measurements[ends])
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
            if len(region) < count or strain < chi2(6, DECISIVE) * len(pending) or stuck:
                return region
            count *= 4
        return []

    def settle_all(self, kinds: Mapping[Ends, Kind]) -> None:
        """Judges every measurement again, and optimises every map."""
        graph, (retrial, judge) = self.graph, self._retry(kinds)
        for ends, measurement in retrial.measurements.items():
            if ends not in graph.measurements or graph.measurements[ends] is not measurement:
                self.judge.accept(ends, measurement)
        # What nothing contradicts stays, since the evidence for it may have been retired.
        dropped = (ends for ends in graph.measurements if ends not in retrial.measurements)
        paths = ((ends, retrial.path(*ends)) for ends in dropped)
        wrong = [
            ends
            for ends, path in paths
            if path and judge.fit(path, ends, graph.measurements[ends]) < -_REFUTED
        ]
        for ends in wrong:
            self.judge.reject(ends, graph.measurements[ends])
        for members in graph.maps():
            if any(graph.connected(members[0], ends[0]) for ends in wrong):
                graph.lay_out(members[0], self.held)  # a fold is too far from the truth to start from
            self._optimise(members, iterations=30)
            loops = (ends for ends in graph.edges_of(members) if kinds[ends] == Kind.LOOP)
            if outliers := [ends for ends in loops if self._is_outlier(ends)]:
                for ends in outliers:
                    self.judge.reject(ends, graph.measurements[ends])
                self._optimise(graph.map_of(members[0]), iterations=30)
        self._unsettled = []

    def free(self, keys: list[int]) -> list[int]:
        return [key for key in keys if key not in self.held and self.graph.map_of(key)[0] != key]

    def is_metric(self, region: list[int]) -> bool:
        """Whether every keyframe that the region's measurements touch has depth in metres."""
        return self._relative.isdisjoint(other for key in region for other in self.graph.neighbours[key])

    def _retry(self, kinds: Mapping[Ends, Kind]) -> tuple[KeyframeGraph, Judge]:
        """A graph of the odometry, to which the loops have come one keyframe after another."""
        accepted, graph = self.graph.measurements, KeyframeGraph()
        for key, pose in self.graph.poses.items():
            graph.add(key, pose)
        measured = {
            ends: own for ends in kinds if (own := accepted.get(ends) or self.judge.rejected.get(ends))
        }
        loops = {ends for ends in measured if kinds[ends] == Kind.LOOP and not self.held.issuperset(ends)}
        matched = set(filter(self.evidence.is_matched, loops))
        tracked = {ends[1] for ends in matched if ends in accepted}
        sound = {ends for ends in accepted if ends[1] in tracked and self.evidence.is_blind(ends)}
        evidence = Evidence(self._archive, graph, self.loaded, self.evidence)

        def link(ends: Ends, measurement: Measurement, _: int | None) -> None:
            graph.link(*ends, measurement, move_first=len(graph.map_of(ends[0])) < len(graph.map_of(ends[1])))

        judge = Judge(
            graph, evidence, link, lambda ends: ends in sound or self.held.issuperset(ends), accepted
        )
        order = sorted(measured, key=lambda ends: (self._age(ends[1]), ends in loops, ends in matched))
        for _, group in groupby(order, key=lambda ends: ends[1]):
            for ends in group:
                # A link that took a retired keyframe's place has no matches to speak for it.
                stands_in = ends in loops and ends not in matched and not graph.connected(*ends)
                if stands_in or self.held.issuperset(ends):
                    if ends in accepted:
                        link(ends, accepted[ends], None)
                elif ends in loops:
                    judge.add_loop(ends, measured[ends])
                elif self.graph.connected(*ends) or not self.evidence.is_blind(ends):  # or a view refuted it
                    step = self._unfolded(ends) if ends in sound else measured[ends]
                    judge.add_odometry(ends, self._rescaled(ends, step))
            judge.decide()
        judge.take_back(ends for ends in reversed(order) if ends in matched)
        return graph, judge

    def _is_outlier(self, ends: Ends) -> bool:
        """Whether all the other measurements together have left a loop far from fitting."""
        if self._chi2(ends) < chi2(6, DECISIVE) or self.held.issuperset(ends):
            return False
        placed = Measurement(self.graph.relative(*ends), np.zeros((7, 7)))
        return fit(placed, self.graph.measurements[ends], self.evidence.distance(ends)) < -_REFUTED

    def _unfolded(self, ends: Ends) -> Measurement:
        """A sequential pose through known places was composed over the loops that the front end believed. If
        those were wrong, so is it, and the keyframes' own odometry has the step."""
        step, (first, second) = self.graph.measurements[ends], map(self._archive.keyframes.__getitem__, ends)
        odometry = Measurement(invert(first.odom_from_camera) @ second.odom_from_camera, step.covariance)
        comparable = first.metric and second.metric and self._share_odometry(first, second)
        return odometry if comparable and fit(odometry, step, USUAL_DISTANCE) < -_REFUTED else step

    def _share_odometry(self, first: Keyframe, second: Keyframe) -> bool:
        """Odometry is levelled once up is known, which turns its frame under the keyframes before."""
        if first.segment != second.segment:
            return False
        rows = [self.evidence.alignments.get(own.id) for own in (first, second)]
        if rows[0] is None or rows[1] is None:
            return True
        apart = first.odom_from_camera[:3, :3] @ rows[0][:3] - second.odom_from_camera[:3, :3] @ rows[1][:3]
        return bool(np.linalg.norm(apart) < DECISIVE * math.hypot(rows[0][3], rows[1][3]))

    def _rescaled(self, ends: Ends, step: Measurement) -> Measurement:
        """One camera's step, with the change of its unit that an IMU or wheels have measured. The unit drifts
        by a tenth in a long aisle, and a look-alike may then fit better than the true place."""
        rows = [self.evidence.alignments.get(key) for key in ends]
        known = [row[4:] for row in rows if row is not None and np.isfinite(row[5])]
        if not self.scale_drifts or len(known) < 2 or not self._relative.issuperset(ends):
            return step
        (units, sigmas), covariance = np.transpose(known), step.covariance.copy()
        covariance[6], covariance[:, 6] = 0.0, 0.0
        # The two estimates share their error, but for what was learnt between them.
        covariance[6, 6] = max(abs(sigmas[0] ** 2 - sigmas[1] ** 2), KNOWN_SCALE_VARIANCE)
        return Measurement(with_scale(rigid_part(step.first_from_second), units[1] / units[0]), covariance)

    def _sure_size(self, part: list[int]) -> float:
        """Its keyframes. In a small part, those that may have followed a flat, moving thing count less."""
        if len(part) > _BUS_KEYFRAMES:
            return len(part)
        flat = (any(map(self.evidence.is_flat, self.graph.edges_of([key]))) for key in part)
        return sum(_FLAT_WEIGHT if shows_it else 1.0 for shows_it in flat)

    def _optimise(self, region: list[int], iterations: int = 10) -> None:
        optimise(self.graph, self.free(region), metric=self.is_metric(region), iterations=iterations)

    def _link(self, ends: Ends, measurement: Measurement, stays: int | None) -> None:
        """Of two maps that it joins, a saved one keeps its frame, or that of `stays`, or the larger."""
        graph = self.graph
        self._linked.add(ends[1])
        if graph.connected(*ends):
            self._unsettled.append(ends)
        first, second = (
            (self.precedence(key)[0], stays is None or not graph.connected(key, stays)) for key in ends
        )
        move_first = second < first if first != second else self.outranks(*ends[::-1])
        graph.link(*ends, measurement, move_first=move_first)

    def _chi2(self, ends: Ends) -> float:
        measurement = self.graph.measurements[ends]
        error = difference(np.linalg.solve(measurement.first_from_second, self.graph.relative(*ends)))
        return float(error @ np.linalg.solve(measurement.covariance, error))
