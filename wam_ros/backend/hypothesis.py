"""Loops that agree with one another say one thing: this stretch is that stretch. Its looks are evidence.

A hypothesis has two kinds of opponent. Against a place that is not in the map, a view counts as far as it
beats what a look-alike would show. Against a rival, the two are compared view by view.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from wam_ros.backend.archive import Ends
from wam_ros.geometry.similarity import Measurement
from wam_ros.loops.odds import CONVINCING

NEARBY = 3  # links, over which keyframes show much the same
MOST_EVIDENCE = 5 * CONVINCING  # however well and however often two stretches look alike, they may be twins
BENEFIT = 2 * CONVINCING  # of the doubt
# Unlike shares. Most real revisits measure under 0.01, look-alikes 0.01 to 0.1, and other views over 0.5.
_NOISE, _FLAWED, UNRELATED = 0.005, 0.05, 0.4
CONTRADICTED = 0.2  # a share that no revisit has, though a pattern may fill most of the view

_WEIGHT, _TIE = 2.5, 0.5  # of a difference between two shares' logits, and the part that means nothing
_FADING = 0.75  # views overlap, so each counts this much of the next better one
_A_BOARD = CONVINCING - 1  # the most evidence that one flat patch gives
_ESTABLISHED = 3.0  # as `span`: three views that have nothing in common


@dataclass(frozen=True)
class Look:
    """How a new keyframe's view compares with what the hypothesis expects, in unlike shares."""

    unlike: float
    old: int
    is_matched: bool  # or only foreseen, which cannot speak for it
    twin: float = 1.0  # the best of another place, with this view or with the old one

    @property
    def odds(self) -> float:
        """Where one look-alike is known, a better one is likely."""
        gain = _better(self.unlike, min(_FLAWED, self.twin / 2)) * self.is_matched
        return gain - min(_better(UNRELATED, self.unlike), CONVINCING)


@dataclass(eq=False)
class Hypothesis:
    loops: dict[Ends, Measurement] = field(default_factory=dict)  # in the order that they came
    links: set[Ends] = field(default_factory=set)  # in the graph, while it is accepted
    broke: list[Ends] = field(default_factory=list)  # the odometry that gave way to it
    looks: dict[int, Look] = field(default_factory=dict)  # by the new keyframe
    prior: float = -math.inf  # its odds by geometry
    span: float = 0.0  # how far the camera's view has changed along its loops, roughly in radians
    probation: float = math.inf  # the span over which flaws in its looks come to pass for change
    distinction: float = 0.0  # the odds by how its looks together stand out among its look-alikes'
    is_board: bool = False  # all that speaks for it is one flat patch
    is_among_twins: bool = False  # it has met a rival or a known look-alike
    was_refuted: bool = False  # by sound odometry, at one of its loops

    @property
    def latest(self) -> Ends:
        return next(reversed(self.loops))

    @property
    def speaker(self) -> Ends:
        """The sharpest of its latest loops, which speaks for all."""
        latest = islice(reversed(self.loops), NEARBY)
        return min(latest, key=lambda ends: np.trace(self.loops[ends].covariance[:3, :3]))

    @property
    def is_established(self) -> bool:
        """Whether only a better rival can displace it."""
        return bool(self.links) and self.span > _ESTABLISHED

    @property
    def is_contradicted(self) -> bool:
        return sum(look.odds for look in self.looks.values()) < 0

    @property
    def flaws(self) -> float:
        return sum(look.unlike for look in self.looks.values())

    @property
    def odds(self) -> float:
        """Against a place that is not in the map. Change is local, so one view may contradict it. Each
        further one counts in full."""
        scores = _once_a_view((look.old, look.odds) for look in self.looks.values())
        pro = max(self._benefit + _faded(scores), self.distinction)
        pro = min(pro, _A_BOARD if self.is_board else MOST_EVIDENCE)
        return self.prior + pro + sum(min(score, 0.0) for score in sorted(scores)[1:])

    def lead(self, rival: "Hypothesis") -> float:
        """The odds against a rival, which are the negative of the rival's against it."""
        views = []
        for key in self.looks.keys() | rival.looks.keys():
            own, other = self.looks.get(key), rival.looks.get(key)
            if own and other:
                score = _better(own.unlike, other.unlike) - _better(other.unlike, own.unlike)
            else:
                score = (own.odds if own else 0.0) - (other.odds if other else 0.0)
            views.append(((own and own.old, other and other.old), score))
        scores = _once_a_view(views)
        by_looks = _faded(scores) - _faded(-score for score in scores)
        return self.prior + self._benefit - rival.prior - rival._benefit + by_looks

    def stands_out(self, rival: "Hypothesis") -> float:
        """As `Look.odds`, for all the views that they share as one. Each may have a twin that is as good,
        and yet no other place fit them all."""
        shared = sorted(self.looks.keys() & rival.looks.keys(), key=lambda key: rival.looks[key].unlike)
        shared = shared[:-1]  # its worst may be a passer-by
        own, other = (min(sum(each.looks[key].unlike for key in shared), 1.0) for each in (self, rival))
        return _better(own, other / 2)

    @property
    def _benefit(self) -> float:
        share = 1.0 if self.span >= self.probation else self.span / self.probation
        return 0.0 if self.is_among_twins else BENEFIT * share


def _once_a_view(scores: Iterable[tuple[object, float]]) -> list[float]:
    """A camera that stands sees the same old keyframe again, which counts once."""
    views: dict[object, list[float]] = {}
    for view, score in scores:
        views.setdefault(view, [0.0]).append(score)
    return [max(own) + min(own) for own in views.values()]


def _faded(scores: Iterable[float]) -> float:
    return sum(max(score, 0.0) * _FADING**rank for rank, score in enumerate(sorted(scores, reverse=True)))


def _better(share: float, other: float) -> float:
    """The odds for the first of two unlike shares, if it is the smaller."""
    first, second = (math.log((own + _NOISE) / (1 - own + _NOISE)) for own in (share, other))
    return _WEIGHT * max(second - first - _TIE, 0.0)
