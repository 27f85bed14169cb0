"""Decides which measurements the graph believes.

A hypothesis is accepted when its odds are convincing, and convincingly above every rival's. They are the sum
of its looks and of the cheapest way to make room for it: odometry has drifted, odometry broke, or an earlier
hypothesis was wrong. Measurements never change and a rejected one is kept, so a verdict can be taken back.
"""

import math
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from wam_ros.backend.archive import Ends
from wam_ros.backend.evidence import Evidence
from wam_ros.backend.hypothesis import MOST_EVIDENCE, NEARBY, ORDINARY, Examiner, Hypothesis
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.similarity import Measurement, rigid_part
from wam_ros.loops.odds import CONVINCING, fit, way_of

# The odds against a measurement's being broken. One on landmarks that stood still can only drift.
_ON_A_MOVER, _BLIND = 0.0, CONVINCING
# In place of ORDINARY: any match will do where drift explains it, and only a near perfect one for a break
# or a loss of tracking, since the place has had no time to change.
_FOR_DRIFT, _FOR_A_BREAK = 0.8, 0.25
# Where a broken measurement may have left the camera: radians, metres and log scale, and metres a second.
_ASTRAY, _CARRIED = np.repeat([1.5, 1.0, 0.5], [3, 3, 1]), 1.0
_ASTRAY_IN_HEIGHT = 0.3  # metres. An IMU feels a lift.
_STOREY = 0.4  # the least height of one, as a share of the distance to the scene
_TILT = 0.005  # radians. Gravity holds a path this level.
_BENEFIT = 2 * CONVINCING  # of the doubt, for an earlier verdict and for a user's word
_SHORT_PATH = 12  # keyframes. A loop that fits so few is part of the odometry.
_STRETCH = 10  # links, after which a hypothesis takes no more loops
_EXAMINED, _LONGEST_PASSING = 200, 60  # measurements: a path's latest, and the most on one thing that moves
_OPEN, _MOST_CUTS = 32, 6  # hypotheses, and things that one of them may need out of the way


@dataclass(frozen=True, eq=False)
class Hint:
    """That a keyframe lies about where it is placed, in the frame of a map to which nothing links it."""

    map_of: int
    covariance: np.ndarray  # 7×7
    is_given: bool  # by a user. Otherwise tracking was lost there, and the camera may not have moved.


@dataclass(frozen=True)
class _Room:
    """A way to make room for a hypothesis."""

    odds: float
    is_join: bool = False  # no path is left between the loop's ends, so every rival is as welcome
    broken: tuple[Ends, ...] = ()
    wrong: tuple[Hypothesis, ...] = ()


