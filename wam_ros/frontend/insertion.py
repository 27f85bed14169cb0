"""Puts a new keyframe into the map: matches against covisible keyframes, landmarks, and the window."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from wam_ros.core.events import Correspondences, Keyframe, Kind, Notice, RelativePose, Scale
from wam_ros.core.pictures import compress_depth, compress_image
from wam_ros.core.table import rows_of
from wam_ros.estimator.footing import UNKNOWN_UNIT
from wam_ros.estimator.motion_state import Moment, Sighting
from wam_ros.frontend.jobs import Attached, Inserted, NewKeyframe, Refused, Result
from wam_ros.frontend.keyframe_depths import KeyframeDepths
from wam_ros.frontend.occlusion import Occlusion
from wam_ros.frontend.plausibility import widened
from wam_ros.frontend.step_matching import Match, Matched, StepMatcher
from wam_ros.geometry.similarity import Measurement, rigid_part
from wam_ros.mapping import messages
from wam_ros.mapping.covisibility import view_change
from wam_ros.mapping.edges import UNKNOWN_WAY, agreeing_matches, link_by_window, pose_along_path
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.mapping.known_movers import KnownMovers
from wam_ros.mapping.local_mapper import LocalMapper
from wam_ros.mapping.movers import without_movers
from wam_ros.mapping.pairs import Pair, PairRows, pair_of, sharpened
from wam_ros.mapping.store import KeyframeStore
from wam_ros.matching.interface import Matches
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.tracking.odometer import Fix
from wam_ros.tracking.tracker import Tracked

_COVISIBLE_CHANGE = 2.0  # the last keyframe is matched as well as the reference, if its view is this near
# Shares of the view that move. Above the first, a frame that matches nothing is not mapped yet.
# Above the second, what is left is not matched.
_PASSES_BY, _FILLS_THE_VIEW = 0.2, 0.8
_RIG_COVARIANCE = np.eye(6) * 1e-3**2  # its calibration is good to a milliradian and a millimetre
_HIDDEN = Notice("hidden", "the camera sees nothing that it knows: the IMU or the wheels carry the pose")
_BLOCKED = Notice("hidden", "something that moves hides the view, so frames are lost until it has passed")

Edge = Correspondences | RelativePose


class Inserter:
    def __init__(self, local_mapper: LocalMapper, store: KeyframeStore, match: Match) -> None:
        self._map, self._store, self._steps = local_mapper, store, StepMatcher(local_mapper, match)
        self._occlusion, self._depths = Occlusion(local_mapper.graph, store), KeyframeDepths()
        self._movers = KnownMovers()
        self._previous = 0, 0  # the last keyframe's id and stamp

    def insert(self, keyframe: MapKeyframe, job: NewKeyframe) -> list[Result]:
        job, notices = self._depths.judged(job, self._map.window)
        frame, self._steps.failures = job.frame, []
        job, hidden = self._occlusion.without_passer_by(job)
        keyframe.frame, moving = without_movers(job.frame, job.earlier) if job.earlier else (job.frame, 0.0)
        keyframe.frame, known = self._movers.masked(frame, keyframe.frame)
        hidden = max(hidden, known)
        moving, notice = max(moving, hidden), _HIDDEN if job.carried else _BLOCKED
        reference = None if job.reference is None else self._store.get(job.reference)
        if job.tracked and moving > _PASSES_BY:
            self._steps.passed_ns = frame.stamp_ns
        matched = self._steps.despite_imu(reference, keyframe, job, frame) if moving > _PASSES_BY else None
        if matched:
            job, moving, hidden = replace(job, frame=frame), 0.0, 0.0
        elif moving > _FILLS_THE_VIEW and not job.tracked:
            return [Refused(notice, passing=True)]
        elif reference:
            matched = self._steps.attempt(reference, keyframe, job)
            moving = max(moving, matched.moving if matched else 0.0)
        placed = job.tracked or (matched and matched.estimate)
        # If sensors that nothing has tested contradict a match, only a fresh map can show which is wrong.
        is_disputed = matched and matched.is_vetoed and job.carried and job.carried.is_untested
        if not (placed or is_disputed) and (
            job.only_if_matched or (moving if job.carried else hidden) > _PASSES_BY
        ):
            return [*notices, *self._steps.failures, Refused(notice, passing=moving > _PASSES_BY)]

        if matched and matched.estimate and not (job.tracked or moving):
            keyframe.frame = self._occlusion.once_matched(job, matched.estimate.camera0_from_camera1)
        self._store.add(keyframe)
        with ThreadPoolExecutor(1) as helper:  # the keyframe's pose would wait for its pictures
            pictures = helper.submit(self._pictures(keyframe.frame))
            inserted = self._place(keyframe, job, matched, joins=bool(placed or job.carried))
        image, depth = pictures.result()
        inserted = replace(inserted, image=image, depth=depth, passing=moving > _PASSES_BY)
        return [*notices, *self._steps.failures, inserted]

    def attach(self, side: MapKeyframe, job: NewKeyframe) -> Attached:
        """Hangs the job's side view on its keyframe."""
        assert job.side is not None
        side.frame = self._depths.corrected(side.frame)
        frame, place = side.frame, job.side.keyframe_from_camera
        self._store.add(side)
        matches = messages.no_correspondences(job.id, frame.stamp_ns, side)
        pose = messages.relative_pose(matches, Kind.SEQUENTIAL, Scale.METRIC, place, _RIG_COVARIANCE)
        self._map.add_beside(side, job.id, Measurement.of(pose))
        event = Keyframe(
            frame.stamp_ns, frame.frame_id, side.id, self._map.segment, frame.metric,
            job.odom_from_camera @ place, frame.calibration, *self._pictures(frame)(),
        )  # fmt: skip
        return Attached(event, [matches, pose])

    def _place(
        self, keyframe: MapKeyframe, job: NewKeyframe, matched: Matched | None, *, joins: bool
    ) -> Inserted:
        fix, edges = None, list[Edge]()
        if joins:
            fix, edges = self._extend_map(keyframe, job, matched)
        else:
            self._depths.unconfirmed = 0
            self._map.begin_segment(keyframe, job.odom_from_camera)
            self._map.motion.begin(_moment(keyframe, job, None, Scale.METRIC))
            self._add_corners(self._observe_flanks(keyframe, job))
        if not (fix and job.frame.calibrated) and matched:
            edges = [messages.correspondences(matched.pair, np.zeros(len(matched.pair), bool))]
        elif not job.frame.calibrated:
            edges = []
        self._previous, snapshot = (job.id, job.frame.stamp_ns), self._map.snapshot(job.id)
        assert snapshot is not None
        fix = fix and replace(fix, map_covariance=snapshot.covariances[0])
        return Inserted(snapshot, fix, edges, self._map.motion.solve(), self._map.calibration)

    def _pictures(self, frame: CheckedFrame) -> Callable[[], tuple[bytes, bytes]]:
        """What compresses the image and the depth for a keyframe's message. What is masked has no depth."""
        if not self._map.config.keyframe.images:
            return lambda: (b"", b"")
        if frame.depth is None:
            return lambda: (compress_image(frame.image), b"")
        depth = frame.depth.image() if frame.mask is None else frame.depth.image() * (frame.mask > 0)
        is_enlarged = not frame.depth.is_measured
        return lambda: (compress_image(frame.image), compress_depth(depth, is_enlarged=is_enlarged))

    def _extend_map(
        self, keyframe: MapKeyframe, job: NewKeyframe, matched: Matched | None
    ) -> tuple[Fix, list[Edge]]:
        assert job.reference is not None
        local, tracked, estimate = self._map, job.tracked, matched.estimate if matched else None
        is_anew = matched and estimate and local.place_anew(matched.pair, estimate)
        # The window takes for outliers what is far from its start, which must not be the other sensors.
        if estimate and (is_anew or not (job.vouched and tracked and tracked.scale == estimate.scale)):
            local.add_keyframe(keyframe, job.reference, estimate.camera0_from_camera1)
            scale = estimate.scale
        elif tracked is not None:
            local.add_keyframe(keyframe, job.reference, tracked.reference_from_camera)
            scale = tracked.scale
        else:
            assert job.carried is not None
            local.add_keyframe(keyframe, job.reference, job.carried.pose)
            scale = Scale.METRIC if keyframe.frame.metric else Scale.RELATIVE
        seen = tracked or estimate or (job.carried if job.is_seen else None)
        own = seen.covariance if seen else None
        if matched and estimate and not tracked:
            own = widened(estimate.covariance, matched.pair)
        moment = _moment(keyframe, job, own, scale)
        is_carried = local.motion.add(moment, local.window.values(), _as_tracked(job, scale)) and not seen
        pairs, tolerance_px = self._observe(keyframe, job, matched)

        inherited = self._observe_beside(keyframe, job.as_flank)
        flanks = self._observe_flanks(keyframe, job)

        has_depths = any(pair.keyframe0.has_depths for pair in (*pairs.values(), *inherited))
        if keyframe.frame.metric or (pairs and not has_depths):  # the first depths set one camera's unit
            keyframe.unit_variance = 0.0
        else:
            keyframe.unit_variance = matched.length_variance if matched and estimate else UNKNOWN_UNIT**2
        if estimate and scale == Scale.ROTATION_ONLY and not has_depths:
            # Without parallax or depths, the window would take noise for travel.
            local.restart_window(keyframe)
            covariances = dict.fromkeys(pairs, estimate.covariance)
        elif not (pairs or inherited or is_carried):  # nothing ties it to the window, as on bare surfaces
            local.restart_window(keyframe)
            covariances = {}
        else:
            local.optimise(keyframe, tolerance_px)
            covariances = {key: local.window.relative_covariance(key, job.id) for key in pairs}
        known = tracked or job.carried
        covariances = {job.reference: known.covariance if known else UNKNOWN_WAY, **covariances}
        if scale == Scale.ROTATION_ONLY and keyframe.has_depths and not keyframe.frame.metric:
            scale = Scale.RELATIVE

        local.motion.loosen_unit(job.id, keyframe.unit_variance)
        edges = self._link(keyframe, pairs, covariances, scale)
        self._add_corners([keyframe, *flanks])
        inliers = int(keyframe.features.trusted[keyframe.features.views > 1].sum())
        pose, covariance = local.graph.poses[job.id], covariances[job.reference]
        return Fix(pose, covariance, np.zeros((7, 7)), scale, job.id, np.eye(4), inliers), edges

    def _observe(
        self, keyframe: MapKeyframe, job: NewKeyframe, matched: Matched | None
    ) -> tuple[dict[int, Pair], float]:
        """Gives the window the matcher's landmarks, and then those that only the tracker has followed.

        Returns the pairs by their older keyframe, and the widest tolerance that they needed, in pixels.
        """
        pairs, tolerance_px = {}, job.tracked.tolerance_px if job.tracked else keyframe.frame.max_error_px
        others = [self._steps.attempt(old, keyframe, job) for old in self._also_covisible(keyframe, job)]
        for each in (matched, *others):
            if each and each.estimate is not None:
                pair = sharpened(self._map.name_landmarks(each.pair, each.estimate.inliers))
                self._map.observe(pair, each.estimate.depths0)
                pairs[pair.keyframe0.id], tolerance_px = pair, max(tolerance_px, each.tolerance_px)
        for pair in _tracked_pairs(keyframe, job.tracked, self._store.get) if job.tracked else ():
            self._map.observe(pair, pair.known0)
            if known := pairs.get(pair.keyframe0.id):
                pairs[pair.keyframe0.id] = replace(known, rows=PairRows.joined([known.rows, pair.rows]))
            elif not (matched and matched.estimate):
                pairs[pair.keyframe0.id] = pair
        return pairs, tolerance_px

    def _observe_flanks(self, keyframe: MapKeyframe, job: NewKeyframe) -> list[MapKeyframe]:
        """Returns the views that are to have landmarks of their own."""
        local, views = self._map, []
        units = 1.0 if keyframe.frame.metric else local.motion.known_units()
        for flank in job.flanks:
            view = local.flanks.add(local.window, keyframe, flank.seen, units)
            self._observe_beside(view, flank.tracked)
            views += [] if flank.seen.is_rim else [view]
        return views

    def _observe_beside(self, view: MapKeyframe, tracked: Tracked | None) -> list[Pair]:
        """The landmarks that a camera has followed while another one led."""
        pairs = _tracked_pairs(view, tracked, self._map.keyframe) if tracked else []
        for pair in pairs:
            self._map.observe(pair, pair.known0)
        return pairs

    def _add_corners(self, keyframes: list[MapKeyframe]) -> None:
        for keyframe in keyframes:
            self._map.add_corners(keyframe)

    def _link(
        self, keyframe: MapKeyframe, pairs: dict[int, Pair], covariances: dict[int, np.ndarray], scale: Scale
    ) -> list[Edge]:
        """An edge from each keyframe in `covariances`, after the sequential one, which there always is."""
        edges, previous = list[Edge](), self._previous[0]
        for key, covariance in covariances.items():
            if key in pairs:
                matches = agreeing_matches(pairs[key])
            else:
                matches = messages.no_correspondences(key, self._store.stamp_ns(key), keyframe)
            kind = Kind.SEQUENTIAL if key == previous else Kind.LOOP
            edges += [matches, link_by_window(self._map, matches, keyframe, kind, scale, covariance)]
        if previous not in covariances:
            matches = messages.no_correspondences(*self._previous, keyframe)
            edges += [matches, pose_along_path(self._map.graph, matches, metric=scale == Scale.METRIC)]
        return sorted(edges, key=lambda edge: edge.keyframe0 != previous)

    def _also_covisible(self, keyframe: MapKeyframe, job: NewKeyframe) -> list[MapKeyframe]:
        """The last keyframe, if an older one is the reference and the camera is still near it."""
        key, poses = self._previous[0], self._map.graph.poses
        if key == job.reference or key not in self._map.window.poses or not job.tracked:
            return []
        change = view_change(
            rigid_part(poses[key])[None], poses[job.id], job.frame.calibration,
            keyframe.typical_inverse_depth, self._map.config.keyframe,
        )  # fmt: skip
        previous = self._store.get(key) if change[0] < _COVISIBLE_CHANGE else None
        return [previous] if previous else []


