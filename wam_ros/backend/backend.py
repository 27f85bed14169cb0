"""The back end. It sees only the three graph messages, in any order."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wam_ros.backend.adjustment import TrackSteps, adjust
from wam_ros.backend.archive import Archive, Ends
from wam_ros.backend.cloud import Cloud
from wam_ros.backend.pose_graph import PoseGraph
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import Event, GraphEvent, Keyframe, Kind, LoopVerdict, Odometry, RelativePose
from wam_ros.formats.map_draft import MapDraft
from wam_ros.formats.map_file import MapFile, write_map
from wam_ros.geometry.rigid import invert
from wam_ros.geometry.similarity import Measurement, rigid_part

_TRACK_STEPS_PER_MB = 600
_DRAFT_RECORDS = 500  # at a time: some tens of megabytes
_RUN_BITS = 22  # a front end numbers its keyframes upwards, from a start of its own


@dataclass(frozen=True)
class Edge:
    keyframe0: int
    keyframe1: int
    kind: Kind
    accepted: bool


class Backend:
    def __init__(self, config: Config) -> None:
        if config.map.localise_only and not config.map.load:
            raise WamError("map.localise_only needs a map: set map.load")
        self._config, self._pose_graph, self._archive = config, PoseGraph(), Archive(config.memory)
        self._graph, self._cloud = self._pose_graph.graph, Cloud(self._archive)
        self._keyframes = self._archive.keyframes
        self._new: list[Keyframe] = []
        self._ready: list[RelativePose] = []
        self._kinds: dict[Ends, Kind] = {}
        self._best_pair: dict[int, tuple[int, int]] = {}  # for each keyframe, the most inliers and with which
        self._loaded: set[int] = set()
        self._runs: dict[int, int] = {}  # the order in which front ends were first heard
        self._draft: MapDraft | None = None
        self.latest: int | None = None
        self.loaded_from = ""  # the path of the map that was loaded last
        if config.map.load:
            self.load(config.map.load)

    def __enter__(self) -> "Backend":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._keyframes)

    def __contains__(self, key: int) -> bool:
        return key in self._keyframes

    def close(self) -> None:
        self._drop_draft()
        self._archive.close()

    def add(self, event: Event) -> None:
        """Cheap: the work is in `update`. Repeats, and events that are not the graph's, are ignored."""
        if not isinstance(event, GraphEvent):
            return
        for usable in self._archive.add(event):
            if isinstance(usable, Keyframe):
                # It starts where odometry says, with the correction so far, until a relative pose places it.
                self._runs.setdefault(usable.id >> _RUN_BITS, len(self._runs))
                correction = self.map_from_odom() if self._is_newest(usable.id) else None
                pose = usable.odom_from_camera if correction is None else correction @ usable.odom_from_camera
                self._pose_graph.add_keyframe(usable.id, pose, metric=usable.metric)
                self._new.append(usable)
            elif isinstance(usable, RelativePose):
                self._ready.append(usable)

    def update(self) -> bool:
        """Takes in what has arrived. Returns whether anything changed."""
        changed = bool(self._new or self._ready)
        ready, self._ready = sorted(self._ready, key=lambda pose: (pose.stamp_ns, pose.stamp0_ns)), []
        ready = [pose for pose in ready if self._is_first(pose)]
        for pose in (pose for pose in ready if pose.kind == Kind.SEQUENTIAL):
            self._pose_graph.add_sequential((pose.keyframe0, pose.keyframe1), Measurement.of(pose))
        for pose in (pose for pose in ready if pose.kind == Kind.LOOP):
            self._pose_graph.add_loop((pose.keyframe0, pose.keyframe1), Measurement.of(pose))
        self._pose_graph.settle()
        for keyframe in self._new:
            if self._is_newest(keyframe.id):
                self.latest = keyframe.id
        self._new = []
        return changed

    def verdicts(self) -> list[LoopVerdict]:
        """The decisions on loops that are new since the last call."""
        decided, self._pose_graph.decided = self._pose_graph.decided, {}
        return [LoopVerdict(*ends, accepted) for ends, accepted in decided.items()]

    def finish(self) -> int:
        """Optimises everything, and then adjusts each map over all its tracks, those of loops included.

        A large map is adjusted in parts. Returns the number of keyframes adjusted.
        """
        self.update()
        self._pose_graph.settle_all()
        most = self._config.backend.final_keyframes
        maps = [members for members in self.maps() if len(members) > 1 and most]
        for members in maps:
            # In this order a part is a piece of the map, however often the camera came through it.
            order = np.array(self._graph.nearest(members[:1], len(members)))
            for part in np.array_split(order, -(-len(order) // most)):
                self._adjust(part.tolist())
        return sum(map(len, maps))

    def maps(self) -> list[list[int]]:
        """Each connected map's keyframes, oldest first. The loaded map leads, or else the largest."""
        groups: defaultdict[int, list[int]] = defaultdict(list)
        for key in sorted(self._keyframes, key=self._age):
            groups[self._graph.map_of(key)[0]].append(key)
        return sorted(groups.values(), key=lambda keys: (self._loaded.isdisjoint(keys), -len(keys)))

    def keyframe(self, key: int) -> Keyframe:
        """Without its pictures."""
        return self._keyframes[key]

    def pose(self, key: int) -> np.ndarray:
        """map_from_camera."""
        return rigid_part(self._graph.poses[key])

    def similarity(self, key: int) -> np.ndarray:
        """map_from_camera, with the keyframe's units turned into the map's."""
        return self._graph.poses[key]

    def measurement(self, edge: Edge) -> Measurement:
        return self._graph.measurements[edge.keyframe0, edge.keyframe1]

    def edges(self) -> list[Edge]:
        return [Edge(*ends, kind, ends in self._graph.measurements) for ends, kind in self._kinds.items()]

    def connected(self, first: int, second: int) -> bool:
        return self._graph.connected(first, second)

    def map_size(self, key: int) -> int:
        return len(self._graph.map_of(key))

    def is_placed(self, key: int) -> bool:
        return bool(self._graph.neighbours[key]) or self._keyframes[key].segment == key

    def is_in_loaded_map(self, key: int) -> bool:
        return self._graph.map_of(key)[0] in self._loaded

    def sees_loaded_map(self, key: int) -> bool:
        return not self._loaded.isdisjoint([key, *self._graph.neighbours[key]])

    def loops_into_loaded(self, key: int) -> int:
        """The accepted loops that join this run's keyframes to the loaded map that `key` is in."""
        joins = (
            ends for ends in self._pose_graph.loops if (ends[0] in self._loaded) != (ends[1] in self._loaded)
        )
        return sum(self.connected(key, ends[0]) for ends in joins)

    def covariance_between(self, first: int, second: int) -> np.ndarray:
        """6×6, along a shortest path of measurements; zero if none joins them."""
        path = self._graph.path(first, second) if self.connected(first, second) else []
        return self._graph.along(path).covariance[:6, :6]

    def move_unloaded_map(self, key: int, change: np.ndarray) -> None:
        """Moves the map that `key` is in as a whole. One that was loaded keeps its frame."""
        if not self.is_in_loaded_map(key):
            self._graph.poses.update(
                {own: change @ self._graph.poses[own] for own in self._graph.map_of(key)}
            )

    def map_from_odom(self) -> np.ndarray | None:
        if self.latest is None:
            return None
        return self.pose(self.latest) @ invert(self._keyframes[self.latest].odom_from_camera)

    def trajectories(self, odometry: Iterable[Odometry]) -> list[list[tuple[int, np.ndarray]]]:
        """(stamp, map_from_camera) of every frame, map by map: the loaded map, or else the longest, first."""
        # A keyframe that odometry lost has a pose all the same, once something links to it.
        odometry = list(odometry)
        used = {frame.keyframe for frame in odometry}
        frames = {
            (keyframe.segment, keyframe.stamp_ns): (key, np.eye(4))
            for key, keyframe in self._keyframes.items()
            if key not in self._loaded and (self._graph.neighbours[key] or key in used)
        }
        for frame in (frame for frame in odometry if frame.keyframe in self):
            frames[frame.segment, frame.stamp_ns] = frame.keyframe, frame.keyframe_from_camera
        maps = self.maps()
        place = {key: index for index, members in enumerate(maps) for key in members}
        paths: list[list[tuple[int, np.ndarray]]] = [[] for _ in maps]
        for (_, stamp_ns), (key, keyframe_from_camera) in sorted(frames.items(), key=lambda entry: entry[0]):
            paths[place[key]].append((stamp_ns, rigid_part(self.similarity(key) @ keyframe_from_camera)))
        found = [path for index, path in enumerate(paths) if path or (index == 0 and self._loaded)]
        kept = 1 if self._loaded else 0
        return found[:kept] + sorted(found[kept:], key=lambda path: -len(path))

    def point_cloud(self, max_points: int = 200_000) -> tuple[np.ndarray, np.ndarray]:
        """(N, 3) float32 positions and (N, 3) uint8 colours of the tracked points."""
        edges = [(first, second) for second, (_, first) in self._best_pair.items()]
        return self._cloud.gather(edges, self._graph.poses, max_points)

    def prepare_save(self, path: str) -> None:
        """Writes ahead some of what saving to `path` would. An empty path stops that."""
        if self._draft and self._draft.path != path:
            self._drop_draft()
        if path and self._keyframes and not self._config.map.localise_only:
            self._draft = self._draft or MapDraft(path)
            self._archive.copy_to(self._draft, _DRAFT_RECORDS)

    def save(self, path: str | Path) -> None:
        self.update()
        keys = self._loaded if self._config.map.localise_only else self._keyframes
        if not keys:
            raise WamError(f"{path}: not saved, since the map is empty")
        poses = {key: self._graph.poses[key] for key in sorted(keys, key=self._age)}
        rejected = [(edge.keyframe0, edge.keyframe1) for edge in self.edges() if not edge.accepted]
        if self._draft and self._draft.path == path:
            draft, self._draft = self._draft, None
            self._archive.copy_to(draft)
            if draft.finish(poses, rejected):
                return
        write_map(path, self._archive.records(poses), poses, rejected)

    def load(self, path: str | Path) -> None:
        saved = MapFile(path)
        if any(key in self for key in saved.poses):
            raise WamError(f"{path}: shares keyframes with the running map: load it at start-up instead")
        self.update()
        for event in saved.events():
            self.add(event)
        ready, self._ready, self._new = self._ready, [], []
        for pose in ready:
            ends = pose.keyframe0, pose.keyframe1
            if self._is_first(pose) and ends not in saved.rejected:
                self._pose_graph.restore(ends, Measurement.of(pose), pose.kind)
        self._graph.poses.update(saved.poses)
        self._loaded.update(saved.poses)
        self.loaded_from = str(path)
        self._pose_graph.loaded.update(saved.poses)
        if self._config.map.localise_only:
            self._pose_graph.held.update(saved.poses)

    def _drop_draft(self) -> None:
        if self._draft:
            self._draft.close()
        self._draft = None

    def _age(self, key: int) -> tuple[int, int]:
        return self._runs[key >> _RUN_BITS], key

    def _is_newest(self, key: int) -> bool:
        return self.latest is None or self._age(key) > self._age(self.latest)

    def _is_first(self, pose: RelativePose) -> bool:
        """Notes the pose's kind, unless the same two keyframes have a pose already, the other way round."""
        if (pose.keyframe1, pose.keyframe0) in self._kinds:
            return False
        self._kinds[pose.keyframe0, pose.keyframe1] = pose.kind
        self._best_pair[pose.keyframe1] = max(
            self._best_pair.get(pose.keyframe1, (0, 0)), (pose.inliers, pose.keyframe0)
        )
        return True

    def _adjust(self, part: list[int]) -> None:
        """The keyframes next to the part hold still, so that it stays joined to the rest."""
        edges = self._graph.edges_of(part)
        most = max(50, self._config.memory.max_mb * _TRACK_STEPS_PER_MB // len(edges))
        events = filter(None, map(self._archive.correspondences, edges))
        steps = [own for event in events if (own := TrackSteps.of(event, self._keyframes, most))]
        keys = sorted({key for ends in edges for key in ends}, key=self._age)
        adjust(self._graph, [self._keyframes[key] for key in keys], steps, set(self._pose_graph.free(part)))
