"""Ties each fix to a keyframe, through the poses of the frames before and after it."""

import bisect
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

import numpy as np

from wam_ros.backend.retirement import Heirs
from wam_ros.core.events import FramePose, Odometry
from wam_ros.core.gnss import GnssFix
from wam_ros.formats.map_layout import MOST_TIES, TIE
from wam_ros.geometry.earth import from_geodetic
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.similarity import rigid_part, scale_of

Posed = FramePose | Odometry
_STAMP = attrgetter("stamp_ns")
_RECENT = 600  # frames or fixes that wait for the other: 20 s of a camera, and 6 s of the fastest receivers
_BEFORE_A_FIX = 60  # frames, which is all that a robot without a receiver keeps
_APART_NS = 9 * 10**8  # a keyframe takes about a fix a second, since faster ones repeat the same error
_ACCELERATION = 2.0  # m/s², by which the camera may leave the straight line between two frames
_LEAST_SIGMA_M = 0.02  # of the antenna's place on the robot, however good the receiver


class Ties:
    def __init__(self, graph: KeyframeGraph, heirs: Heirs, *, keeps_history: bool) -> None:
        self._graph, self._heirs, self._keeps_history = graph, heirs, keeps_history
        self.antenna = np.zeros(3)  # in metres, in the first camera's optical frame
        self.rows: dict[int, np.ndarray] = {}  # as in `MapLayout.ties`
        self.fixes: list[GnssFix] = []  # in the order of their stamps
        self._frames: deque[Posed] = deque(maxlen=_RECENT)
        self._tied_until_ns: int | None = None
        self._altitude_m = 0.0  # the latest, for a fix that has none
        self._loaded: set[tuple[int, bytes]] = set()

    def restore(self, saved: Mapping[int, np.ndarray]) -> None:
        self.rows.update(saved)
        if self._keeps_history:
            self._loaded.update(_name(row) for rows in saved.values() for row in rows)

    def add_fix(self, fix: GnssFix) -> None:
        """A receiver that has lost the sky may repeat its last position, which is no measurement."""
        at = bisect.bisect_right(self.fixes, fix.stamp_ns, key=_STAMP)
        if fix.is_usable and not (at and _angles(self.fixes[at - 1]) == _angles(fix)):
            self.fixes.insert(at, fix)
            if not self._keeps_history and len(self.fixes) > _RECENT:
                del self.fixes[0 if 2 * at > _RECENT else -1]  # the far end, whichever way the clock went

    def add_frame(self, frame: Posed) -> None:
        if self._frames and frame.stamp_ns <= self._frames[-1].stamp_ns:  # the clock has jumped back
            self._frames.clear()
            self._tied_until_ns = None
        self._frames.append(frame)
        if not self.fixes and len(self._frames) > _BEFORE_A_FIX:
            self._frames.popleft()

    def update(self) -> list[int]:
        """Ties the fixes that the frames now cover. Returns the keyframes that took one."""
        due = self._due()
        frames, taken = list(self._frames) if due else [], []
        for fix in due:
            if (key := self._tie(fix, fix.stamp_ns, frames)) is not None:
                taken.append(key)
        return taken

    def tie_again(self, frames: Sequence[Posed], offset_ns: int | None) -> None:
        """Replaces this run's ties. An image stamped t was taken at the receiver's t + `offset_ns`.

        With None, the receiver's clock is unknown, and no fix is tied.
        """
        kept = {key: rows[[_name(row) in self._loaded for row in rows]] for key, rows in self.rows.items()}
        self.rows = {key: rows for key, rows in kept.items() if len(rows)}
        for fix in self.fixes if offset_ns is not None else ():
            self._tie(fix, fix.stamp_ns - (offset_ns or 0), frames)
        self._tied_until_ns = frames[-1].stamp_ns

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

    def _due(self) -> list[GnssFix]:
        if not (self.fixes and self._frames):
            return []
        first = self._frames[0].stamp_ns
        start = first if self._tied_until_ns is None else max(first, self._tied_until_ns + 1)
        stop = bisect.bisect_right(self.fixes, self._frames[-1].stamp_ns, key=_STAMP)
        return self.fixes[bisect.bisect_left(self.fixes, start, key=_STAMP) : stop]

    def _tie(self, fix: GnssFix, stamp_ns: int, frames: Sequence[Posed]) -> int | None:
        """A fix whose keyframes have yet to come stays due, until a later one has been tied."""
        at, graph = bisect.bisect_left(frames, stamp_ns, key=_STAMP), self._graph
        if not frames[0].stamp_ns <= stamp_ns <= frames[-1].stamp_ns:
            return None
        before, after = frames[at - (frames[at].stamp_ns > stamp_ns)], frames[at]
        (key, start), (other, end) = (
            self._heirs.follow(frame.keyframe, frame.keyframe_from_camera) for frame in (before, after)
        )
        if not (key in graph.poses and other in graph.poses and graph.connected(key, other)):
            return None
        self._tied_until_ns = stamp_ns
        if key in self.rows and abs(fix.stamp_ns - int(self.rows[key]["stamp_ns"][-1])) < _APART_NS:
            return None
        since_s, until_s = (stamp_ns - before.stamp_ns) / 1e9, (after.stamp_ns - stamp_ns) / 1e9
        share = since_s / (since_s + until_s) if since_s else 0.0
        pose = (1 - share) * start + share * rigid_part(graph.relative(key, other) @ end)
        self._altitude_m = fix.altitude_m if fix.has_altitude else self._altitude_m
        position = from_geodetic(np.array([*_angles(fix), self._altitude_m]))
        sigmas = np.hypot(fix.sigmas_m, _LEAST_SIGMA_M + _ACCELERATION * since_s * until_s / 2)
        self._keep(
            key, np.array([(fix.stamp_ns, pose[:3, 3], pose[:3, :3] @ self.antenna, position, sigmas)], TIE)
        )
        return key

    def _keep(self, key: int, rows: np.ndarray) -> None:
        rows = np.concatenate([self.rows.get(key, rows[:0]), rows])
        self.rows[key] = rows[np.argsort(rows["stamp_ns"], kind="stable")][-MOST_TIES:]


def _angles(fix: GnssFix) -> tuple[float, float]:
    return fix.latitude_deg, fix.longitude_deg


def _name(row: np.void) -> tuple[int, bytes]:
    """A stamp alone may be another run's too, as among photographs."""
    return int(row["stamp_ns"]), row["position"].tobytes()
