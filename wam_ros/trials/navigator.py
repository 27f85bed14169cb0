"""A small planner and follower that stand in for Nav2. They know only the grid and the robot's pose."""

import math
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import dijkstra

from wam_ros.dense.occupancy import FREE
from wam_ros.scenes.driving import RADIUS_M

_COMFORT_M = 0.9  # nearer to an obstacle, the way costs more
_LOOKAHEAD_M = 0.7
_SPEED_MPS, _TURN_RPS = 0.7, 0.8
_FACING_RAD = 0.5  # when its aim is further round, the robot turns on the spot
_ARRIVED_M = 0.02


class Navigator:
    def __init__(self, grid: Any) -> None:
        """`grid` is a nav_msgs/OccupancyGrid. Unknown cells are not crossed."""
        info = grid.info
        self._origin_m = np.array([info.origin.position.x, info.origin.position.y])
        self._side_m = info.resolution
        free = np.reshape(grid.data, (info.height, info.width)) == FREE
        self._clearance_m = ndimage.distance_transform_edt(free) * self._side_m
        self._open = self._clearance_m > RADIUS_M + self._side_m
        self._nearest_open = ndimage.distance_transform_edt(~self._open, return_indices=True)[1]
        self._graph = self._ways()
        self._goal, self._next = np.zeros(2), np.zeros(0, int)

    def head_for(self, goal: np.ndarray) -> None:
        """Finds the cheapest way there from every cell, so that a robot that is moved needs no new plan."""
        self._goal = goal
        self._next = dijkstra(self._graph, False, self._cell(goal), return_predecessors=True)[1]

    def steer(self, map_from_base: np.ndarray) -> tuple[float, float] | None:
        """The speed and the turn rate, by pure pursuit (Coulter, 1992). None at the goal."""
        position = map_from_base[:2, 3]
        if (left_m := math.dist(position, self._goal)) < _ARRIVED_M:
            return None
        aim, cell = self._goal, self._cell(position)
        if left_m > _LOOKAHEAD_M:
            if self._next[cell] < 0:  # no way leads there
                return 0.0, 0.0
            while self._next[cell] >= 0 and math.dist(aim := self._place(cell), position) < _LOOKAHEAD_M:
                cell = self._next[cell]
        ahead, aside = (aim - position) @ map_from_base[:2, :2]
        angle = math.atan2(aside, ahead)
        speed = min(_SPEED_MPS, 0.04 + left_m) * max(0.0, 1 - (angle / _FACING_RAD) ** 2)
        return speed, float(np.clip(2 * angle, -_TURN_RPS, _TURN_RPS))

    def _cell(self, place: np.ndarray) -> int:
        """The nearest that the robot fits in."""
        row, column = (
            ((place - self._origin_m)[::-1] / self._side_m)
            .astype(int)
            .clip(0, np.subtract(self._open.shape, 1))
        )
        return int(np.ravel_multi_index(self._nearest_open[:, row, column], self._open.shape))

    def _place(self, cell: int) -> np.ndarray:
        return self._origin_m + (np.array(divmod(cell, self._open.shape[1]))[::-1] + 0.5) * self._side_m

    def _ways(self) -> Any:
        """Open cells never touch the grid's border, so each has all its neighbours."""
        is_open, width = np.pad(self._open[1:-1, 1:-1], 1).ravel(), self._open.shape[1]
        cost = (1 + 4 * np.maximum(1 - self._clearance_m / _COMFORT_M, 0)).ravel()
        cells, parts = np.flatnonzero(is_open), []
        for step, length in ((1, 1.0), (width, 1.0), (width - 1, math.sqrt(2)), (width + 1, math.sqrt(2))):
            first = cells[is_open[cells + step]]
            parts.append((length * (cost[first] + cost[first + step]), first, first + step))
        weights, firsts, seconds = map(np.concatenate, zip(*parts, strict=True))
        return coo_matrix((weights, (firsts, seconds)), (len(is_open),) * 2).tocsr()
