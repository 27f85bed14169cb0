"""A differential-drive robot that obeys velocity commands, climbs ramps, and is stopped by what it hits."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np

from wam_ros.scenes import renderer
from wam_ros.scenes.paths import BASE_HEIGHT_M, look_along
from wam_ros.scenes.solids import Shape, Solids, turn

RADIUS_M = 0.25
_TICK_S = 1e-3  # that of the simulated IMU's differences, which then fall on ticks
_TICKS_A_LOOK = 20  # between two looks for the ground and for obstacles
_MEMORY_TICKS = 5000
_MOST = np.array([1.5, 2.0])  # m/s and rad/s
_ACCELERATION = (2.5, 4.0)  # m/s² and rad/s²
_RESPONSE_S = 0.04  # of the motors and the suspension
_COMMAND_LASTS_S = 0.5  # as in ros2_control's diff_drive_controller
_STEP_M = 0.1  # the highest that it takes, up or down
_BODY = np.array(  # points on its side, about the ground under its middle
    [
        (RADIUS_M * np.cos(angle), RADIUS_M * np.sin(angle), z)
        for angle in np.linspace(0, 2 * np.pi, 32, endpoint=False)
        for z in (_STEP_M + 0.02, 0.3, 0.5, 0.7)
    ]
)


class Drive:
    """Its motion is worked out as far as it is asked for, with the command of that moment."""

    def __init__(
        self, solids_at: Callable[[float], Solids], x: float = 0, y: float = 0, yaw: float = 0
    ) -> None:
        """It starts on the floor at z = 0. `solids_at` gives the world, with its people, at a time."""
        self.collisions = 0  # times that it drove into something, or up to the edge of a drop
        self._solids_at = solids_at
        self._state = [x, y, 0.0, yaw, 0.0]  # the ground under it, its yaw and its pitch
        self._rolled = [0.0, 0.0, 0.0]  # x, y and yaw by its wheels, which miss being carried
        self._speeds = [0.0, 0.0, 0.0, 0.0]  # forwards, turning, rising and pitching
        self._command, self._until_s = (0.0, 0.0), 0.0
        self._ground, self._blocked = (0.0, 0.0), False  # the height and the pitch that it settles to
        self._carried: deque[list[float]] = deque()
        self._ticks, self._history = 0, deque([(*self._state, *self._rolled)], maxlen=_MEMORY_TICKS)

    def command(self, speed_mps: float, turn_rps: float) -> None:
        wanted = np.nan_to_num([speed_mps, turn_rps], posinf=0.0, neginf=0.0).clip(-_MOST, _MOST)
        self._command, self._until_s = tuple(wanted.tolist()), self._ticks * _TICK_S + _COMMAND_LASTS_S

    def carry(self, x: float, y: float, yaw: float, seconds: float) -> None:
        """Someone picks it up, and puts it down there on the same floor."""
        share = np.linspace(0, 1, round(seconds / _TICK_S))[:, None]
        eased, start = share**3 * (10 - 15 * share + 6 * share**2), np.array(self._state)
        path = start + eased * (np.array([x, y, start[2], yaw, 0.0]) - start)
        path[:, 2:3] += 0.4 * np.sin(np.pi * share) ** 4
        self._carried, self._speeds = deque(path.tolist()), [0.0] * 4

    def world_from_base(self, time_s: float) -> np.ndarray:
        return _pose(self._at(time_s)[:5].tolist(), BASE_HEIGHT_M)

    def rolled(self, time_s: float) -> np.ndarray:
        """Where perfect wheels would say that it is."""
        x, y, yaw = self._at(time_s)[5:]
        return _pose([x, y, 0.0, yaw, 0.0], 0.0)

    def _at(self, time_s: float) -> np.ndarray:
        tick = max(time_s / _TICK_S, 0.0)
        while self._ticks <= tick:
            self._tick()
        before, after = (np.array(self._history[int(tick) + n - self._ticks - 1]) for n in (0, 1))
        return before + tick % 1 * (after - before)

    def _tick(self) -> None:
        if self._carried:
            self._state = self._carried.popleft()
        else:
            self._roll()
        self._ticks += 1
        self._history.append((*self._state, *self._rolled))

    def _roll(self) -> None:
        state, rolled, speeds = self._state, self._rolled, self._speeds
        wanted = self._command if self._ticks * _TICK_S < self._until_s else (0.0, 0.0)
        if self._ticks % _TICKS_A_LOOK == 0 and abs(wanted[0]) + abs(speeds[0]) > 1e-4:
            self._look(speeds[0] if abs(speeds[0]) > 0.02 else wanted[0])
        for axis, most in enumerate(_ACCELERATION):
            change = min(max((wanted[axis] - speeds[axis]) / _RESPONSE_S, -most), most)
            if axis == 0 and self._blocked:
                change = -4 * speeds[0] / _RESPONSE_S
            speeds[axis] += change * _TICK_S
        for axis, (now, level) in enumerate(
            zip(state[2::2], self._ground, strict=True), 2
        ):  # critically damped
            speeds[axis] += ((level - now) / _RESPONSE_S - 2 * speeds[axis]) / _RESPONSE_S * _TICK_S
        way_m, turn_rad, rise_m, pitch_rad = (speed * _TICK_S for speed in speeds)
        level_m = way_m * math.cos(state[4])
        step = level_m * math.cos(state[3]), level_m * math.sin(state[3]), rise_m, turn_rad, pitch_rad
        self._state = [value + change for value, change in zip(state, step, strict=True)]
        self._rolled = [
            rolled[0] + way_m * math.cos(rolled[2]),
            rolled[1] + way_m * math.sin(rolled[2]),
            rolled[2] + turn_rad,
        ]

    def _look(self, speed_mps: float) -> None:
        """Only what is in its way stops it, so that it can back off."""
        pose, sense = _pose(self._state, 0.0), math.copysign(1.0, speed_mps)
        solids = _near(self._solids_at(self._ticks * _TICK_S), pose[:3, 3])
        ends = [(pose @ (side * RADIUS_M, 0, 0, 1))[:3] for side in (sense, -sense)]
        ahead_m, behind_m = heights_m = [_ground_height(solids, end) for end in ends]
        leading = _BODY[_BODY[:, 0] * sense > 0] + (speed_mps * _TICKS_A_LOOK * _TICK_S, 0, 0)
        blocked = abs(ahead_m - ends[0][2]) > _STEP_M or _any_inside(
            solids, leading @ pose[:3, :3].T + pose[:3, 3]
        )
        self.collisions += blocked and not self._blocked and abs(self._speeds[0]) > 0.02
        self._blocked = blocked
        if not blocked and abs(behind_m - ends[1][2]) < _STEP_M:
            self._ground = float(np.mean(heights_m)), math.atan2(sense * (behind_m - ahead_m), 2 * RADIUS_M)


def _pose(state: list[float], height_m: float) -> np.ndarray:
    (x, y, z, yaw, pitch), pose = state, np.eye(4)
    pose[:3, :3] = turn(2, yaw) @ turn(1, pitch)
    pose[:3, 3] = (x, y, z) + height_m * pose[:3, 2]
    return pose


def _near(solids: Solids, place: np.ndarray) -> Solids:
    local = np.einsum("nij,nj->ni", solids.axes, place - solids.centres)
    near = (np.abs(local) < solids.halves + 1.0).all(axis=1)
    return Solids(*(column[near] for column in vars(solids).values()))


def _ground_height(solids: Solids, place: np.ndarray) -> float:
    down = look_along(place + (0, 0, 3 * _STEP_M), np.array([1e-6, 0.0, -1.0]))  # noqa: RUF005
    return float(down[2, 3] - renderer.cast(solids.seen_from(down), (1e3, 1e3, 0, 0), (1, 1))[0][0, 0])


def _any_inside(solids: Solids, points: np.ndarray) -> bool:
    unit = np.square(np.einsum("nij,pnj->pni", solids.axes, points[:, None] - solids.centres) / solids.halves)
    reach = np.select(
        [solids.shapes == Shape.BOX, solids.shapes == Shape.CYLINDER],
        [unit.max(axis=2), np.maximum(unit[..., :2].sum(axis=2), unit[..., 2])],
        unit.sum(axis=2),
    )
    return bool((reach < 1).any())