def _tracked_pairs(
    keyframe: MapKeyframe, tracked: Tracked, find: Callable[[int], MapKeyframe | None]
) -> list[Pair]:
    """Of the landmarks that the keyframe lacks so far."""
    pairs, lacking = [], tracked.inliers[rows_of(tracked.inliers.landmark, keyframe.features.landmark) < 0]
    for place in np.unique(lacking.keyframe):
        if source := find(tracked.sources[place]):
            own = lacking[lacking.keyframe == place]
            found = Matches(own.keyframe_pixels, own.pixels, np.ones(len(own)))
            pairs.append(sharpened(pair_of(source, keyframe, own.landmark, found)))
    return pairs


def _as_tracked(job: NewKeyframe, scale: Scale) -> Sighting | None:
    """None unless the tracker measured as much as the keyframe's pose has."""
    return job.tracked.sighting(job.first_from_camera) if job.tracked and job.tracked.scale == scale else None


def _moment(keyframe: MapKeyframe, job: NewKeyframe, covariance: np.ndarray | None, scale: Scale) -> Moment:
    """Without a `covariance`, no camera measured the way to the keyframe."""
    inverse_depth = job.tracked.inverse_depth if job.tracked else keyframe.typical_inverse_depth
    own = np.zeros((6, 6)) if covariance is None else covariance
    sighting = Sighting.of(job.id, np.eye(4), own, inverse_depth, scale, job.first_from_camera)
    sighting = replace(sighting, linked=covariance is not None)
    return Moment(job.frame.stamp_ns, job.frame.metric, sighting)
