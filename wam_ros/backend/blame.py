"""Which measurements give way to a loop that contradicts them."""

import math
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from wam_ros.backend.archive import Ends
from wam_ros.backend.evidence import Evidence
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.similarity import Measurement, difference

OVERRULING = 4  # loops that agree, against a path that has nothing weaker to blame
_PIECE_KEYFRAMES = 60  # the most that one passing vehicle is taken to have spoilt
_FLAT_WEIGHT = 0.1
_NO_DRIFT_KEYFRAMES = 8  # over so few, a contradiction of any size is a fault
_DRIFT_SHARE, _DRIFT_M = 0.15, 0.3  # of the way: a greater contradiction is a fault, and no drift


@dataclass(frozen=True)
class Tolerance:
    """How far a camera may be from where it was thought to be."""

    metres: float = 0.75
    radians: float = 0.5

    def admits(self, pose: np.ndarray, other: np.ndarray) -> bool:
        turn = np.linalg.norm(difference(np.linalg.solve(pose, other))[:3])
        return bool(math.dist(pose[:3, 3], other[:3, 3]) < self.metres and turn < self.radians)


@dataclass(frozen=True)
class Blame:
    """A view of a pose graph, which it does not change."""

    graph: KeyframeGraph
    evidence: Evidence
    loops: Set[Ends]
    support: Counter[Ends]  # the loops that have agreed with each measurement
    loaded: Set[int]
    held: Set[int]

    def culprits(
        self, path: list[int], loop: Measurement, votes: int, *, metric: bool
    ) -> tuple[list[Ends], set[int]]:
        """The measurements to remove, and the keyframes that followed something that moved.

        First come those made on such a thing, then those without matches, the weakest loop, and any other.
        """
        edges = [ends for ends in self.graph.edges_on(path) if not self.held >= set(ends)]
        own = [ends for ends in edges if not self.loaded >= set(ends)]
        if votes > 1 or len(path) <= _PIECE_KEYFRAMES:
            found = self.evidence.on_movers(path, self.loaded)
            for suspects in (own, edges) if votes >= OVERRULING else (own,):
                if movers := [ends for ends in found if ends in suspects]:
                    # A board has no votes, and is believed only if it puts the robot back where it stood.
                    before = self.graph.poses[min(second for _, second in movers)]
                    if votes or Tolerance().admits(
                        before, self.graph.poses[path[0]] @ loop.first_from_second
                    ):
                        return self._around(movers, path[-1])
        gross = metric and self._is_gross(path, loop)  # one camera's scale can drift without bounds
        doubtful = gross or (metric and len(path) <= _NO_DRIFT_KEYFRAMES)
        if votes and doubtful and (blind := [ends for ends in own if self.evidence.is_blind(ends)]):
            return [max(blind, key=lambda ends: ends[1])], set()
        if (weakest := self.weakest_loop(edges)) and self.support[weakest] < votes - 1:
            return [weakest], set()
        if votes < OVERRULING or not (gross and own):
            return [], set()
        least = min(self.support[ends] for ends in own)
        return [min((ends for ends in own if self.support[ends] == least), key=self.evidence.inliers)], set()

    def weakest_loop(self, edges: list[Ends]) -> Ends | None:
        return min((ends for ends in edges if ends in self.loops), key=self.support.__getitem__, default=None)

    def sure_size(self, part: list[int]) -> float:
        """Its keyframes. In a small part, those that may have followed a flat, moving thing count less."""
        if len(part) > _PIECE_KEYFRAMES:
            return len(part)
        flat = (self._is_flat((key - 1, key)) or self._is_flat((key, key + 1)) for key in part)
        return sum(_FLAT_WEIGHT if shows_it else 1.0 for shows_it in flat)

    def _around(self, movers: list[Ends], newest: int) -> tuple[list[Ends], set[int]]:
        """For the latest such event. A front end numbers its keyframes in a row."""
        last = max(second for _, second in movers)
        movers = [ends for ends in movers if ends[1] > last - _PIECE_KEYFRAMES]
        # In the middle of the event, no keyframe near enough sees past the thing, and all show a flat side.
        onwards = takewhile(lambda key: self._is_flat((key, key + 1)), range(last, last + _PIECE_KEYFRAMES))
        last = max((key + 1 for key in onwards), default=last)
        # The last still shows the thing, and its depths were estimated along with the wrong poses.
        span = range(min(second for _, second in movers), min(last + 1, newest))
        piece = {key for key in span if key in self.graph.poses and key not in self.held}
        spoilt = (
            ends for ends in self.graph.edges_of(piece) if not piece >= set(ends) or self._is_flat(ends)
        )
        return list(dict.fromkeys([*spoilt, *movers])), piece

    def _is_flat(self, ends: Ends) -> bool:
        return ends in self.graph.measurements and self.evidence.is_flat(ends)

    def _is_gross(self, path: list[int], loop: Measurement) -> bool:
        way_m = np.linalg.norm(np.diff([self.graph.poses[key][:3, 3] for key in path], axis=0), axis=1).sum()
        error_m = math.dist(self.graph.relative(path[0], path[-1])[:3, 3], loop.first_from_second[:3, 3])
        return bool(error_m > _DRIFT_M + _DRIFT_SHARE * way_m)
