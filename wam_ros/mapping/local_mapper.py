"""Keeps the front end's map: landmarks that pairs of keyframes share, and the poses that follow from them.

Only relative poses are lasting. The neighbourhood of the camera is laid out from them in the odometry frame,
and laid out again when the camera comes back by another way, so the map needs no global consistency (Sibley
et al. 2009).
"""

from collections import deque
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import Config
from wam_ros.core.events import Estimated
from wam_ros.core.ids import least_landmark
from wam_ros.core.input_config import MOST_CAMERAS
from wam_ros.core.table import rows_of
from wam_ros.estimator import lens_error
from wam_ros.estimator.bundle import DENSE_CAMERAS
from wam_ros.estimator.depth_model import DepthModel
from wam_ros.estimator.motion import MotionEstimator
from wam_ros.estimator.window import SlidingWindow
from wam_ros.geometry.assumptions import DEPTH_NOISE
from wam_ros.geometry.camera import focal_px
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.geometry.similarity import Measurement, rigid_part, scale_of
from wam_ros.mapping.corners import new_corners
from wam_ros.mapping.covisibility import view_change
from wam_ros.mapping.drift import Drift
from wam_ros.mapping.flanks import Flanks
from wam_ros.mapping.handover import handed_variance
from wam_ros.mapping.keyframe import LEAST_DEPTH_SIGMA, Features, MapKeyframe
from wam_ros.mapping.local_map import Flank, LocalMap, Patches, Sites, local_map, patches_of, sites_of
from wam_ros.mapping.observing import observe_pair
from wam_ros.mapping.pairs import Pair
from wam_ros.mapping.provisional import Reach, placed_anew, replaces_depths
from wam_ros.mapping.store import KeyframeStore
from wam_ros.mapping.unit import FirstUnit
from wam_ros.sensors.motion_sensors import MotionSensors

_NEIGHBOURHOOD = 60  # keyframes that are laid out around the camera
_LOCAL_KEYFRAMES = 10  # the nearest of those, which the tracker gets
_LOCAL_LINKS = (
    4  # one that is further by links may have drifted, however near it seems, and needs a loop first
)
_YOUNG_WINDOWS = 2  # of keyframes: one to learn the offset and the noise of depths, and one to settle on them
_CELLS_A_POINT = 2.5  # of the grid that spreads a keyframe's patches, for each point that the tracker follows
_OUTLIER_TOLERANCES = 2.0
_UNIT_PARALLAX_DEG = 3.0  # a baseline this long is known well enough against the scene to set the unit
_MOVED = 1e-6