class Judge:
    def __init__(
        self,
        graph: KeyframeGraph,
        evidence: Evidence,
        link: Callable[[Ends, Measurement, int | None], None],
        is_sound: Callable[[Ends], bool],
        favoured: Container[Ends] = (),
    ) -> None:
        """`link` puts a measurement into the graph, and its last argument is a keyframe that should not move.
        What `is_sound` cannot break, whatever it was measured on. An earlier verdict accepted the `favoured`.
        """
        self._graph, self._evidence, self._link = graph, evidence, link
        self._is_sound, self._favoured = is_sound, favoured
        self.rejected: dict[Ends, Measurement] = {}
        self.decided: dict[Ends, bool] = {}  # the verdicts that have not been told yet
        self.hints: dict[int, Hint] = {}
        self.adrift: set[int] = set()  # keyframes that were cut out, as they followed something that moved
        self.examiner = Examiner(graph, evidence, self.rejected.__contains__)
        self._owners: dict[Ends, Hypothesis] = {}  # of the accepted loops that are no part of the odometry
        self._open: list[Hypothesis] = []  # the latest last
        self._news: set[int] = set()  # keyframes at which the open hypotheses are to be examined
        self._due: set[Hypothesis] = set()  # those with new loops

    def add_odometry(self, ends: Ends, step: Measurement) -> None:
        """Loops that came first must fit it, unless it is blind."""
        while (path := self._graph.path(*ends)) and self.fit(path, ends, step) < -CONVINCING:
            if self._evidence.is_blind(ends) and not self._is_sound(ends):
                return self.reject(ends, step)
            if not (owners := self._owners_on(path)):
                break
            self._drop(min(owners, key=Hypothesis.evidence))
        if self.rejected.pop(ends, None):
            self.decided[ends] = True
        self._link(ends, step, ends[0])
        self._news.add(ends[1])

    def add_loop(self, ends: Ends, loop: Measurement) -> None:
        """One that only confirms the graph is accepted at once. The others wait for `decide`."""
        path = self._graph.path(*ends)
        owner = next(reversed(self._owners_on(path)), None)
        self._news.add(ends[1])
        if 0 < len(path) <= _SHORT_PATH and self.fit(path, ends, loop) > CONVINCING:
            self.accept(ends, loop, owner)
            if owner:
                self._note(owner, ends, loop)
            return
        self.reject(ends, loop)
        if ends[0] not in self.adrift:
            pending = (own for own in self._near([ends[1]], _STRETCH) if not own.links)
            gaps = ((own, self.examiner.disagreement(own, ends, loop)) for own in pending)
            ally = next((own for own, gap in gaps if gap is not None and gap < 1), None)
            self._note(ally or Hypothesis(), ends, loop)

    def decide(self) -> None:
        """Weighs the hypotheses that the new keyframes and loops bear on."""
        news, self._news = sorted(self._news & self._graph.poses.keys()), set()
        due, self._due, active = self._due, set(), self._near(news, NEARBY)
        rooms = {own: self._hopeful_rooms(own) for own in active if own in due and not own.links}
        for own in active:
            if rooms.get(own, own.links or own.odds > 0) and not own.is_established:
                # A rival that has only just come up may explain the last few views as well.
                near = self._graph.within(own.latest[1], NEARBY)
                keys = sorted(near.intersection([*news, *own.looks]))
                self.examiner.examine(own, keys, self._rivals(own, active))
                own.odds = own.prior + own.evidence()
                if (
                    own.links and own.odds < CONVINCING / 2
                ):  # less than it took, so that a verdict holds a while
                    self._drop(own)
        best: dict[Hypothesis, _Room] = {}
        for own, ways in rooms.items():
            own.odds = -math.inf
            for room in ways:
                if (odds := self._odds(own, room)) > own.odds:
                    own.odds, best[own] = odds, room
            if own in best:
                own.ordinary = self._ordinary(own, best[own])
                own.prior = own.odds - own.evidence()
        for own in sorted(best, key=lambda own: -own.odds):
            rivals = [rival.odds for rival in self._rivals(own, active) if not rival.links]
            if own.odds - max([0.0, *rivals]) > CONVINCING:
                self._establish(own, best.pop(own))
                self._news, self._due = set(news if best else ()), set(best)  # they have another graph to fit
                return self.decide()

    def fit(self, path: list[int], ends: Ends, measurement: Measurement) -> float:
        """As `odds.fit`. The floor above is expected to look the same, so only the height tells it apart."""
        way, distance = way_of(self._graph.steps(path)), self._evidence.distance(ends)
        up = rigid_part(self._graph.poses[ends[1]])[2, :3]
        height = abs(up @ np.linalg.solve(way.first_from_second, measurement.first_from_second)[:3, 3])
        if height > _STOREY * distance:
            sigma = math.sqrt(up @ way.covariance[3:6, 3:6] @ up)
            if self._evidence.up(ends[1]) is not None:
                places = [self._graph.relative(ends[1], key)[:3, 3] for key in path]
                sigma = min(sigma, _TILT * np.linalg.norm(np.diff(places, axis=0), axis=1).sum())
            if height > 2 * sigma:
                return -math.inf
        return fit(way, measurement, distance)

    def places(self, key: int) -> list[int]:
        """An old keyframe of each place in another map that fits what the camera has seen on its way here."""
        fitting = (own for own in self._near([key], _STRETCH) if not own.links and own.evidence() >= 0)
        return [own.latest[0] for own in fitting if not self._graph.connected(*own.latest)]

    def take_word(self, key: int, hint: Hint) -> None:
        """What has been seen so far counts only where it agrees with the user."""
        self.hints = {key: hint}
        self._open = [own for own in self._open if own.loops and (own.links or self._hinted(own) > 0)]
        self._due = {own for own in self._open if not own.links}
        self._news.update(own.latest[1] for own in self._due)
        self.decide()

    def accept(
        self, ends: Ends, measurement: Measurement, owner: Hypothesis | None = None, stays: int | None = None
    ) -> None:
        self.rejected.pop(ends, None)
        self.decided[ends] = True
        self._link(ends, measurement, stays)
        if owner:
            self._owners[ends] = owner
            owner.links.add(ends)
        self.hints = {
            key: own for key, own in self.hints.items() if not self._graph.connected(key, own.map_of)
        }

    def reject(self, ends: Ends, measurement: Measurement) -> None:
        self.rejected[ends], self.decided[ends] = measurement, False
        if owner := self._owners.pop(ends, None):
            owner.links.remove(ends)
        if ends in self._graph.measurements:
            self._graph.unlink(*ends)

    def forget(self, key: int, named: list[Ends], heir: int | None, added: list[Ends]) -> None:
        """A keyframe has left the graph. The links `added` in its place stand or fall as its own did."""
        owners = {ends[ends[0] == key]: self._owners.pop(ends) for ends in named if ends in self._owners}
        for own, ends in product({*owners.values(), *self._owners.values(), *self._open}, named):
            own.links.discard(ends)
            own.loops.pop(ends, None)
        for ends in (*named, *added):
            self.rejected.pop(ends, None)
        for ends in added:
            if owner := owners.get(ends[0]) or owners.get(ends[1]):
                self._owners[ends] = owner
                owner.links.add(ends)
        self._open = [own for own in self._open if own.loops]
        self.adrift.discard(key)
        if (hint := self.hints.pop(key, None)) and hint.is_given and heir is not None:
            self.hints[heir] = hint
        self.hints = {own: hint for own, hint in self.hints.items() if hint.map_of != key}

    def _note(self, hypothesis: Hypothesis, ends: Ends, loop: Measurement) -> None:
        hypothesis.loops[ends] = loop
        self._due.add(hypothesis)
        self._open = [*(own for own in self._open if own is not hypothesis), hypothesis][-_OPEN:]

    def _owners_on(self, path: list[int]) -> list[Hypothesis]:
        return [self._owners[ends] for ends in self._graph.edges_on(path) if ends in self._owners]

    def _near(self, keys: list[int], links: int) -> list[Hypothesis]:
        """The open hypotheses whose latest loop is near any of the keyframes, the latest first."""
        near = {other for key in keys if self._open for other in self._graph.within(key, links)}
        return [own for own in reversed(self._open) if own.latest[1] in near]

    def _rivals(self, hypothesis: Hypothesis, others: Iterable[Hypothesis]) -> list[Hypothesis]:
        rivals = (other for other in others if other.loops and self.examiner.are_rivals(hypothesis, other))
        return [own for own in rivals if not self._evidence.is_elsewhere(own.lead, own.loops[own.lead])]

    def _ordinary(self, hypothesis: Hypothesis, room: _Room) -> float:
        is_break = room.broken or (room.is_join and self._evidence.is_one_visit(hypothesis.lead))
        return _FOR_A_BREAK if is_break else ORDINARY if room.is_join else _FOR_DRIFT

    def _odds(self, hypothesis: Hypothesis, room: _Room) -> float:
        """The hypotheses that would have to go are examined where this one was."""
        hypothesis.ordinary = self._ordinary(hypothesis, room)
        odds = room.odds + hypothesis.evidence(contested=room.is_join)
        price, keys = 0.0, [key for key in hypothesis.looks if key in self._graph.poses]
        for other in room.wrong:
            if other.loops and odds > CONVINCING:
                self.examiner.examine(other, keys, [hypothesis])
            price = max(price, other.prior + other.evidence(contested=True))
        return odds - price

    def _hopeful_rooms(self, hypothesis: Hypothesis) -> list[_Room]:
        rooms = [room for room in self._rooms(hypothesis) if room.odds + MOST_EVIDENCE > CONVINCING]
        hypothesis.was_refuted |= not rooms
        return rooms

    def _rooms(self, hypothesis: Hypothesis) -> Iterator[_Room]:
        """Takes the weakest thing out of the path between the loop's ends, again and again: once beginning
        with odometry, and once with the hypotheses."""
        graph, ends = self._graph, hypothesis.lead
        loop = hypothesis.loops[ends]
        favour = _BENEFIT * any(own in self._favoured for own in hypothesis.loops)
        favour += self._evidence.by_fixes(ends, loop)
        if not (first := graph.path(*ends)):
            yield _Room(favour + self._hinted(hypothesis), True)
            return
        # Looks may excuse odometry, but two hypotheses that contradict each other are not both right.
        if (odds := self.fit(first, ends, loop)) > -CONVINCING or not self._owners_on(first):
            yield _Room(favour + odds)
        for odometry_first in (True, False) if odds < CONVINCING else ():
            path, broken, wrong, doubt = first, dict[Ends, None](), list[Hypothesis](), 0.0
            while path and len(wrong) < _MOST_CUTS:
                owners = self._owners_on(path)
                weak = self._weakest(path, hypothesis) if odometry_first or not owners else None
                if weak:
                    doubt, broken = max(doubt, weak[0]), broken | dict.fromkeys(weak[1])
                elif owners:
                    wrong.append(min(owners, key=lambda own: own.prior + own.evidence()))
                else:
                    break
                before, path = path, graph.path(*ends, {*broken}.union(*(own.links for own in wrong)))
                if path:
                    odds = self.fit(path, ends, loop)
                else:
                    odds = self._fit_astray(before, broken, loop) if weak else self._hinted(hypothesis)
                yield _Room(favour + odds - doubt, not path, tuple(broken), tuple(wrong))

    def _weakest(self, path: list[int], hypothesis: Hypothesis) -> tuple[float, list[Ends]] | None:
        """The odds against the likeliest break in the path, and the measurements that it takes."""
        evidence, loop = self._evidence, hypothesis.loops[hypothesis.lead]
        edges = [own for own in self._graph.edges_on(path) if not self._is_sound(own)]
        if mover := next(filter(evidence.is_on_mover, edges[:-_EXAMINED:-1]), None):
            return _ON_A_MOVER, self._followed(mover)
        # A slip is hardly ever just as long as the way to a known look-alike.
        if not hypothesis.was_refuted and (blind := list(filter(evidence.is_blind, edges))):
            return _BLIND, [max(blind[::-1], key=lambda own: self._fit_astray(path, [own], loop))]
        return None

    def _followed(self, mover: Ends) -> list[Ends]:
        """All the measurements on the thing that moved. While it fills the view, no keyframe near enough sees
        past it, and all show a flat side."""
        evidence, found = self._evidence, [mover]
        for ends in islice(found, _LONGEST_PASSING):
            beside = (
                own for own in self._graph.edges_of(ends) if own not in found and not self._is_sound(own)
            )
            found += [own for own in beside if evidence.is_flat(own) or evidence.is_on_mover(own)]
        return found

    def _fit_astray(self, path: list[int], broken: Container[Ends], loop: Measurement) -> float:
        """As `fit`, where the camera may have gone astray in the broken part of the path."""
        graph, evidence = self._graph, self._evidence
        at = [index for index, ends in enumerate(graph.edges_on(path)) if ends in broken]
        start, end = path[at[0]], path[at[-1] + 1]
        claimed = graph.relative(start, end)
        implied = graph.relative(start, path[0]) @ loop.first_from_second @ graph.relative(path[-1], end)
        seconds = abs(evidence.keyframes[end].stamp_ns - evidence.keyframes[start].stamp_ns) / 1e9
        sigmas = _ASTRAY + np.repeat([0, _CARRIED * seconds + np.linalg.norm(claimed[:3, 3]), 0], [3, 3, 1])
        covariance = np.diag(sigmas**2)
        if (up := evidence.up(end)) is not None and evidence.keyframes[end].metric:
            covariance[3:6, 3:6] -= (sigmas[3] ** 2 - _ASTRAY_IN_HEIGHT**2) * np.outer(up, up)
        distance = evidence.distance((path[0], path[-1]))
        return fit(Measurement(claimed, covariance), Measurement(implied, loop.covariance), distance)

    def _hinted(self, hypothesis: Hypothesis) -> float:
        """The odds for a join, before its looks."""
        graph, (old, new) = self._graph, hypothesis.lead
        for key, hint in reversed(self.hints.items()):
            if graph.connected(old, hint.map_of) and graph.connected(key, new):
                way = Measurement(graph.relative(old, key), hint.covariance) @ graph.along(
                    graph.path(key, new)
                )
                odds = fit(way, hypothesis.loops[old, new], self._evidence.distance((old, new)))
                if hint.is_given:
                    return max(odds + CONVINCING, -_BENEFIT)
                return min(max(odds - CONVINCING, 0), CONVINCING - 1)  # never enough by itself
        return 0.0

    def _establish(self, hypothesis: Hypothesis, room: _Room) -> None:
        graph, (old, new) = self._graph, hypothesis.lead
        anchor = graph.map_of(old)[0] if graph.connected(old, new) else None
        for other in room.wrong:
            self._drop(other)
        hypothesis.broke = [own for own in room.broken if own in graph.measurements]
        for ends in hypothesis.broke:
            self.reject(ends, graph.measurements[ends])
        self.adrift.update(
            key for ends in hypothesis.broke for key in ends
            if not graph.neighbours[key] and key not in (old, new, anchor)
        )  # fmt: skip
        for ends in dict.fromkeys([(old, new), *reversed(hypothesis.loops)]):
            loop, path = hypothesis.loops[ends], graph.path(*ends)
            fits = ends == (old, new) or (path and self.fit(path, ends, loop) > -MOST_EVIDENCE)
            if fits and ends not in hypothesis.broke:
                self.accept(ends, loop, hypothesis, anchor)

    def _drop(self, hypothesis: Hypothesis) -> None:
        for ends in sorted(hypothesis.links):
            self.reject(ends, self._graph.measurements[ends])
        broke, hypothesis.broke, hypothesis.odds = hypothesis.broke, [], -math.inf
        for ends in (ends for ends in broke if ends in self.rejected):
            self.add_odometry(ends, self.rejected[ends])
