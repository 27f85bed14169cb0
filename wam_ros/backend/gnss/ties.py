"""Ties each fix to a keyframe, through the poses of the frames before and after it."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping

import numpy as np

from wam_ros.backend.gnss.delay import MOST_DELAY_S
from wam_ros.backend.retirement import Heirs
from wam_ros.core.gnss import FramedFix
from wam_ros.formats.map_layout import MOST_TIES, TIE
from wam_ros.geometry.assumptions import ACCELERATION
from wam_ros.geometry.earth import from_geodetic
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.similarity import rigid_part, scale_of

_TRIES = 20  # updates, within which a fix's keyframes have come, unless they never will
_REMEMBERED = 10_000  # fixes, which may come again with a better time: three minutes' of fifty robots
_LEAST_SIGMA_M = 0.02  # of the antenna's place on the robot, however good the receiver


class Ties:
    def __init__(self, graph: KeyframeGraph, heirs: Heirs, *, keeps_history: bool) -> None:
        self._graph, self._heirs, self._keeps_history = graph, heirs, keeps_history
        self.rows: dict[int, np.ndarray] = {}  # as in `MapLayout.ties`
        self._waiting: deque[tuple[FramedFix, int]] = deque()  # each with the tries that it has left
        self._tied: OrderedDict[tuple[float, float], tuple[int, int]] = OrderedDict()  # keyframes and stamps
        self._altitude_m = 0.0  # the latest, for a fix that has none
        self._loaded: set[tuple[int, bytes]] = set()

    def restore(self, saved: Mapping[int, np.ndarray]) -> None:
        self.rows.update(saved)
        if self._keeps_history:
            self._loaded.update(_name(row) for rows in saved.values() for row in rows)

    def add_framed(self, fix: FramedFix) -> None:
        """One that comes again replaces its earlier self."""
        self._waiting.append((fix, _TRIES))

    def update(self) -> list[int]:
        """Ties the fixes whose keyframes have come. Returns the keyframes that took one."""
        waiting, self._waiting, taken = self._waiting, deque(), []
        for fix, tries in waiting:
            if (key := self._tie(fix)) is not None:
                taken.append(key)
            elif tries:
                self._waiting.append((fix, tries - 1))
        return taken

    def tie_again(self, fixes: Iterable[FramedFix]) -> None:
        """Replaces this run's ties."""
        kept = {key: rows[[_name(row) in self._loaded for row in rows]] for key, rows in self.rows.items()}
        self.rows = {key: rows for key, rows in kept.items() if len(rows)}
        self._waiting.clear()
        self._tied.clear()
        for fix in fixes:
            self._tie(fix)

    def inherit(self, key: int, heir: int | None, pose: np.ndarray) -> None:
        """The keyframe, which was at `pose`, has been retired."""
        if (rows := self.rows.pop(key, None)) is not None and heir is not None:
            relative, rows = np.linalg.solve(self._graph.poses[heir], pose), rows.copy()
            rows["camera"] = rows["camera"] @ relative[:3, :3].T + relative[:3, 3]
            rows["lever_m"] = rows["lever_m"] @ relative[:3, :3].T / scale_of(relative)
            self._keep(heir, rows)

    def of(self, keys: Iterable[int]) -> tuple[list[int], np.ndarray]:
        """Those keyframes' ties in the order of their stamps, and the keyframe of each."""
        tied = [key for key in keys if key in self.rows]
        owners = [key for key in tied for _ in range(len(self.rows[key]))]
        rows = np.frombuffer(b"".join(self.rows[key].tobytes() for key in tied), TIE)
        order = np.argsort(rows["stamp_ns"], kind="stable")
        return [owners[index] for index in order], rows[order]

    def _tie(self, framed: FramedFix) -> int | None:
        fix, before, after, graph = framed.fix, framed.before, framed.after, self._graph
        (key, start), (other, end) = (
            self._heirs.follow(frame.keyframe, frame.keyframe_from_camera) for frame in (before, after)
        )
        if not (key in graph.poses and other in graph.poses and graph.connected(key, other)):
            return None
        self._untie(framed)
        since_s, until_s = (fix.stamp_ns - before.stamp_ns) / 1e9, (after.stamp_ns - fix.stamp_ns) / 1e9
        share = since_s / (since_s + until_s) if since_s else 0.0
        pose = (1 - share) * start + share * rigid_part(graph.relative(key, other) @ end)
        self._altitude_m = fix.altitude_m if fix.has_altitude else self._altitude_m
        position = from_geodetic(np.array([*fix.angles, self._altitude_m]))
        sigmas = np.hypot(fix.sigmas_m, _LEAST_SIGMA_M + ACCELERATION * since_s * until_s / 2)
        self._keep(
            key, np.array([(fix.stamp_ns, pose[:3, 3], pose[:3, :3] @ framed.antenna, position, sigmas)], TIE)
        )
        self._tied[fix.angles] = key, fix.stamp_ns
        if len(self._tied) > _REMEMBERED:
            self._tied.popitem(last=False)
        return key

    def _untie(self, framed: FramedFix) -> None:
        key, stamp_ns = self._tied.pop(framed.fix.angles, (0, 0))
        key = self._heirs.follow(key, np.eye(4))[0]
        if key in self.rows and abs(framed.fix.stamp_ns - stamp_ns) <= 2 * MOST_DELAY_S * 1e9:
            rows = self.rows.pop(key)
            if len(rows := rows[rows["stamp_ns"] != stamp_ns]):
                self.rows[key] = rows

    def _keep(self, key: int, rows: np.ndarray) -> None:
        rows = np.concatenate([self.rows.get(key, rows[:0]), rows])
        self.rows[key] = rows[np.argsort(rows["stamp_ns"], kind="stable")][-MOST_TIES:]


def _name(row: np.void) -> tuple[int, bytes]:
    """A stamp alone may be another run's too, as among photographs."""
    return int(row["stamp_ns"]), row["position"].tobytes()
