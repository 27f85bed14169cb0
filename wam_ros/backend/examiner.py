"""Compares hypotheses with each other, and with the keyframes' pictures. It changes no graph."""

import math
from collections.abc import Container, Iterable
from dataclasses import replace

import numpy as np

from wam_ros.backend.archive import Ends
from wam_ros.backend.evidence import Evidence
from wam_ros.backend.hypothesis import MOST_EVIDENCE, UNRELATED, Hypothesis, Look
from wam_ros.core.events import Kind
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.rigid import angle_deg
from wam_ros.geometry.similarity import Measurement, rigid_part
from wam_ros.loops.odds import CONVINCING

STRETCH = 10  # links, over which a hypothesis can tell where the camera is
_LOOKS = 12  # that a hypothesis keeps
_DRIFT = 0.05  # between two loops of one stretch, as a share of the way
_ELSEWHERE = 0.2  # radians between two views. Nearer than that, two loops differ only by their errors.


class Examiner:
    def __init__(self, graph: KeyframeGraph, evidence: Evidence, rejected: Container[Ends]) -> None:
        self._graph, self._evidence, self._rejected = graph, evidence, rejected

    def agrees(self, hypothesis: Hypothesis, ends: Ends, loop: Measurement) -> bool | None:
        """Whether a loop puts the camera where the hypothesis has it (after Mangelson et al., ICRA 2018).
        None if they join other maps."""
        graph, (old, new), distance = self._graph, hypothesis.speaker, self._evidence.distance(ends)
        if not (graph.connected(old, ends[0]) and graph.connected(new, ends[1])):
            return None
        by_loop = graph.poses[ends[0]] @ loop.first_from_second
        error = np.linalg.solve(by_loop, self._placed(hypothesis, ends[1]))
        way = float(np.linalg.norm(graph.relative(ends[1], new)[:3, 3])) / distance
        return view_change(error, distance) < _ELSEWHERE + _DRIFT * way

    def are_rivals(self, one: Hypothesis, other: Hypothesis) -> bool:
        """Whether they put the camera in two places of one map."""
        ends = other.speaker
        loop = other.loops[ends]
        return self.agrees(one, ends, loop) is False and not self._evidence.is_elsewhere(ends, loop)

    def extend(self, hypothesis: Hypothesis, ends: Ends, loop: Measurement) -> None:
        hypothesis.loops[ends] = loop
        way = self._graph.relative(ends[1], next(iter(hypothesis.loops))[1])
        hypothesis.span = max(hypothesis.span, view_change(way, self._evidence.distance(ends)))

    def examine(self, hypothesis: Hypothesis, keys: Iterable[int], *, foresee: bool = True) -> None:
        """Takes its looks at these new keyframes. A look is taken once, so no later verdict changes it."""
        looks, graph = hypothesis.looks, self._graph
        for key in keys:
            if key in graph.poses and hypothesis.loops and not (key in looks and looks[key].is_matched):
                look = self._matched(hypothesis, key)
                if look is None and foresee and key not in looks:
                    look = self._foreseen(hypothesis, key)
                if look:
                    looks[key] = look
                    hypothesis.is_among_twins |= look.twin < UNRELATED
        telling = {key for key, look in looks.items() if look.odds > 0} or looks
        loops = [ends for ends in hypothesis.loops if ends[1] in telling]
        if loops and (hypothesis.is_board or not hypothesis.links):
            hypothesis.is_board = self._evidence.is_one_board(loops)

    def confront(self, one: Hypothesis, other: Hypothesis) -> None:
        """A view that two rivals share speaks for each only as far as it beats the other."""
        for key in one.looks.keys() & other.looks.keys():
            for own, rival in ((one, other), (other, one)):
                twin = min(own.looks[key].twin, rival.looks[key].unlike)
                own.looks[key] = replace(own.looks[key], twin=twin)
                own.is_among_twins |= twin < UNRELATED

    def distinction(self, hypothesis: Hypothesis, rivals: list[Hypothesis]) -> float:
        """Against the best of its rivals, as a place that is not in the map would be one more of those.

        Pictures are slow to compare, so it stops once that cannot convince.
        """
        least = MOST_EVIDENCE if rivals else 0.0
        for rival in sorted(rivals, key=lambda own: (-len(own.looks), own.flaws)):
            if len(rival.looks) < len(hypothesis.looks) or rival.flaws > 2 * hypothesis.flaws:
                self.examine(rival, list(hypothesis.looks))
                self.examine(hypothesis, list(rival.looks))
            if (least := min(least, hypothesis.stands_out(rival))) < CONVINCING:
                return 0.0
        return least

    def trim(self, hypothesis: Hypothesis) -> None:
        """To its most telling looks, and of equal ones the latest."""
        looks = hypothesis.looks
        while len(looks) > _LOOKS:
            del looks[min(looks, key=lambda key: (abs(looks[key].odds), looks[key].unlike))]

    def is_look_alike(self, ends: Ends) -> bool:
        """Whether the two keyframes matched, though the map has them far from where that would put them."""
        if not (ends in self._rejected and self._graph.connected(*ends)):
            return False
        if (pose := self._evidence.pose(ends)) is None or pose.kind != Kind.LOOP or not pose.inliers:
            return False
        return self.moves_camera(ends, Measurement.of(pose))

    def moves_camera(self, ends: Ends, loop: Measurement) -> bool:
        """Whether the loop has it in another place than the graph does."""
        error = np.linalg.solve(loop.first_from_second, self._graph.relative(*ends))
        return view_change(error, self._evidence.distance(ends)) > _ELSEWHERE

    def _placed(self, hypothesis: Hypothesis, key: int) -> np.ndarray:
        """Where it puts a new keyframe, in the old ones' frame."""
        graph, (old, new) = self._graph, hypothesis.speaker
        return graph.poses[old] @ hypothesis.loops[old, new].first_from_second @ graph.relative(new, key)

    def _matched(self, hypothesis: Hypothesis, key: int) -> Look | None:
        """By its most telling loop with the keyframe. One without matches repeats the front end's belief."""
        evidence = self._evidence
        own = [ends for ends in evidence.ends_of(key) if ends[1] == key and ends in hypothesis.loops]
        if own and any(map(evidence.is_matched, hypothesis.loops)):
            own = list(filter(evidence.is_matched, own))
        shares = [(share, ends) for ends in own if (share := evidence.unlike_by_loop(ends)) is not None]
        looks = (Look(share, ends[0], True, self._twin(hypothesis, ends)) for share, ends in sorted(shares))
        return max(looks, key=lambda look: look.odds, default=None)

    def _foreseen(self, hypothesis: Hypothesis, key: int) -> Look | None:
        """By the old keyframe that should show the same, if sound odometry leads there."""
        graph, evidence, (first, new) = self._graph, self._evidence, hypothesis.speaker
        path = graph.path(new, key)
        if not path or any(evidence.is_flat(own) or evidence.is_blind(own) for own in graph.edges_on(path)):
            return None
        placed, distance = self._placed(hypothesis, key), evidence.distance((first, new))
        olds = graph.within(first, STRETCH, hypothesis.links) - graph.within(key, len(path), hypothesis.links)
        poses = {old: np.linalg.solve(graph.poses[old], placed) for old in olds | {first}}
        change, old = min((view_change(pose, distance), old) for old, pose in poses.items())
        share = evidence.unlike(old, key, poses[old]) if change < 2 * _ELSEWHERE and old != key else None
        return None if share is None else Look(share, old, False)

    def _twin(self, hypothesis: Hypothesis, loop: Ends) -> float:
        """The map knows the old keyframe's look-alikes, from the loops that it has rejected."""
        evidence, near = self._evidence, self._graph.within(loop[0], 1, hypothesis.links)
        others = {ends for key in near for ends in evidence.ends_of(key) if ends not in hypothesis.loops}
        twins = list(filter(self.is_look_alike, others))
        if twins and evidence.by_fixes(loop, hypothesis.loops[loop]) > 0:
            poses = {ends: pose for ends in twins if (pose := evidence.pose(ends))}
            twins = [ends for ends in poses if not evidence.is_elsewhere(ends, Measurement.of(poses[ends]))]
        return min((share for share in map(evidence.unlike_by_loop, twins) if share is not None), default=1.0)


def view_change(pose: np.ndarray, distance: float) -> float:
    """Roughly in radians."""
    return math.radians(angle_deg(rigid_part(pose))) + float(np.linalg.norm(pose[:3, 3])) / distance