class LocalMapper:
    def __init__(self, config: Config, store: KeyframeStore, sensors: MotionSensors) -> None:
        self.config, self._store = config, store
        self.graph = KeyframeGraph()  # its poses are odom_from_camera
        self.motion = MotionEstimator(sensors, lambda key: self.graph.poses.get(key))
        self.window = SlidingWindow(1.0, 1.0)  # replaced when a segment begins
        self.flanks, self._lead = Flanks(), ""  # and the optical frame of the latest keyframe
        self.segment, self._has_unit = 0, True
        self._lens: tuple[str, Calibration] | None = None  # whose error the window estimates
        self._drift, self._unit = Drift(), FirstUnit()
        self.in_snapshot: set[int] = set()  # the keyframes of the latest one
        self._references: dict[int, int] = {}  # of the window's keyframes
        self._unsolved: set[tuple[int, int]] = set()  # links of which the window knows nothing
        self._provisional: list[MapKeyframe] = []
        self._next_landmark = 0
        self._patches: WeakKeyDictionary[MapKeyframe, tuple[Features, Sites, Patches]] = WeakKeyDictionary()

    def begin_segment(self, keyframe: MapKeyframe, pose: np.ndarray) -> None:
        self.flanks.begin_segment(self.window, metric=keyframe.frame.metric)
        self._lead = keyframe.frame.frame_id
        self._unit.begin_segment()
        self._register(keyframe, pose)
        self.add_corners(keyframe)
        known, self._lens = self._is_lensed(keyframe), (keyframe.frame.frame_id, keyframe.frame.calibration)
        self.restart_window(keyframe, keeps_lens=known)
        self.segment = keyframe.id
        self._drift.begin_segment(keyframe.id)

    def restart_window(self, keyframe: MapKeyframe, *, keeps_lens: bool = True) -> None:
        self.window = SlidingWindow(
            focal_px(keyframe.frame.calibration),
            keyframe.typical_inverse_depth,
            DepthModel.of(self.config.mode),
            self.motion.chain,
            self.window.lens if keeps_lens else None,
            lens_error.OVERRATED_WITH_DEPTH if keyframe.frame.metric else 1.0,
        )
        self.window.add_first_keyframe(
            keyframe.id, self.graph.poses[keyframe.id], lensed=self._is_lensed(keyframe)
        )
        self._has_unit = keyframe.frame.metric
        self._mark_provisional([])

    def add_keyframe(self, keyframe: MapKeyframe, reference: int, reference_from_camera: np.ndarray) -> None:
        self.lay_out(reference)
        window, self._lead = self.window, keyframe.frame.frame_id
        while window.keyframes and (
            len(self._leading) >= max(self.config.backend.window, 2)
            or len(window.keyframes) > DENSE_CAMERAS - MOST_CAMERAS * bool(self.flanks.views)
            or window.keyframes[0] in self.flanks.views
        ):
            window.marginalise_oldest()
        self._register(keyframe, rigid_part(self.graph.poses[reference] @ reference_from_camera))
        self.window.add_keyframe(keyframe.id, self.graph.poses[keyframe.id], lensed=self._is_lensed(keyframe))
        self._references = {key: own for key, own in self._references.items() if key in self.window.keyframes}
        self._references[keyframe.id] = reference
        if (known := self._store.in_memory(reference)) is not None:
            keyframe.expected_inverse_depth = known.typical_inverse_depth / scale_of(
                self.graph.poses[reference]
            )

    def add_beside(self, keyframe: MapKeyframe, known: int, step: Measurement) -> None:
        """A keyframe whose pose is given, and which stays out of the window."""
        self._register(keyframe, self.graph.poses[known] @ step.first_from_second)
        self.link(known, keyframe.id, step, as_placed=True)
        self.add_corners(keyframe)

    def name_landmarks(self, pair: Pair, inliers: np.ndarray) -> Pair:
        """Agreeing matches keep their landmark or become one. The others have none."""
        landmark = np.where(inliers, pair.rows.landmark, -1)
        fresh = inliers & (landmark < 0)
        landmark[fresh] = self._new_landmarks(int(fresh.sum()))
        return replace(pair, rows=replace(pair.rows, landmark=landmark))

    def observe(self, pair: Pair, depths0: InverseDepths) -> None:
        """Gives the window the pair's landmarks. `depths0` are first estimates, in keyframe 0."""
        old = pair.keyframe0
        pose = self._pose(old.id)
        self.window.add_anchor(old.id, rigid_part(pose), old.skew, lensed=self._is_lensed(old))
        observe_pair(self.window, pair, depths0, scale_of(pose))

    def optimise(self, newest: MapKeyframe, tolerance_px: float) -> None:
        """Solves the window, and writes its poses and depths into the map."""
        window, graph = self.window, self.graph
        outliers = window.optimise(_OUTLIER_TOLERANCES * tolerance_px / focal_px(newest.frame.calibration))
        self._take_poses()
        self.flanks.take_solution(window, newest)
        held = {key: own for key in window.poses if (own := self._in_memory(key))} | {newest.id: newest}
        solved = window.depths_in({key: keyframe.features.landmark for key, keyframe in held.items()})
        for key, keyframe in held.items():
            features, scale = keyframe.features, scale_of(graph.poses[key]) if key in graph.poses else 1.0
            depths, keyframe.skew = solved[key], window.skews[key]
            sigma = np.maximum(depths.sigma, LEAST_DEPTH_SIGMA * np.abs(depths.value))
            keyframe.features = replace(
                features,
                inverse_depth=np.where(depths.known, depths.value * scale, features.inverse_depth),
                sigma=np.where(depths.known, sigma * scale, features.sigma),
                trusted=features.trusted
                & (rows_of(features.landmark, outliers.landmark[outliers.camera == key]) < 0),
            )
        if newest.unit_variance:
            newest.unit_variance = min(newest.unit_variance, handed_variance(newest.features))
        self._renew_covariances(held)
        oldest = self._leading[0]
        travel = np.linalg.norm(graph.relative(oldest, newest.id)[:3, 3]) * newest.typical_inverse_depth
        if not self._has_unit and newest.has_depths and np.degrees(travel) > _UNIT_PARALLAX_DEG:
            window.hold_scale(oldest, newest.id)
            self._has_unit = True
        # An anchor or a rig's other camera brings depths of its own.
        is_provisional = not self._has_unit and len(window.poses) == len(self._leading)
        self._mark_provisional(list(held.values()) if is_provisional else [])

    def place_anew(self, pair: Pair, estimate: PoseEstimate) -> bool:
        """Before the pair's new keyframe is added. Returns whether the window's have been placed anew."""
        keys = self.window.keyframes
        if not (replaces_depths(pair, estimate) and pair.keyframe0.id in keys):
            return False
        held = [own for key in keys if (own := self._in_memory(key))]
        poses = placed_anew(held, pair, estimate.depths0)
        for keyframe, pose in zip(held, poses, strict=False):
            self.window.poses[keyframe.id] = rigid_part(self.graph.poses[held[0].id] @ pose)
        self._take_poses()
        return bool(poses)

    def _take_poses(self) -> None:
        """The window's go into the graph. A link that it knows nothing of keeps its measurement."""
        self._unsolved.intersection_update(self.graph.edges_of(self._leading))
        unsolved = {ends: self.graph.measurements[ends] for ends in self._unsolved}
        for key in self._leading:
            self.graph.move(key, self.window.poses[key])
        self.graph.measurements.update(unsolved)

    def _mark_provisional(self, keyframes: list[MapKeyframe]) -> None:
        for keyframe in (*self._provisional, *keyframes):
            keyframe.is_provisional = keyframe in keyframes
        self._provisional = keyframes

    def link(self, first: int, second: int, measurement: Measurement, *, as_placed: bool = False) -> None:
        """Joins a known keyframe to a newer one. If they were in two maps, the first one's moves, unless the
        measurement is of the two `as_placed` already."""
        self.graph.link(first, second, measurement, move_first=not as_placed)
        if not {first, second} <= self.window.poses.keys():
            self._unsolved.add((first, second))
        if second not in self._drift.covariances:
            self._drift.extend(first, second, measurement)
        elif first not in self._drift.covariances:  # of a loaded map, and not laid out yet
            self._drift.extend(second, first, measurement.inverse())

    def forget(self, key: int) -> None:
        """A keyframe that has left the graph."""
        self._drift.covariances.pop(key, None)
        self._unit.forget(key)

    def add_corners(self, keyframe: MapKeyframe) -> None:
        corners = new_corners(keyframe, self._cells)
        depths = InverseDepths.from_depth(keyframe.frame.depth_at(corners), 1.0)
        if len(keyframe.features):  # the window has measured the depths' offset and noise
            depths.value[depths.known] -= self.window.offset
            depths.sigma[depths.known] = self.window.noise.inverse_depth
        elif depths.known.any():
            depths.sigma[depths.known] = DEPTH_NOISE * np.median(depths.value[depths.known])
        found = Features.of(self._new_landmarks(len(corners)), corners, depths, 1)
        keyframe.features = keyframe.features.extended(found)

    def lay_out(self, centre: int) -> list[int]:
        """Places the keyframes around `centre` by their relative poses, and returns them."""
        graph, held = self.graph, self.window.poses
        # The window's own solution is not disturbed while the camera is in it.
        placed = dict.fromkeys([centre, *(key for key in held if centre in held and key in graph.poses)])
        queue = deque(placed)
        while queue and len(placed) < _NEIGHBOURHOOD:
            key = queue.popleft()
            for other in (other for other in graph.neighbours[key] if other not in placed):
                ahead = graph.measurements.get((key, other))  # `between` would turn a covariance round too
                step = (ahead or graph.measurements[other, key]).first_from_second
                pose = graph.poses[key] @ (step if ahead else np.linalg.inv(step))
                moved = np.abs(pose - graph.poses[other]).max() > _MOVED
                if moved and other in self.window.poses:
                    self.window.clear()
                if moved or other not in self._drift.covariances:
                    graph.poses[other] = pose
                    self._drift.extend(key, other, graph.between(key, other))
                placed[other] = None
                queue.append(other)
        return list(placed)

    def snapshot(self, centre: int) -> LocalMap | None:
        """None if the keyframe has left memory without an image."""
        if (middle := self._store.get(centre)) is None:
            return None
        near = self.graph.within(centre, _LOCAL_LINKS)
        keys = [key for key in self.lay_out(centre) if key in near]
        poses = np.array([rigid_part(self.graph.poses[key]) for key in keys])
        nearness = middle.typical_inverse_depth / scale_of(self.graph.poses[centre])
        change = view_change(poses, poses[0], middle.frame.calibration, nearness, self.config.keyframe)
        nearest = [keys[1 + place] for place in np.argsort(change[1:], kind="stable")[: _LOCAL_KEYFRAMES - 1]]
        found = [keyframe for keyframe in map(self._store.get, nearest) if keyframe is not None]
        # Poses in metres cannot be had from one camera's landmarks.
        keyframes = [middle, *(k for k in found if k.frame.metric or not middle.frame.metric)]
        self.in_snapshot = {keyframe.id for keyframe in keyframes}
        snapshot = local_map(
            self.segment, keyframes, [self._patches_of(keyframe) for keyframe in keyframes],
            np.array([self.graph.poses[keyframe.id] for keyframe in keyframes]),
            np.array([self._drift.covariances[keyframe.id] for keyframe in keyframes]), self.window.offset,
        )  # fmt: skip
        snapshot = replace(snapshot, lens_errors=np.array([self.lens_error_of(own) for own in keyframes]))
        if self._is_lensed(middle):
            snapshot = replace(snapshot, focal_sigma=self.window.lens_sigmas[0])
        if middle.is_provisional and middle.has_depths:
            snapshot = replace(snapshot, reach=Reach.of(snapshot.poses, nearness))
        flanks = {
            name: own for name in self.flanks.cameras if (own := self._flank(name, snapshot, set(keys)))
        }
        size = len(self.graph.map_of(centre))
        is_young, is_apart = (
            size < _YOUNG_WINDOWS * self.config.backend.window,
            2 * size < len(self.graph.poses),
        )
        self._unit.take_nearby(dict(zip(snapshot.keyframes, snapshot.similarities, strict=True)))
        return replace(
            snapshot, flanks=flanks, needs_keyframes=is_young or is_apart, stretch=self._unit.stretch
        )

    @property
    def calibration(self) -> dict[str, Estimated]:
        """Of the lens, where it is estimated, by the names in report.json."""
        (focal, bend), sigmas = self.window.lens, self.window.lens_sigmas
        found = {"focal_gain": 1 + focal, "radial_error": bend} if self.window.lens.any() else {}
        return {name: Estimated(np.array(found[name]), own) for name, own in zip(found, sigmas, strict=False)}

    def lens_error_of(self, keyframe: MapKeyframe) -> np.ndarray:
        return self.window.lens * self._is_lensed(keyframe)

    def _is_lensed(self, keyframe: MapKeyframe) -> bool:
        frame = keyframe.frame
        return lens_error.is_estimated(self.config.mode) and (frame.frame_id, frame.calibration) == self._lens

    def keyframe(self, key: int) -> MapKeyframe | None:
        """One of the map's, or a view of a rig's other cameras."""
        if key >= 0:
            return self._store.get(key)
        view = self.flanks.views.get(key)
        return view.keyframe if view and view.beside in self.graph.poses else None

    def _flank(self, name: str, leading: LocalMap, near: set[int]) -> Flank | None:
        views = [self.flanks.views[key] for key in reversed(self.flanks.cameras[name])]
        keyframes = [view.keyframe for view in views if view.beside in near]
        if not keyframes or (mount := self.flanks.mounts.get((self._lead, name))) is None:
            return None
        poses = np.array([self._pose(keyframe.id) for keyframe in keyframes])
        # Landmarks cross a fisheye's rim too quickly to be made there, so it follows those of the middle.
        own = leading if views[0].is_rim else local_map(
            self.segment, keyframes, list(map(self._patches_of, keyframes)), poses,
            np.zeros((len(keyframes), 7, 7)), self.window.offset,
        )  # fmt: skip
        return Flank(own, keyframes[0].frame, rigid_part(poses[0]), mount)

    @property
    def _leading(self) -> list[int]:
        """The window's keyframes, without the views of a rig's other cameras."""
        return [key for key in self.window.keyframes if key not in self.flanks.views]

    def _pose(self, key: int) -> np.ndarray:
        view = self.flanks.views.get(key)
        return (
            self.graph.poses[key] if view is None else self.graph.poses[view.beside] @ view.beside_from_camera
        )

    def _in_memory(self, key: int) -> MapKeyframe | None:
        return self.flanks.views[key].keyframe if key in self.flanks.views else self._store.in_memory(key)

    @property
    def _cells(self) -> int:
        return int(_CELLS_A_POINT * self.config.tracker.points)

    def _register(self, keyframe: MapKeyframe, pose: np.ndarray) -> None:
        self.graph.add(keyframe.id, pose)
        if not keyframe.frame.metric:
            self._unit.add(keyframe.id, pose)
        self._next_landmark = max(self._next_landmark, least_landmark(keyframe.id))

    def _new_landmarks(self, count: int) -> np.ndarray:
        self._next_landmark += count
        return np.arange(self._next_landmark - count, self._next_landmark, dtype=np.int64)

    def _renew_covariances(self, keyframes: dict[int, MapKeyframe]) -> None:
        """Each of the window's keyframes is as unsure as its reference, and as the window is of the step."""
        window = self.window
        in_metres = bool(self.motion.known_units() or np.isfinite(window.observations.inverse_depth).any())
        for key, reference in self._references.items():
            is_known = reference in window.poses and reference in self._drift.covariances
            if is_known and key in window.keyframes and (own := keyframes.get(key)):
                step, solved = self.graph.relative(reference, key), window.relative_covariance(reference, key)
                self._drift.extend_by_window(reference, own, step, solved, in_metres=in_metres)

    def _patches_of(self, keyframe: MapKeyframe) -> Patches:
        features, sites, patches = self._patches.get(keyframe, (None, None, None))
        if patches is None or features is not keyframe.features:
            sites = sites_of(keyframe, sites)
            patches = patches_of(keyframe, sites, self._cells)
            self._patches[keyframe] = keyframe.features, sites, patches
        return patches
