"""The worker's job: match a new keyframe to the last one, and then to old ones."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import Correspondences, Keyframe, Kind, RelativePose, Scale
from wam_ros.core.pictures import compress_depth, compress_image
from wam_ros.formats.map_file import MapFile
from wam_ros.frontend.atlas import Atlas, is_duplicate
from wam_ros.frontend.jobs import Job, Linked, Revisited
from wam_ros.frontend.pairs import Pair, make_pair
from wam_ros.frontend.scale import estimate_pair, estimate_step, log_scale_variance, scale_between
from wam_ros.frontend.store import Store
from wam_ros.frontend.verification import is_plausible, is_trustworthy
from wam_ros.frontend.view import Features, View
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.reprojection import InverseDepths, reproject_rays
from wam_ros.geometry.rigid import invert
from wam_ros.geometry.two_view import estimate_pose
from wam_ros.matching.interface import Encoding, PairMatcher

_SURE_INLIERS = 150  # a bridge with fewer is checked like a loop
_LOST_CANDIDATES = 3  # times as many, while the camera is not in the main map
_MIN_DEPTH_SIGMA = 0.015  # a triangulated depth shares the pose's error, which its own sigma leaves out


class Mapper:
    def __init__(self, config: Config, matcher: PairMatcher, store: Store) -> None:
        self.config, self._matcher, self._store = config, matcher, store
        self._atlas = Atlas((config.memory.max_mb << 20) // 3)
        self._home: int | None = None  # a keyframe of the loaded map, or else of the largest

    def run(self, job: Job, hurried: Callable[[], bool]) -> Iterator[Linked | Revisited]:
        """Gives the sequential result first, since odometry may be waiting for it."""
        view = View(job.id, job.shot)
        self._atlas.network.add(view.id, np.eye(4))
        linked = Linked(job, pose=job.tracked_pose())
        try:
            self._store.add(view)
            if job.reference is not None and (reference := self._store.view(job.reference)):
                linked = self._link(reference, view, job)
        finally:  # after a failure the worker publishes the tracker's pose, and the atlas must agree
            if linked.pose:
                self._atlas.add_edge(linked.pose)
        yield _with_pictures(linked) if self.config.keyframe.images else linked
        if self.config.loop.enabled and job.shot.calibrated:
            yield from self._revisit(view, None if linked.pose else job.reference, hurried)

    def load(self, saved: MapFile) -> int:
        network = self._atlas.network
        if any(key in network.poses for key in saved.poses):
            raise WamError("the map shares keyframes with the running session: load it at start-up instead")
        kinds = {(e.keyframe0, e.keyframe1): e for e in saved.events() if isinstance(e, RelativePose)}
        for event in saved.events():
            if isinstance(event, Keyframe):
                network.add(event.id, np.eye(4))
                self._store.record(event, published=False)
            elif isinstance(event, Correspondences):
                pose = kinds.get((event.keyframe0, event.keyframe1))
                if pose and pose.kind == Kind.SEQUENTIAL:
                    self._store.record(event, published=False, sequential=True)
        for ends, pose in kinds.items():
            if ends not in saved.rejected:
                self._atlas.add_edge(pose)
        network.poses.update(saved.poses)
        for key in saved.poses:
            if (view := self._store.view(key)) and view.shot.calibrated:
                self._atlas.places.add(key, self._encoding(view).descriptors)
        self._home = max(saved.poses, key=lambda key: len(network.map_of(key)), default=self._home)
        return len(saved.poses)

    def match(self, view0: View, view1: View) -> tuple[Correspondences, RelativePose | None]:
        """On request, and outside the graph."""
        pair, shot0, shot1 = self._pair(view0, view1, carry=False), view0.shot, view1.shot
        estimate = None
        if shot0.calibrated and shot1.calibrated:
            estimate = estimate_pose(
                pair.points0, pair.points1, shot0.calibration, shot1.calibration, pair.depth0, pair.depth1,
                max_error_px=shot1.max_error_px, min_inliers=self.config.keyframe.min_inliers,
            )  # fmt: skip
        depth0, depth1 = pair.depth0.astype(np.float32), pair.depth1.astype(np.float32)
        found = dataclasses.replace(
            pair.correspondences(estimate, pair.track_id), depth0=depth0, depth1=depth1
        )
        return found, pair.relative_pose(estimate, Kind.LOOP) if estimate else None

    def _link(self, reference: View, view: View, job: Job) -> Linked:
        pair = self._pair(reference, view, trails=job.tracked.trails if job.tracked else None)
        view.typical_inverse_depth = reference.typical_inverse_depth
        estimate = estimate_step(pair, self.config.keyframe.min_inliers) if job.shot.calibrated else None
        if estimate and not _believable(pair, estimate, job):
            estimate = None
        if estimate is None:
            return Linked(job, pair.correspondences(None, np.full(len(pair), -1)), job.tracked_pose())

        track_id = pair.track_ids(estimate)
        variance = 0.0 if job.shot.metric else log_scale_variance(estimate, pair.known0)
        depths0, depths1 = estimate.depths0, estimate.depths1
        if estimate.scale == Scale.ROTATION_ONLY:
            depths0, rotation = pair.known0, invert(estimate.camera0_from_camera1)
            depths1 = InverseDepths(
                reproject_rays(rotation, pair.rays0, depths0.value).seen[:, 2], depths0.sigma
            )
            estimate = dataclasses.replace(estimate, depths0=depths0, depths1=depths1)
        reference.features = reference.features.updated(_features(pair.points0, track_id, depths0))
        _adopt(view, _features(pair.points1, track_id, depths1))
        pose = pair.relative_pose(estimate, Kind.SEQUENTIAL, 1.0, variance)
        return Linked(job, pair.correspondences(estimate, track_id), pose, view.features)

    def _revisit(self, view: View, previous: int | None, hurried: Callable[[], bool]) -> Iterator[Revisited]:
        atlas, network, descriptors = self._atlas, self._atlas.network, self._encoding(view).descriptors
        size = len(network.map_of(view.id))
        if self._home is None or (not self.config.map.load and size > len(network.map_of(self._home))):
            self._home = view.id
        lost = not network.connected(view.id, self._home)
        count = self.config.loop.candidates * (_LOST_CANDIDATES if lost or previous else 1)
        duplicate, found = False, 0
        for rank, key in enumerate(atlas.candidates(view, descriptors, count, previous)):
            if (rank > 0 and hurried()) or found > self.config.loop.candidates:
                break
            old = self._store.view(key)
            if old and (loop := self._close_loop(old, view)):
                atlas.add_edge(loop.pose)
                duplicate, found = duplicate or is_duplicate(loop.pose, view), found + 1
                yield loop
        if not duplicate and not self.config.map.localise_only:
            atlas.places.add(view.id, descriptors)

    def _close_loop(self, old: View, view: View) -> Revisited | None:
        min_inliers = self.config.loop.min_inliers
        if view.shot.metric and not old.shot.metric:
            return None
        pair = self._pair(old, view)
        has_units = old.shot.metric or (pair.known0.sigma < 0.3 * pair.known0.value).sum() >= 15
        estimate = estimate_pair(pair, min_inliers) if len(pair) >= min_inliers and has_units else None
        if estimate is None or not is_trustworthy(pair, estimate):
            return None
        ratio, variance, adopts = 1.0, 0.0, False
        if not view.shot.metric:
            # A keyframe with no depths has no units yet, so it takes the old one's.
            adopts = not view.features.sharp.any()
            scale = (
                (1.0, log_scale_variance(estimate, pair.known0)) if adopts else scale_between(pair, estimate)
            )
            ratio, variance = scale or (old.typical_inverse_depth**-1 * view.typical_inverse_depth, 0.25)
        pose = pair.relative_pose(estimate, Kind.LOOP, ratio, variance)
        if not self._atlas.allows(pose):
            return None
        track_id = pair.track_ids(estimate)
        visitors = _features(pair.points1, track_id, estimate.depths1)
        if adopts:
            _adopt(view, view.features.updated(visitors[pair.track_id[track_id >= 0] < 0]))
        view.visitors = view.visitors.updated(visitors)
        return Revisited(
            pair.correspondences(estimate, track_id, ratio), pose, view.features if adopts else None
        )

    def _pair(
        self, view0: View, view1: View, *, carry: bool = True, trails: np.ndarray | None = None
    ) -> Pair:
        matches = self._matcher.match(self._encoding(view0), self._encoding(view1))
        return make_pair(view0, view1, matches, carry=carry, trails=trails)

    def _encoding(self, view: View) -> Encoding:
        if view.encoding is None:
            view.encoding = self._matcher.encode(view.shot.image)
        return view.encoding


def _with_pictures(linked: Linked) -> Linked:
    shot = linked.job.shot
    depth = compress_depth(shot.depth.image()) if shot.depth else b""
    return dataclasses.replace(linked, image=compress_image(shot.image), depth=depth)


def _believable(pair: Pair, estimate: PoseEstimate, job: Job) -> bool:
    """A weak estimate needs half as many inliers as the tracker, or without one, must be plausible."""
    if estimate.inlier_count >= max(_SURE_INLIERS, 0.6 * len(pair)) and job.tracked is not None:
        return True
    if job.tracked is not None:
        return estimate.inlier_count >= job.tracked.inliers / 2
    return is_plausible(pair, estimate)


def _features(pixels: np.ndarray, track_id: np.ndarray, depths: InverseDepths) -> Features:
    sigma = np.maximum(depths.sigma, _MIN_DEPTH_SIGMA * np.abs(depths.value))
    sigma[depths.value <= 0] = np.inf
    return Features(pixels, track_id, InverseDepths(depths.value, sigma))[track_id >= 0]


def _adopt(view: View, features: Features) -> None:
    view.features = features
    if features.sharp.sum() >= 15:
        view.typical_inverse_depth = float(np.median(features.depths.value[features.sharp]))
