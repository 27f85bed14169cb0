"""Keyframes joined by measured similarities: which are connected, and what a path of measurements implies."""

import heapq
import math
from collections import deque
from collections.abc import Container, Iterable, Iterator
from functools import reduce
from itertools import pairwise

import numpy as np

from wam_ros.geometry.similarity import Measurement

_SHORT_WAY = 3  # links
_NEAR = 64  # keyframes, among which most removed links have a way round


class KeyframeGraph:
    """Poses are map_from_camera similarities. Each connected map has its own frame."""

    def __init__(self) -> None:
        self.poses: dict[int, np.ndarray] = {}
        self.measurements: dict[tuple[int, int], Measurement] = {}
        self.neighbours: dict[int, list[int]] = {}
        self._maps: dict[int, list[int]] = {}

    def add(self, key: int, pose: np.ndarray) -> None:
        self.poses[key], self.neighbours[key], self._maps[key] = pose, [], [key]

    def map_of(self, key: int) -> list[int]:
        """The keyframes connected to `key`. The first one anchors the map's frame."""
        return self._maps[key]

    def maps(self) -> list[list[int]]:
        return [members for key, members in self._maps.items() if members[0] == key]

    def connected(self, first: int, second: int) -> bool:
        return self._maps[first] is self._maps[second]

    def link(self, first: int, second: int, measurement: Measurement, *, move_first: bool = False) -> None:
        """If this joins two maps, the second's moves to agree with it, or with `move_first` the first's.

        It replaces a link that the two keyframes have already.
        """
        if not self.connected(first, second):
            change = self.poses[first] @ measurement.first_from_second @ np.linalg.inv(self.poses[second])
            stays, moves = (second, first) if move_first else (first, second)
            self.move_map(moves, np.linalg.inv(change) if move_first else change)
            self.merge(stays, moves)
        if second not in self.neighbours[first]:
            self.neighbours[first].append(second)
            self.neighbours[second].append(first)
        self.measurements.pop((second, first), None)
        self.measurements[first, second] = measurement

    def merge(self, first: int, second: int) -> None:
        """Before a link between two maps that are in one frame already. The first one's anchor leads."""
        members, others = self._maps[first], self._maps[second]
        members.extend(others)
        self._maps.update(dict.fromkeys(others, members))

    def unlink(self, first: int, second: int) -> None:
        del self.measurements[first, second]
        self.neighbours[first].remove(second)
        self.neighbours[second].remove(first)
        if second in self.nearest([first], _NEAR):
            return
        members = self._maps[first]
        reached = set(self.nearest([first], len(members)))
        for side in (True, False):
            part = [key for key in members if (key in reached) == side]
            self._maps.update(dict.fromkeys(part, part))

    def remove(self, key: int, dispensable: Container[int] = ()) -> tuple[int | None, list[tuple[int, int]]]:
        """Takes a keyframe out. Its best-linked neighbour, the heir, gets a composed link to each other one
        that it has no short way to, or for a `dispensable` neighbour, no way at all.

        Returns the heir, and the new links.
        """
        steps, members = {other: self.between(key, other) for other in self.neighbours[key]}, self._maps[key]
        for ends in self.edges_of([key]):
            del self.measurements[ends]
            self.neighbours[ends[ends[0] == key]].remove(key)
        members.remove(key)
        del self.poses[key], self.neighbours[key], self._maps[key]
        if not steps:
            return None, []
        heir, added = min(steps, key=lambda other: np.trace(steps[other].covariance)), []
        for other in steps:
            near = other in self.within(heir, _SHORT_WAY)
            if not (near or (other in dispensable and other in self.nearest([heir], len(members)))):
                first, second = sorted((heir, other))
                self.link(first, second, steps[first].inverse() @ steps[second])
                added.append((first, second))
        return heir, added

    def edges_of(self, keys: Iterable[int]) -> list[tuple[int, int]]:
        """The links that touch any of the keyframes."""
        touching = (
            (a, b) if (a, b) in self.measurements else (b, a) for a in keys for b in self.neighbours[a]
        )
        return list(dict.fromkeys(touching))

    def edges_on(self, path: list[int]) -> list[tuple[int, int]]:
        return [(a, b) if (a, b) in self.measurements else (b, a) for a, b in pairwise(path)]

    def relative(self, first: int, second: int) -> np.ndarray:
        return np.linalg.solve(self.poses[first], self.poses[second])

    def between(self, first: int, second: int) -> Measurement:
        """The measurement that links two neighbours, whichever way round it was made."""
        return self.measurements.get((first, second)) or self.measurements[second, first].inverse()

    def move(self, key: int, pose: np.ndarray) -> None:
        """Moves one keyframe against its neighbours, and its links with it."""
        change = np.linalg.solve(self.poses[key], pose)
        self.poses[key], undo = pose, np.linalg.inv(change)
        for ends in self.edges_of([key]):
            link = self.measurements[ends]
            relative = undo @ link.first_from_second if ends[0] == key else link.first_from_second @ change
            self.measurements[ends] = Measurement(relative, link.covariance)

    def move_map(self, key: int, change: np.ndarray) -> None:
        """Moves every keyframe that is connected to `key`."""
        self.poses.update({own: change @ self.poses[own] for own in self._maps[key]})

    def turn_map(self, key: int, block: np.ndarray) -> None:
        """Turns and scales the map that `key` is in about that keyframe, by a 3×3 matrix."""
        change, pivot = np.eye(4), self.poses[key][:3, 3]
        change[:3, :3], change[:3, 3] = block, pivot - block @ pivot
        self.move_map(key, change)

    def nearest(self, starts: Iterable[int], count: int) -> list[int]:
        """About `count` keyframes, by the number of links from any of `starts`."""
        seen = dict.fromkeys(starts)
        queue = deque(seen)
        while queue and len(seen) < count:
            for key in self.neighbours[queue.popleft()]:
                if key not in seen:
                    seen[key] = None
                    queue.append(key)
        return list(seen)

    def within(self, start: int, links: int, without: Container[tuple[int, int]] = ()) -> set[int]:
        """The keyframes that are at most so many links from `start`."""
        seen, front = {start}, {start}
        for _ in range(links):
            front = {other for key in front for other in self._beside(key, without)} - seen
            seen |= front
        return seen

    def path(self, first: int, second: int, without: Container[tuple[int, int]] = ()) -> list[int]:
        """A shortest path between two keyframes, searched from both ends. Empty if there is none."""
        parents: tuple[dict[int, int | None], ...] = ({first: None}, {second: None})
        fronts = [[first], [second]]
        meeting = first if first == second else None
        while meeting is None:
            if not (all(fronts) and self.connected(first, second)):
                return []
            side = int(len(fronts[1]) < len(fronts[0]))
            beside = ((new, key) for key in fronts[side] for new in self._beside(key, without))
            reached = {new: key for new, key in beside if new not in parents[side]}
            parents[side].update(reached)
            fronts[side] = list(reached)
            meeting = next((key for key in reached if key in parents[1 - side]), None)
        halves: list[list[int]] = [[meeting], [meeting]]
        for half, parent in zip(halves, parents, strict=True):
            while (key := parent[half[-1]]) is not None:
                half.append(key)
        return halves[0][::-1] + halves[1][1:]

    def way_between(self, first: int, second: int) -> float:
        """The length of a short path, found by heading for the goal. Infinite if there is none."""
        goal, seen = self.poses[second][:3, 3].tolist(), {first}
        front = [(0.0, first, 0.0, self.poses[first][:3, 3].tolist())]
        while front:
            _, key, way, place = heapq.heappop(front)
            if key == second:
                return way
            for other in (other for other in self.neighbours[key] if other not in seen):
                seen.add(other)
                there = self.poses[other][:3, 3].tolist()
                heapq.heappush(front, (math.dist(there, goal), other, way + math.dist(place, there), there))
        return math.inf

    def steps(self, path: list[int]) -> Iterator[Measurement]:
        return (self.between(first, second) for first, second in pairwise(path))

    def along(self, path: list[int]) -> Measurement:
        """The path's measurements, composed."""
        return reduce(Measurement.__matmul__, self.steps(path), Measurement(np.eye(4), np.zeros((7, 7))))

    def lay_out(self, start: int, held: Container[int] = ()) -> None:
        """Places a whole map by its measurements alone, outwards from `start`."""
        placed = {start}
        for key in self.nearest([start], len(self._maps[start])):
            for other in (other for other in self.neighbours[key] if other not in placed):
                placed.add(other)
                if other not in held:
                    self.poses[other] = self.poses[key] @ self.between(key, other).first_from_second

    def _beside(self, key: int, without: Container[tuple[int, int]]) -> list[int]:
        others = self.neighbours[key]
        if not without:
            return others
        return [other for other in others if (key, other) not in without and (other, key) not in without]
