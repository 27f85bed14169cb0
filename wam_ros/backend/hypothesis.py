"""Loops that agree with one another say one thing: this stretch is that stretch. Its looks are evidence."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from wam_ros.backend.archive import Ends
from wam_ros.backend.evidence import Evidence
from wam_ros.core.events import Kind
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.rigid import angle_deg
from wam_ros.geometry.similarity import Measurement, rigid_part
from wam_ros.loops.odds import CONVINCING

NEARBY = 3  # links, over which keyframes show much the same
MOST_EVIDENCE = 15.0  # however well and however often two stretches look alike, they may be twins
ORDINARY = 0.6  # the unlike share at which a match is as likely of another place as of the same

_LOOKS = 8  # that a hypothesis keeps
_FADING = 0.75  # views overlap, so each counts this much of the next better one
_NOISE, _TIE = 0.02, 0.3  # an unlike share that means nothing, and a difference of two logits that does not
_AMONG_TWINS = 0.5  # of that ordinary share: where some look-alikes are known, others are likely
_A_BOARD = CONVINCING - 1  # the most evidence that one flat patch gives
_DRIFT = 0.05  # between two loops of one stretch, as a share of the way
_ELSEWHERE = 0.2  # radians between two views. Nearer than that, two loops differ only by their errors.


@dataclass(frozen=True)
class Look:
    """How a new keyframe's view compares with what the hypothesis expects, in unlike shares."""

    unlike: float
    old: int
    twin: float  # the old keyframe's with its best known look-alike; 0 where no loop speaks for this
    rival: float  # this view's with the best other place

    def evidence(self, ordinary: float, contested: bool) -> float:
        """For it, as far as no other place would look as good. Against it, if it looks worse than an ordinary
        wrong one, or where it is `contested`, than a rival."""
        own = _logit(self.unlike)
        better = _logit(min(ordinary, self.twin, self.rival)) - own - _TIE
        worse = own - _logit(min(ORDINARY, self.rival if contested else 1.0)) - _TIE
        return 2 * (max(better, 0.0) - max(worse, 0.0))


@dataclass(eq=False)
class Hypothesis:
    loops: dict[Ends, Measurement] = field(default_factory=dict)  # in the order that they came
    links: set[Ends] = field(default_factory=set)  # in the graph, while it is accepted
    looks: dict[int, Look] = field(default_factory=dict)  # by the new keyframe
    prior: float = 0.0  # its odds by geometry, when it was accepted
    broke: list[Ends] = field(default_factory=list)  # the odometry that gave way to it
    ordinary: float = ORDINARY  # for what it had to overturn
    is_board: bool = False  # all that speaks for it is one flat patch
    is_among_twins: bool = False  # it has met a rival or a known look-alike
    was_refuted: bool = False  # by sound odometry, at one of its loops
    odds: float = -math.inf  # when it was last weighed
    foreseen: dict[int, tuple[float, int] | None] = field(default_factory=dict)  # a cache of the examiner's

    @property
    def latest(self) -> Ends:
        return next(reversed(self.loops))

    @property
    def lead(self) -> Ends:
        """The sharpest of its latest loops, which speaks for all."""
        latest = islice(reversed(self.loops), NEARBY)
        return min(latest, key=lambda ends: np.trace(self.loops[ends].covariance[:3, :3]))

    @property
    def is_established(self) -> bool:
        return bool(self.links) and self.odds >= MOST_EVIDENCE

    def evidence(self, *, contested: bool = False) -> float:
        """The odds by its looks. A camera that stands sees the same old keyframe again, which counts once."""
        scores: dict[int, float] = {}
        ordinary = self.ordinary * (_AMONG_TWINS if self.is_among_twins else 1.0)
        for look in self.looks.values():
            score = look.evidence(ordinary, contested)
            scores[look.old] = max(scores.get(look.old, 0.0), score, key=abs)
        ranked = sorted(scores.values())
        pro, contra = (sum(max(s, 0.0) * _FADING**at for at, s in enumerate(each)) for each in (
            ranked[::-1], [-score for score in ranked]
        ))  # fmt: skip
        return min(pro, _A_BOARD if self.is_board else MOST_EVIDENCE) - contra


