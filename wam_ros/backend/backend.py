"""The back end. It sees only the three graph messages, in any order."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from wam_ros.backend.adjustment import Sightings, adjust
from wam_ros.backend.archive import Archive, Ends
from wam_ros.backend.cloud import Cloud
from wam_ros.backend.pose_graph import PoseGraph
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import Event, GraphEvent, Keyframe, Kind, Odometry, RelativePose
from wam_ros.formats.map_draft import MapDraft
from wam_ros.formats.map_file import MapFile, write_map
from wam_ros.geometry.network import Network
from wam_ros.geometry.rigid import invert
from wam_ros.geometry.similarity import Measurement, rigid_part

_WINDOW_TRACKS = 400  # of each message
_FINAL_SIGHTINGS_PER_MB = 600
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
        self._config, self._graph, self._archive = config, PoseGraph(), Archive(config.memory)
        self._network, self._cloud = self._graph.network, Cloud(self._archive)
        self._keyframes = self._archive.keyframes
        self._new: list[Keyframe] = []
        self._ready: list[RelativePose] = []
        self._kinds: dict[Ends, Kind] = {}
        self._parent: dict[int, int] = {}
        self._unadjusted: dict[int, None] = {}
        self._loaded: set[int] = set()
        self._runs: dict[int, int] = {}  # the order in which front ends were first heard
        self._recent_sightings = lru_cache(maxsize=64)(lambda ends: self._sightings(ends, _WINDOW_TRACKS))
        self._draft: MapDraft | None = None
        self.latest: int | None = None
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
                self._graph.add_keyframe(usable.id, pose, metric=usable.metric)
                self._new.append(usable)
            elif isinstance(usable, RelativePose):
                self._ready.append(usable)
            elif self._parent.get(usable.keyframe1) == usable.keyframe0:
                self._unadjusted[usable.keyframe1] = None

    def update(self) -> bool:
        """Takes in what has arrived. Returns whether anything changed."""
        changed = bool(self._new or self._ready)
        ready, self._ready = sorted(self._ready, key=lambda pose: (pose.stamp_ns, pose.stamp0_ns)), []
        ready = [pose for pose in ready if self._is_first(pose)]
        for pose in (pose for pose in ready if pose.kind == Kind.SEQUENTIAL):
            self._graph.add_sequential((pose.keyframe0, pose.keyframe1), Measurement.of(pose))
            self._parent[pose.keyframe1] = pose.keyframe0
            self._unadjusted[pose.keyframe1] = None
        changed |= self._adjust_windows()
        for pose in (pose for pose in ready if pose.kind == Kind.LOOP):
            self._graph.add_loop((pose.keyframe0, pose.keyframe1), Measurement.of(pose))
        self._graph.settle()
        for keyframe in self._new:
            if self._is_newest(keyframe.id):
                self.latest = keyframe.id
        self._new = []
        return changed

    def finish(self) -> None:
        """Optimises everything, and then adjusts each map over all its tracks, those of loops included."""
        self.update()
        self._graph.settle_all()
        for members in self.maps():
            if 1 < len(members) <= self._config.backend.final_keyframes:
                edges = self._network.edges_of(members)
                most = max(50, self._config.memory.max_mb * _FINAL_SIGHTINGS_PER_MB // len(edges))
                sightings = [seen for ends in edges if (seen := self._sightings(ends, most))]
                free = set(self._graph.free(members))
                adjust(
                    self._network, [self._keyframes[key] for key in members], sightings, free, iterations=12
                )
                self._graph.freeze(edges)

    def maps(self) -> list[list[int]]:
        """Each connected map's keyframes, oldest first. The loaded map leads, or else the largest."""
        groups: defaultdict[int, list[int]] = defaultdict(list)
        for key in sorted(self._keyframes, key=self._age):
            groups[self._network.map_of(key)[0]].append(key)
        return sorted(groups.values(), key=lambda keys: (self._loaded.isdisjoint(keys), -len(keys)))

    def keyframe(self, key: int) -> Keyframe:
        """Without its pictures."""
        return self._keyframes[key]

    def pose(self, key: int) -> np.ndarray:
        """map_from_camera."""
        return rigid_part(self._network.poses[key])

    def similarity(self, key: int) -> np.ndarray:
        """map_from_camera, with the keyframe's units turned into the map's."""
        return self._network.poses[key]

    def measurement(self, edge: Edge) -> Measurement:
        return self._network.measurements[edge.keyframe0, edge.keyframe1]

    def edges(self) -> list[Edge]:
        return [Edge(*ends, kind, ends in self._network.measurements) for ends, kind in self._kinds.items()]

    def map_from_odom(self) -> np.ndarray | None:
        if self.latest is None:
            return None
        return self.pose(self.latest) @ invert(self._keyframes[self.latest].odom_from_camera)

    def trajectories(self, odometry: Iterable[Odometry]) -> list[list[tuple[int, np.ndarray]]]:
        """(stamp, map_from_camera) of every frame, map by map: the loaded map, or else the longest, first."""
        frames: defaultdict[int, dict[int, np.ndarray]] = defaultdict(dict)
        for frame in odometry:
            if frame.keyframe in self:
                frames[frame.keyframe][frame.stamp_ns] = rigid_part(
                    self.similarity(frame.keyframe) @ frame.keyframe_from_camera
                )
        found: list[list[tuple[int, np.ndarray]]] = []
        for members in self.maps():
            path = []
            for key in (key for key in members if key not in self._loaded):
                # A keyframe that odometry lost has a pose all the same, once something links to it.
                own = {self._keyframes[key].stamp_ns: self.pose(key)} if len(members) > 1 else {}
                path += sorted({**own, **frames[key]}.items(), key=lambda entry: entry[0])
            if path or (not found and self._loaded):
                found.append(path)
        kept = 1 if self._loaded else 0
        return found[:kept] + sorted(found[kept:], key=lambda path: -len(path))

    def point_cloud(self, max_points: int = 200_000) -> tuple[np.ndarray, np.ndarray]:
        """(N, 3) float32 positions and (N, 3) uint8 colours of the tracked points."""
        edges = [(first, second) for second, first in self._parent.items()]
        return self._cloud.gather(edges, self._network.poses, max_points)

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
        poses = {key: self._network.poses[key] for key in sorted(keys, key=self._age)}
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
        edges = []
        for pose in ready:
            ends = pose.keyframe0, pose.keyframe1
            if self._is_first(pose) and ends not in saved.rejected:
                self._graph.restore(ends, Measurement.of(pose), pose.kind)
                edges.append(ends)
                if pose.kind == Kind.SEQUENTIAL:
                    self._parent[pose.keyframe1] = pose.keyframe0
        self._network.poses.update(saved.poses)
        self._graph.freeze(edges)
        self._loaded.update(saved.poses)
        self._graph.senior.update(saved.poses)
        if self._config.map.localise_only:
            self._graph.held.update(saved.poses)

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
        return True

    def _sightings(self, ends: Ends, most: int) -> Sightings | None:
        event = self._archive.correspondences(ends)
        return None if event is None else Sightings.of(event, self._keyframes, most)

    def _adjust_windows(self) -> bool:
        """Adjusts the window that ends at each new keyframe, skipping windows that mostly repeat another."""
        size, covered = self._config.backend.window, set[int]()
        waiting = [
            key for key in self._unadjusted if self._archive.has_correspondences((self._parent[key], key))
        ]
        self._unadjusted.clear()
        for key in sorted(waiting, key=lambda key: -self._keyframes[key].stamp_ns):
            chain = [key]
            while len(chain) < size and self._parent.get(chain[-1], key) not in chain:
                chain.append(self._parent[chain[-1]])
            if key not in covered and len(chain) > 2:
                covered.update(chain[: max(1, size // 2)])
                self._adjust_window(chain[::-1])
        return bool(covered)

    def _adjust_window(self, chain: list[int]) -> None:
        """Refines the chain's measurements apart from the map, whose loops the window does not see."""
        edges = list(pairwise(chain))
        window = Network()
        for key in chain:
            window.add(key, np.eye(4))
        for ends in edges:
            window.link(*ends, self._network.measurements[ends])
        sightings = [
            seen
            for ends in edges
            if self._archive.has_correspondences(ends) and (seen := self._recent_sightings(ends))
        ]
        adjust(window, [self._keyframes[key] for key in chain], sightings, set(chain[1:]), iterations=2)
        self._graph.remeasure({ends: window.relative(*ends) for ends in edges})
