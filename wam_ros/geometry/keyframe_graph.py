"""Keyframes joined by measured similarities: which are connected, and what a path of measurements implies."""

from collections import deque
from collections.abc import Iterable
from functools import reduce
from itertools import pairwise

import numpy as np

from wam_ros.geometry.similarity import Measurement

# Errors along a path are correlated, so real drift passes a χ² test's limit many times over.
_MAX_MISFIT = 200.0
_MISFIT_PER_STEP = 4.0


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
        """If this joins two maps, the second's moves to agree with it, or with `move_first` the first's."""
        if not self.connected(first, second):
            change = self.poses[first] @ measurement.first_from_second @ np.linalg.inv(self.poses[second])
            stays, moves = self._maps[first], self._maps[second]
            if move_first:
                stays, moves, change = moves, stays, np.linalg.inv(change)
            for key in moves:
                self.poses[key], self._maps[key] = change @ self.poses[key], stays
            stays.extend(moves)
        self.measurements[first, second] = measurement
        self.neighbours[first].append(second)
        self.neighbours[second].append(first)

    def unlink(self, first: int, second: int) -> None:
        del self.measurements[first, second]
        self.neighbours[first].remove(second)
        self.neighbours[second].remove(first)
        members = self._maps[first]
        reached = set(self.nearest([first], len(members)))
        for side in (True, False):
            part = [key for key in members if (key in reached) == side]
            self._maps.update(dict.fromkeys(part, part))

    def edges_of(self, keys: Iterable[int]) -> list[tuple[int, int]]:
        """The links that touch any of the keyframes."""
        touching = (
            (a, b) if (a, b) in self.measurements else (b, a) for a in keys for b in self.neighbours[a]
        )
        return list(dict.fromkeys(touching))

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

    def within(self, start: int, links: int) -> set[int]:
        """The keyframes that are at most so many links from `start`."""
        seen, front = {start}, {start}
        for _ in range(links):
            front = {other for key in front for other in self.neighbours[key]} - seen
            seen |= front
        return seen

    def path(self, first: int, second: int) -> list[int]:
        """A shortest path between two connected keyframes, searched from both ends."""
        parents: tuple[dict[int, int | None], ...] = ({first: None}, {second: None})
        fronts = [[first], [second]]
        meeting = first if first == second else None
        while meeting is None:
            side = int(len(fronts[1]) < len(fronts[0]))
            reached = {
                new: key for key in fronts[side] for new in self.neighbours[key] if new not in parents[side]
            }
            parents[side].update(reached)
            fronts[side] = list(reached)
            meeting = next((key for key in reached if key in parents[1 - side]), None)
        halves: list[list[int]] = [[meeting], [meeting]]
        for half, parent in zip(halves, parents, strict=True):
            while (key := parent[half[-1]]) is not None:
                half.append(key)
        return halves[0][::-1] + halves[1][1:]

    def along(self, path: list[int]) -> Measurement:
        """The path's measurements, composed."""
        steps = (self.between(first, second) for first, second in pairwise(path))
        return reduce(Measurement.__matmul__, steps, Measurement(np.eye(4), np.zeros((7, 7))))

    def allows(self, path: list[int], measurement: Measurement) -> bool:
        """Whether drift along the path can explain its difference from a measurement between its ends."""
        return measurement.misfit(self.along(path)) < _MAX_MISFIT + _MISFIT_PER_STEP * len(path)