class Examiner:
    """Compares hypotheses with each other, and with the keyframes' pictures. It changes no graph."""

    def __init__(self, graph: KeyframeGraph, evidence: Evidence, is_rejected: Callable[[Ends], bool]) -> None:
        self._graph, self._evidence, self._is_rejected = graph, evidence, is_rejected

    def disagreement(self, hypothesis: Hypothesis, ends: Ends, loop: Measurement) -> float | None:
        """How far from where the hypothesis has the camera a loop puts it, as a share of what would be
        another place (after Mangelson et al., ICRA 2018). None if they join other maps."""
        graph, (old, new), distance = self._graph, hypothesis.lead, self._evidence.distance(ends)
        if not (graph.connected(old, ends[0]) and graph.connected(new, ends[1])):
            return None
        error = np.linalg.solve(
            graph.poses[ends[0]] @ loop.first_from_second, self._placed(hypothesis, ends[1])
        )
        way = float(np.linalg.norm(graph.relative(ends[1], new)[:3, 3])) / distance
        return _view_change(error, distance) / (_ELSEWHERE + _DRIFT * way)

    def are_rivals(self, hypothesis: Hypothesis, other: Hypothesis) -> bool:
        """Whether they put the camera in two places of one map."""
        return (self.disagreement(other, hypothesis.lead, hypothesis.loops[hypothesis.lead]) or 0) > 1

    def examine(self, hypothesis: Hypothesis, keys: Iterable[int], rivals: list[Hypothesis]) -> None:
        """Brings its looks at these new keyframes up to date."""
        looks = hypothesis.looks
        for key in keys:
            if own := (matched := self._matched(hypothesis, key)) or self._foreseen(hypothesis, key):
                others = (self._matched(rival, key) or self._foreseen(rival, key) for rival in rivals)
                rival = min(
                    [looks[key].rival if key in looks else 1.0, *(each[0] for each in others if each)]
                )
                looks[key] = Look(*own, self._twin(hypothesis, own[1], rivals) if matched else 0.0, rival)
                hypothesis.is_among_twins |= min(rival, looks[key].twin if matched else 1.0) < ORDINARY
        while len(looks) > _LOOKS:
            del looks[min(looks, key=lambda key: abs(looks[key].evidence(ORDINARY, True)))]
        telling = {key for key, look in looks.items() if look.evidence(ORDINARY, False) > 0} or looks
        loops = [ends for ends in hypothesis.loops if ends[1] in telling]
        if loops and (hypothesis.is_board or not hypothesis.links):
            hypothesis.is_board = self._evidence.is_one_board(loops)

    def _placed(self, hypothesis: Hypothesis, key: int) -> np.ndarray:
        """Where it puts a new keyframe, in the old ones' frame."""
        graph, (old, new) = self._graph, hypothesis.lead
        return graph.poses[old] @ hypothesis.loops[old, new].first_from_second @ graph.relative(new, key)

    def _matched(self, hypothesis: Hypothesis, key: int) -> tuple[float, int] | None:
        """The unlike share and the old keyframe of its best loop with this one."""
        own = [ends for ends in self._evidence.ends_of(key) if ends[1] == key and ends in hypothesis.loops]
        if own and any(map(self._evidence.is_matched, hypothesis.loops)):
            # One without matches only repeats what the front end believed.
            own = list(filter(self._evidence.is_matched, own))
        shares = ((self._evidence.unlike_by_loop(ends), ends[0]) for ends in own)
        return min(((share, old) for share, old in shares if share is not None), default=None)

    def _foreseen(self, hypothesis: Hypothesis, key: int) -> tuple[float, int] | None:
        """The same for a keyframe that it has no loop with, by the old one that should show the same."""
        graph, known, (first, new) = self._graph, hypothesis.foreseen, hypothesis.lead
        if key not in known and graph.connected(key, new):
            placed, distance = self._placed(hypothesis, key), self._evidence.distance((first, new))
            olds = graph.within(first, NEARBY, hypothesis.links) - {key}
            poses = {old: np.linalg.solve(graph.poses[old], placed) for old in olds}
            change, old = min((_view_change(pose, distance), old) for old, pose in poses.items())
            share = self._evidence.unlike(old, key, poses[old]) if change < 2 * _ELSEWHERE else None
            known[key] = None if share is None else (share, old)
            if len(known) > _LOOKS:
                del known[next(iter(known))]
        return known.get(key)

    def _twin(self, hypothesis: Hypothesis, old: int, rivals: list[Hypothesis]) -> float:
        """The map knows its own look-alikes, from the loops that it has rejected."""
        evidence, near = self._evidence, self._graph.within(old, 1, hypothesis.links)
        loops = {ends for key in near for ends in evidence.ends_of(key) if ends not in hypothesis.loops}
        # Once a rival join is rejected, no path is left to show that its loops were look-alikes.
        joins = (
            own for own in rivals if own.links & loops and not self._graph.path(*hypothesis.lead, own.links)
        )
        opposed = {ends for own in joins for ends in own.links if evidence.is_matched(ends)}
        twins = [ends for ends in loops if ends in opposed or self.is_look_alike(ends)]
        if twins and evidence.by_fixes(hypothesis.lead, hypothesis.loops[hypothesis.lead]) > 0:
            poses = {ends: pose for ends in twins if (pose := evidence.pose(ends))}
            twins = [ends for ends in poses if not evidence.is_elsewhere(ends, Measurement.of(poses[ends]))]
        shares = map(evidence.unlike_by_loop, twins)
        return min((share for share in shares if share is not None), default=1.0)

    def is_look_alike(self, ends: Ends) -> bool:
        """Whether the two keyframes matched, though the map has them far from where that would put them."""
        if not (self._is_rejected(ends) and self._graph.connected(*ends)):
            return False
        if (pose := self._evidence.pose(ends)) is None or pose.kind != Kind.LOOP or not pose.inliers:
            return False
        error = np.linalg.solve(Measurement.of(pose).first_from_second, self._graph.relative(*ends))
        return _view_change(error, self._evidence.distance(ends)) > _ELSEWHERE


def _view_change(pose: np.ndarray, distance: float) -> float:
    """Roughly in radians."""
    return math.radians(angle_deg(rigid_part(pose))) + float(np.linalg.norm(pose[:3, 3])) / distance


def _logit(share: float) -> float:
    return math.log((share + _NOISE) / (1 - share + _NOISE))
