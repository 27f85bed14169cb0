"""Where each connected map lies on the Earth. Its fixes hold its drift, and give one camera its scale.

A map keeps its own frame. Its place is kept against the keyframe that anchors it, so that it stays true when
the whole map is turned or scaled.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

import numpy as np

from wam_ros.backend.gnss.bending import Factors, bend, excerpt
from wam_ros.backend.gnss.clock import clock_offset_ns
from wam_ros.backend.gnss.fitting import cauchy, noise_factor, robust_similarity
from wam_ros.backend.gnss.receiver import Posed, Receiver, usual_speed_mps
from wam_ros.backend.gnss.ties import Ties
from wam_ros.backend.levelling import UP, Leveller
from wam_ros.backend.optimiser import Prior
from wam_ros.backend.pose_graph import PoseGraph
from wam_ros.backend.retirement import Heirs
from wam_ros.core.events import FramePose
from wam_ros.formats.map_layout import METRES_WITHIN
from wam_ros.geometry.earth import to_geodetic, up_at
from wam_ros.geometry.rigid import transform
from wam_ros.geometry.similarity import Measurement, rigid_part, scale_of, with_scale
from wam_ros.geometry.statistics import OUTLYING, UNUSUAL
from wam_ros.loops.odds import CONVINCING

REFUTED = (
    "the GNSS fixes are not used, since they do not fit the camera's path: check their clock and their source"
)
_LEAST_FIXES = 5  # so that the others can outvote two
_PLACED_SIGMA = METRES_WITHIN / 2  # of the heading in radians, and of the log scale
_BASELINE_SIGMA = 0.02  # of the log scale of a stereo or depth camera
_WRONG_SCALE = math.log(1.5)  # by which no such camera errs, so the fixes are not of its path
_UPRIGHT_SIGMA, _LEVEL_SIGMA = (
    0.5,
    0.01,
)  # radians between z and up: in any map, and in one levelled by an IMU
_WINDOW_FIXES = 30  # the latest, whose keyframes a new one moves. Their mean is five times better than one.
_SOLVE_AFTER = (
    1.25  # growth in keyframes or fixes, after which a whole map is solved, at a constant cost each
)
# Odometry may drift more than it claims. Its sigmas are widened by the first of these under which the median
# fix is met. Noise alone leaves that one at 1.54 sigmas.
_SLACKS = (1.0, 3.0, 9.0)
_LEAST_DOUBT_M = 0.3  # that is worth a warning, however good the receiver
_WITNESSES, _WITNESS_KEYFRAMES = 5, 24  # the fixes that speak on a loop, and how far they are looked for


class Georeference:
    def __init__(
        self, pose_graph: PoseGraph, leveller: Leveller, heirs: Heirs, *, keeps_history: bool
    ) -> None:
        self._pose_graph, self._graph, self._leveller, self._heirs = (
            pose_graph,
            pose_graph.graph,
            leveller,
            heirs,
        )
        self.ties = Ties(self._graph, heirs, keeps_history=keeps_history)
        self.receiver = Receiver(keeps_history=keeps_history)  # of a robot that is in no fleet
        leveller.is_held, pose_graph.evidence.by_fixes = self.holds, self.odds
        self._is_timed = True  # false if `finish` could not find the receiver's clock
        self._places: dict[int, np.ndarray] = {}  # earth_from_keyframe, by anchor
        self._sizes: dict[int, int] = {}  # of each map when it was last solved as a whole
        self._fixes_due: dict[int, float] = {}  # how many more a map takes before that is done again
        self._saved: set[int] = set()  # the anchors whose place came with their map
        self._refuted: set[int] = set()  # anchors
        self._slack = _SLACKS[0]

    @property
    def time_offset_s(self) -> float | None:
        """A fix's stamp less the camera's for the same instant."""
        return self.receiver.delay_s if self._is_timed else None

    def earth_from_map(self, key: int) -> np.ndarray | None:
        """Of the map that `key` is in. It has a scale only if that is a loaded map in other units."""
        anchor = self._graph.map_of(key)[0]
        return self._places[anchor] @ np.linalg.inv(self._graph.poses[anchor]) if self.holds(key) else None

    def holds(self, key: int) -> bool:
        return self._graph.map_of(key)[0] in self._places

    def in_metres(self, key: int) -> bool:
        place = self.earth_from_map(key)
        return place is not None and abs(math.log(scale_of(place))) < METRES_WITHIN

    def is_refuted(self, key: int) -> bool:
        """Whether the map's fixes lie far enough apart to place it, but do not fit its path."""
        return self._graph.map_of(key)[0] in self._refuted

    def warning(self) -> str | None:
        """After `finish`: why the fixes were not used as they were given."""
        receiver = self.receiver
        if not self._is_timed:
            return (
                "the GNSS fixes are not used: they are on another clock than the images, "
                "and the path's shape does not show the offset"
            )
        if any(self._graph.map_of(key)[0] == key for key in self._refuted):
            return REFUTED
        if receiver.fixes and not self._places:
            return (
                "the map has no place on the Earth: the GNSS fixes along its path are too few, "
                "or too close together for their noise"
            )
        offset_s, sigma_s, fixes = receiver.delay_s, receiver.delay_sigma_s, receiver.fixes
        doubt_m = 0.0 if receiver.is_in_images else sigma_s * usual_speed_mps(fixes)
        if fixes and doubt_m > max(float(np.median([fix.sigmas_m[0] for fix in fixes])), _LEAST_DOUBT_M):
            return (
                f"the path does not show how late the GNSS fixes are ({offset_s:+.2f} ± {sigma_s:.2f} s), so "
                f"it may lie {doubt_m:.1f} m ahead of its place or behind: add turns or changes of speed"
            )
        if abs(offset_s) > 2 * sigma_s:
            return f"the GNSS receiver's clock is {offset_s:+.2f} s from the camera's, which is corrected"
        return None

    def paths(self, odometry: Iterable[Posed]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each map that has a place: its frames' stamps, their geodetic positions, and earth_from_map."""
        for anchor, (stamps_ns, positions) in self._paths(
            self._frames(odometry) if self._places else ()
        ).items():
            if (place := self.earth_from_map(anchor)) is not None:
                yield stamps_ns, to_geodetic(transform(place, positions)), place

    def places(self, among: Container[int]) -> dict[int, np.ndarray]:
        """As in `MapLayout`."""
        return {
            key: place
            for key, place in self._places.items()
            if key in among and self._graph.map_of(key)[0] == key
        }

    def restore(self, places: Mapping[int, np.ndarray], ties: Mapping[int, np.ndarray]) -> None:
        self._places.update(places)
        self._sizes.update((key, len(self._graph.map_of(key))) for key in places)
        self._saved.update(places)
        self.ties.restore(ties)

    def forget(self, key: int, heir: int | None, pose: np.ndarray) -> None:
        """The keyframe, which was at `pose`, has left the graph."""
        self.ties.inherit(key, heir, pose)
        self._sizes.pop(key, None)
        self._fixes_due.pop(key, None)
        self._refuted.discard(key)
        if (place := self._places.pop(key, None)) is not None and heir is not None:
            anchor = self._graph.map_of(heir)[0]
            self._saved.update([anchor] * (key in self._saved))
            self._places.setdefault(anchor, place @ np.linalg.solve(pose, self._graph.poses[anchor]))

    def update(self, moved: Sequence[int], linked: Iterable[int]) -> bool:
        """Takes in the new fixes, the keyframes that loops have moved, and those that have new links.

        Returns whether anything has changed.
        """
        for fix in self.receiver.take():
            self.ties.add_framed(fix)
        tied = self.ties.update()
        if not self.ties.rows:
            return False
        news: defaultdict[int, list[int]] = defaultdict(list)
        for key in (*tied, *moved):
            news[self._graph.map_of(key)[0]].append(key)
        for anchor in (self._graph.map_of(key)[0] for key in tied):
            self._fixes_due[anchor] = self._fixes_due.get(anchor, 0) - 1
        for anchor in {*news, *(self._graph.map_of(key)[0] for key in linked)}:
            members, size = self._graph.map_of(anchor), self._sizes.get(anchor, 0)
            has_grown = not size / _SOLVE_AFTER < len(members) < size * _SOLVE_AFTER
            if has_grown or self._fixes_due.get(anchor, 0) < 0:
                self._solve_whole(members, final=False)
            elif anchor in news and anchor not in self._refuted:
                region = self._region(news[anchor]) if self.holds(anchor) else members
                if len(region) == len(members):
                    self._solve_whole(members, final=False)
                else:
                    self._solve_part(region)
        return bool(news)

    def finish(self, odometry: Iterable[Posed]) -> None:
        """After the final adjustment, whose shape it keeps over short distances.

        With all of a run's `odometry`, the receiver's clock is found, and the fixes are tied again.
        """
        if self.receiver.fixes and (frames := self._frames(odometry)):
            longest = max(self._paths(frames).values(), key=lambda path: len(path[0]), default=None)
            offset_ns = clock_offset_ns(*longest, self.receiver.fixes) if longest else 0
            self._is_timed = offset_ns is not None
            self.ties.tie_again([] if offset_ns is None else self.receiver.take_all(frames, offset_ns))
        for members in self._graph.maps() if self.ties.rows or self._places else ():
            self._solve_whole(members, final=True)

    def odds(self, ends: tuple[int, int], loop: Measurement) -> float:
        """For a loop, by whether it puts the fixes around its new keyframe where they were measured.

        Fixes cannot tell apart places within their error, so they are never enough by themselves.
        """
        (old, new), graph = ends, self._graph
        if not self.ties.rows or (place := self.earth_from_map(old)) is None:
            return 0.0
        (_, earlier), (keys, rows) = self._witnesses(old), self._witnesses(new)
        if not (len(earlier) and len(rows)):
            return 0.0
        earth_from_new = place @ graph.poses[old] @ loop.first_from_second
        poses = [earth_from_new @ graph.relative(new, key) for key in keys]
        antennas = [
            transform(pose, row["camera"] + row["lever_m"] / scale_of(pose))
            for pose, row in zip(poses, rows, strict=True)
        ]
        errors, up = rows["position"] - antennas, up_at(rows["position"])
        errors -= up * (errors * up).sum(axis=1, keepdims=True)  # receivers differ in their altitude's datum
        way_m = np.linalg.norm(antennas - earth_from_new[:3, 3], axis=1)
        sigmas = (
            np.hypot(rows["sigmas_m"][:, 0], np.median(earlier["sigmas_m"][:, 0])) + _PLACED_SIGMA * way_m
        )
        # Multipath lasts, so they count as one fix, the best, under Student's t with four degrees of freedom.
        misfit = float((np.linalg.norm(errors, axis=1) / sigmas).min())
        return CONVINCING - 1 - 3 * math.log1p(misfit**2 / 4)

    def variances_m2(self, key: int) -> np.ndarray:
        """Horizontal and vertical, of a keyframe's position on the Earth: the nearest fix's, since a
        receiver's error lasts too long to average out, and the drift since then."""
        keys, rows = self.ties.of(self._region([key], 1))
        if not keys:
            return np.full(2, np.inf)
        way = self._graph.along(self._graph.path(keys[-1], key))
        place = self.earth_from_map(key)
        unit_m = scale_of(self._graph.poses[key] if place is None else place @ self._graph.poses[key])
        return rows["sigmas_m"][-1] ** 2 + unit_m**2 * np.trace(way.covariance[3:6, 3:6])

    def _witnesses(self, key: int) -> tuple[list[int], np.ndarray]:
        """The nearest fixes of the same pass."""
        keyframes = self._pose_graph.evidence.keyframes
        near = self._graph.nearest([key], _WITNESS_KEYFRAMES)
        own = (other for other in near if keyframes[other].segment == keyframes[key].segment)
        tied = sorted(filter(self.ties.rows.__contains__, own), key=lambda other: abs(other - key))
        return self.ties.of(other for other in tied[:_WITNESSES] if abs(other - key) <= _WITNESS_KEYFRAMES)

    def _region(self, starts: list[int], fixes: int = _WINDOW_FIXES) -> list[int]:
        """Around `starts`, and wide enough to hold so many fixes. It thus reaches back through a tunnel."""
        count = len(starts) + fixes
        while True:
            region = self._graph.nearest(starts, count)
            if len(region) < count or sum(len(self.ties.rows.get(key, ())) for key in region) >= fixes:
                return region
            count += count // 2

    def _solve_part(self, region: list[int]) -> None:
        """The rest of the map holds still, and so does its place."""
        free = [key for key in self._pose_graph.free(region) if key not in self._pose_graph.loaded]
        (keys, rows), place = self.ties.of(free), self.earth_from_map(region[0])
        if keys and place is not None:
            metric = self._pose_graph.is_metric(free)
            part = excerpt(self._graph, free, self._slack, metric=metric, as_placed=False)
            bend(part, free, Factors(keys, rows, place), self._inertial(free, place, rows), [False])
            self._graph.poses.update(
                (key, rigid_part(part.poses[key]) if metric else part.poses[key]) for key in free
            )

    def _solve_whole(self, members: list[int], *, final: bool) -> None:
        graph, anchor, (keys, rows) = self._graph, members[0], self.ties.of(members)
        self._sizes[anchor], self._fixes_due[anchor] = len(members), (_SOLVE_AFTER - 1) * len(keys)
        still = self._pose_graph.held if final else self._pose_graph.loaded
        if anchor in still and anchor in self._saved:
            self._solve_part(members)
            return
        if anchor not in self._saved:
            self._places.pop(anchor, None)
        self._refuted.discard(anchor)
        if (place := self._first_place(members, keys, rows)) is None:
            return
        free = [key for key in members if key not in still]
        if (solved := self._bent(members, free, place, final=final)) is None:
            self._refuted.add(anchor)
            return
        poses, self._places[anchor] = solved
        # The anchor goes back to where it was. Only a saved map keeps its unit too.
        frames = graph.poses[anchor], poses[anchor]
        before, after = frames if anchor in self._pose_graph.anchors else map(rigid_part, frames)
        back = before @ np.linalg.inv(after)
        graph.poses.update((key, back @ poses[key]) for key in free)

    def _bent(
        self, members: list[int], free: list[int], place: np.ndarray, *, final: bool
    ) -> tuple[dict[int, np.ndarray], np.ndarray] | None:
        """The poses that fit the fixes, and the anchor's on the Earth. None if most fixes cannot be met."""
        anchor, metric, (keys, rows) = members[0], self._pose_graph.is_metric(members), self.ties.of(members)
        if metric and abs(math.log(scale_of(place))) > _WRONG_SCALE:
            return None
        grown = np.eye(4)
        if anchor in free:  # so that the map takes the scale, and its place has none
            grown, place = with_scale(grown, scale_of(place)), rigid_part(place)
        factors, inertial = Factors(keys, rows, place), self._inertial(free, place, rows)
        for slack in _SLACKS:
            whole = excerpt(self._graph, members, slack, metric=metric, as_placed=final)
            whole.poses.update({key: grown @ pose for key, pose in whole.poses.items()})
            others = [*inertial, self._gauge(anchor, whole.poses[anchor], metric=metric)]
            bend(whole, free, factors, others, [True, True, False, False] if final else [True, False])
            if (misfit := np.median(factors.misfits(whole))) < UNUSUAL:
                break
        if misfit > OUTLYING:
            return None
        self._slack = slack
        poses = {key: rigid_part(pose) if metric else pose for key, pose in whole.poses.items()}
        return poses, place @ poses[anchor]

    def _first_place(self, members: list[int], keys: list[int], rows: np.ndarray) -> np.ndarray | None:
        """The similarity that fits the map as it is, once the fixes lie far enough apart to show it."""
        if len(keys) < _LEAST_FIXES:
            return None
        poses, sigmas = np.array([self._graph.poses[key] for key in keys]), rows["sigmas_m"][:, 0]
        cameras = np.einsum("nij,nj->ni", poses[:, :3, :3], rows["camera"]) + poses[:, :3, 3]
        levers = np.einsum("nij,nj->ni", poses[:, :3, :3], rows["lever_m"])
        levers /= np.linalg.norm(poses[:, :3, 0], axis=1, keepdims=True)
        up = up_at(np.median(rows["position"], axis=0))
        pull = (
            np.outer(up, UP) / (_LEVEL_SIGMA if self._leveller.is_level(members[0]) else _UPRIGHT_SIGMA) ** 2
        )
        place, _ = robust_similarity(cameras, rows["position"], sigmas, pull)
        targets = rows["position"] - levers @ rigid_part(place)[:3, :3].T
        place, misfits = robust_similarity(cameras, targets, sigmas, pull)
        fitted = transform(place, cameras)
        noise = noise_factor((fitted - targets) / sigmas[:, None])
        weights = cauchy(misfits / noise, widened=True) / (noise * sigmas) ** 2
        level = (fitted - weights @ fitted / weights.sum()) @ (np.eye(3) - np.outer(up, up))
        if weights @ (level**2).sum(axis=1) < _PLACED_SIGMA**-2:
            return None
        return place

    def _inertial(self, keys: list[int], place: np.ndarray, rows: np.ndarray) -> list[Prior]:
        if not self._leveller.rows:
            return []
        up = up_at(np.median(rows["position"], axis=0)) @ rigid_part(place)[:3, :3]
        return self._leveller.priors_towards(keys, up, math.log(scale_of(place)))

    def _gauge(self, anchor: int, pose: np.ndarray, *, metric: bool) -> Prior:
        """Holds what the fixes may leave open: the roll about a straight path, and a baseline's error."""
        root = np.diag([*[1 / _UPRIGHT_SIGMA] * 3, 0.0, 0.0, 0.0, metric / _BASELINE_SIGMA])
        return Prior(anchor, with_scale(rigid_part(pose), 1.0 if metric else scale_of(pose)), root)

    def _frames(self, odometry: Iterable[Posed]) -> list[Posed]:
        """In the order of their stamps, with the keyframes that odometry lost but that a link has placed."""
        frames: dict[int, Posed] = {
            own.stamp_ns: FramePose(
                own.stamp_ns,
                own.frame_id,
                own.segment,
                key,
                np.eye(4),
                np.zeros((6, 6)),
                own.odom_from_camera,
            )
            for key, own in self._pose_graph.evidence.keyframes.items()
            if key not in self._pose_graph.loaded and self._graph.neighbours[key]
        }
        posed = {frame.stamp_ns: frame for frame in odometry}
        return [frame for _, frame in sorted((frames | posed).items())] if posed else []

    def _paths(self, frames: Iterable[Posed]) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The stamps and positions of each map's frames, by its anchor."""
        paths: defaultdict[int, list[tuple[int, np.ndarray]]] = defaultdict(list)
        for frame in frames:
            key, pose = self._heirs.follow(frame.keyframe, frame.keyframe_from_camera)
            if key in self._graph.poses:
                paths[self._graph.map_of(key)[0]].append(
                    (frame.stamp_ns, self._graph.poses[key][:3] @ pose[:, 3])
                )
        return {
            anchor: (np.array([stamp for stamp, _ in path]), np.array([position for _, position in path]))
            for anchor, path in paths.items()
        }
