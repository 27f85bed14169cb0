"""Decides which measurements the graph believes.

A hypothesis is accepted while its odds are convincing against a place that is not in the map, and against
every rival. Whether the rival is accepted or pending makes no difference to that. Measurements never change
and a rejected one is kept, so a verdict can be taken back.
"""

import math
from collections.abc import Callable, Container, Iterable
from itertools import product

from wam_ros.backend.archive import Ends
from wam_ros.backend.evidence import Evidence
from wam_ros.backend.examiner import STRETCH, Examiner
from wam_ros.backend.hypothesis import BENEFIT, MOST_EVIDENCE, NEARBY, Hypothesis
from wam_ros.backend.rooms import Hint, Room, Rooms
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.similarity import Measurement
from wam_ros.loops.odds import CONVINCING

_HOLDS = CONVINCING / 2  # less than it took, so that a verdict lasts a while
_SHORT_PATH = 12  # keyframes. A loop that fits so few is part of the odometry.
_OPEN = 32  # hypotheses in one part of the map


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
        self.adrift: set[int] = set()  # keyframes that were cut out, as they followed something that moved
        self._owners: dict[Ends, Hypothesis] = {}  # of the accepted loops that are no part of the odometry
        self._rooms = Rooms(graph, evidence, self._owners, is_sound)
        self.examiner, self.fit = Examiner(graph, evidence, self.rejected), self._rooms.fit
        self.hints = self._rooms.hints
        self._open: list[Hypothesis] = []  # the latest last
        self._news: set[int] = set()  # keyframes at which the open hypotheses are to be examined
        self._due: set[Hypothesis] = set()  # those with new loops

    def add_odometry(self, ends: Ends, step: Measurement) -> None:
        """Loops that came first must fit it, unless it is blind."""
        while (path := self._graph.path(*ends)) and self.fit(path, ends, step) < -CONVINCING:
            if self._evidence.is_blind(ends) and not self._is_sound(ends):
                return self.reject(ends, step)
            if not (owners := self._rooms.owners_on(path)):
                break
            self._drop(min(owners, key=lambda own: own.odds))
        if self.rejected.pop(ends, None):
            self.decided[ends] = True
        self._link(ends, step, ends[0])
        self._news.add(ends[1])

    def add_loop(self, ends: Ends, loop: Measurement) -> None:
        """One that only confirms the graph is accepted at once. The others wait for `decide`."""
        path = self._graph.path(*ends)
        self._news.add(ends[1])
        is_no_news = path and (len(path) <= _SHORT_PATH or not self.examiner.moves_camera(ends, loop))
        if is_no_news and self.fit(path, ends, loop) > CONVINCING:
            owner = next(reversed(self._rooms.owners_on(path)), None)
            self.accept(ends, loop, owner)
        else:
            self.reject(ends, loop)
            pending = (own for own in self._near({ends[1]}) if not own.links)
            allies = (own for own in pending if self.examiner.agrees(own, ends, loop))
            owner = None if ends[0] in self.adrift else next(allies, Hypothesis())
        if owner:
            self.examiner.extend(owner, ends, loop)
            self._due.add(owner)
            same_part = [own for own in self._open if self._graph.connected(own.latest[1], ends[1])]
            gone = {owner, *same_part[:-_OPEN]}
            self._open = [*(own for own in self._open if own not in gone), owner]

    def take_back(self, loops: Iterable[Ends]) -> None:
        """Accepts those of the rejected loops that only confirm the graph as it has turned out."""
        for ends in loops:
            loop, graph = self.rejected.get(ends), self._graph
            if loop and ends[0] in graph.within(ends[1], STRETCH):
                path = graph.path(*ends)
                if self.fit(path, ends, loop) > CONVINCING:
                    self.accept(ends, loop, next(reversed(self._rooms.owners_on(path)), None))

    def decide(self) -> None:
        """Weighs the hypotheses that the new keyframes and loops bear on."""
        news, due = self._news & self._graph.poses.keys(), self._due
        self._news, self._due, near = set(), set(), self._near(news)
        rooms = {own: room for own in near if own in due and not own.links and (room := self._room(own))}
        for own in near:
            if own in rooms:
                self.examiner.examine(own, sorted(news), foresee=False)
            elif own.links and not own.is_established:
                superfluous = {own.latest[1]} if own.odds >= MOST_EVIDENCE else set()
                self.examiner.examine(own, sorted(news - superfluous))
        rivals = {own: self._rivals(own, near, rooms[own]) for own in rooms}
        for own in rooms:
            for rival in rivals[own]:
                self.examiner.examine(rival, sorted(news), foresee=False)
                self.examiner.confront(own, rival)
        for own in sorted(rooms, key=lambda own: -own.odds):
            if self._wins(own, rooms[own], rivals[own]):
                self._establish(own, rooms.pop(own), [rival for rival in rivals[own] if rival.links])
                self._news, self._due = news, set(rooms)  # the others have another graph to fit
                return self.decide()
        for own in near:
            if own.links and not own.is_established:
                challengers = (rival for rival in rooms if own in rivals[rival])
                if any(self._lead(own, rival) < _HOLDS for rival in challengers) or own.odds < _HOLDS:
                    self._drop(own)
            self.examiner.trim(own)

    def places(self, key: int) -> list[int]:
        """An old keyframe of each place in another map that fits what the camera has seen on its way here."""
        fitting = (own for own in self._near({key}) if not own.links and not own.is_contradicted)
        return [own.latest[0] for own in fitting if not self._graph.connected(*own.latest)]

    def take_word(self, key: int, hint: Hint) -> None:
        """What that camera has seen so far counts only where it agrees with the user."""
        for own in [own for own in self.hints if self._graph.connected(own, key)]:
            del self.hints[own]
        self.hints[key] = hint
        pending = [own for own in self._open if not own.links and self._graph.connected(own.latest[1], key)]
        self._due = {own for own in pending if self._rooms.join(own).odds > 0}
        self._open = [own for own in self._open if own in self._due or own not in pending]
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
        for key in [key for key, own in self.hints.items() if self._graph.connected(key, own.map_of)]:
            del self.hints[key]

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
        for hinted in [hinted for hinted, hint in self.hints.items() if hint.map_of == key]:
            del self.hints[hinted]

    def _near(self, keys: set[int]) -> list[Hypothesis]:
        """The open hypotheses whose latest loop is near any of the keyframes, the latest first."""
        near = {other for key in keys if self._open for other in self._graph.within(key, STRETCH)}
        return [own for own in reversed(self._open) if own.latest[1] in near]

    def _room(self, hypothesis: Hypothesis) -> Room | None:
        """The cheapest, which gives the hypothesis its prior. None if no looks could make up for it."""
        ends = hypothesis.speaker
        favour = BENEFIT * any(own in self._favoured for own in hypothesis.loops)
        favour += self._evidence.by_fixes(ends, hypothesis.loops[ends])

        def worth(room: Room) -> float:
            return room.odds + BENEFIT * (room.probation == 0) - max([0.0, *(own.odds for own in room.wrong)])

        hopeful = [
            own for own in self._rooms.of(hypothesis) if favour + own.odds + MOST_EVIDENCE > CONVINCING
        ]
        room = max(hopeful, key=worth, default=None)
        hypothesis.prior = favour + room.odds if room else -math.inf
        hypothesis.probation = room.probation if room else math.inf
        hypothesis.was_refuted |= not room
        return room

    def _rivals(self, hypothesis: Hypothesis, near: list[Hypothesis], room: Room) -> list[Hypothesis]:
        """Those that put the camera elsewhere, and those that would have to go. One from before a break in
        the odometry says nothing of where the camera is now."""
        if room.broken:
            since = self._graph.within(hypothesis.latest[1], STRETCH, {*self._owners, *room.broken})
            near = [own for own in near if own.latest[1] in since]
        elsewhere = (own for own in near if self.examiner.are_rivals(hypothesis, own))
        return list(dict.fromkeys([*room.wrong, *elsewhere]))

    def _wins(self, hypothesis: Hypothesis, room: Room, rivals: list[Hypothesis]) -> bool:
        """Pictures are slow to compare, so it stops at the first failure."""
        # Only a robot that starts in a map has reason to think that one of the look-alikes is the place.
        old, new = hypothesis.speaker
        is_search = self._evidence.is_loaded(old) and not self._graph.connected(old, new)
        if is_search and hypothesis.is_among_twins and hypothesis.span >= hypothesis.probation:
            hypothesis.distinction = self.examiner.distinction(hypothesis, rivals)
        if hypothesis.odds > CONVINCING:
            last_views = self._graph.within(hypothesis.latest[1], NEARBY, {*self._owners, *room.broken})
            self.examiner.examine(hypothesis, sorted(last_views))
        hopeful = sorted((own for own in rivals if own.prior > -math.inf), key=lambda own: -own.odds)
        leads = (self._lead(hypothesis, rival) for rival in hopeful)
        return hypothesis.odds > CONVINCING and all(min(own, hypothesis.odds) > CONVINCING for own in leads)

    def _lead(self, hypothesis: Hypothesis, rival: Hypothesis) -> float:
        """Once each has been tried on the other's views."""
        self.examiner.examine(rival, list(hypothesis.looks))
        self.examiner.examine(hypothesis, list(rival.looks))
        self.examiner.confront(hypothesis, rival)
        return hypothesis.lead(rival)

    def _establish(self, hypothesis: Hypothesis, room: Room, beaten: list[Hypothesis]) -> None:
        graph, (old, new) = self._graph, hypothesis.speaker
        anchor = graph.map_of(old)[0] if graph.connected(old, new) else None
        for other in beaten:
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
        broke, hypothesis.broke = hypothesis.broke, []
        for ends in (ends for ends in broke if ends in self.rejected):
            self.add_odometry(ends, self.rejected[ends])
