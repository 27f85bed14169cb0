"""Matches a new keyframe with an older one, and weighs that step against the tracker's and the sensors'."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.table import count
from wam_ros.estimator.footing import UNKNOWN_UNIT
from wam_ros.frontend.jobs import Failed, NewKeyframe
from wam_ros.frontend.plausibility import (
    SURE_INLIERS,
    agrees_with_carried,
    agrees_with_tracker,
    is_lasting,
    is_within_sight,
    on_epipolar_lines,
    only_tracker_fits,
    trails_of,
)
from wam_ros.geometry.assumptions import FEW_LANDMARKS, LONGEST_PASSING_NS
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.similarity import rigid_part
from wam_ros.loops.verification import is_plausible, is_trustworthy
from wam_ros.mapping.handover import at_carried_length
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.mapping.local_mapper import LocalMapper
from wam_ros.mapping.movers import without_dissenters
from wam_ros.mapping.pair_pose import estimate_step
from wam_ros.mapping.pairs import Pair, make_pair
from wam_ros.matching.interface import Matches
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.tracking.odometer import Carried
from wam_ros.tracking.tracker import Tracked

_log = logging.getLogger(__name__)

Match = Callable[[MapKeyframe, MapKeyframe], Matches]


@dataclass(frozen=True, eq=False)
class Matched:
    pair: Pair
    estimate: PoseEstimate | None
    tolerance_px: float
    length_variance: float  # of its logarithm, if the other sensors gave the estimate its length
    is_vetoed: bool  # it had a plausible estimate, which the other sensors overruled
    moving: float = 0.0  # the share of the view that it has masked


class StepMatcher:
    def __init__(self, local_mapper: LocalMapper, match: Match) -> None:
        self._map, self._match = local_mapper, match
        self.failures: list[Failed] = []  # for the caller to take
        self.passed_ns = -LONGEST_PASSING_NS  # when something last moved in a view that the camera placed

    def despite_imu(
        self, reference: MapKeyframe | None, keyframe: MapKeyframe, job: NewKeyframe, whole: CheckedFrame
    ) -> Matched | None:
        """A faulty IMU makes the scene seem to move, and then the `whole` view matches somewhere else."""
        if not (reference and job.carried and self._may_doubt(job.carried, whole)) or job.tracked:
            return None
        masked, keyframe.frame = keyframe.frame, whole
        matched = self.attempt(reference, keyframe, job)
        if (
            matched
            and matched.estimate
            and not agrees_with_carried(matched.pair, matched.estimate, job.carried)
        ):
            return matched
        keyframe.frame = masked
        return None

    def attempt(self, old: MapKeyframe, keyframe: MapKeyframe, job: NewKeyframe) -> Matched | None:
        try:
            return self._match_with(old, keyframe, job)
        except Exception as error:  # the tracker's pose stands in
            _log.debug("keyframe %d was not matched", keyframe.id, exc_info=True)
            self.failures.append(Failed.by(error))
            return None

    def _match_with(self, old: MapKeyframe, keyframe: MapKeyframe, job: NewKeyframe) -> Matched:
        """Also masks the keyframe where matches show that something moves.

        If most of them contradict a tracker that the other sensors vouch for, the rest get a second try.
        Otherwise other tests find movers where there is depth, and only what they had masked is suspect.
        """
        tracked = None if job.tracked is None or job.tracked.by_surfaces else job.tracked  # it cannot vouch
        relative = None if tracked is None else self._relative(old.id, tracked)
        trails = None if relative is None else trails_of(old, keyframe, relative)
        matches = self._match(old, keyframe)
        pair = make_pair(old, keyframe, matches, trails=trails)
        matched = self._weighed(pair, job, tracked, relative)
        suspect = ~old.frame.sees(matches.points0) | (not keyframe.frame.metric)
        if not matched.estimate and job.vouched and relative is not None:
            fitting, suspect[:] = pair.rows[on_epipolar_lines(pair, pair.rows, relative)], True
            matched = self._weighed(replace(pair, rows=fitting), job, tracked, relative)
        pose = matched.estimate.camera0_from_camera1 if matched.estimate else relative
        if pose is None or not suspect.any():
            return matched
        still = on_epipolar_lines(pair, matches, pose)
        keyframe.frame, moving = without_dissenters(keyframe.frame, matches, suspect, still)
        return replace(matched, moving=moving)

    def _weighed(
        self, pair: Pair, job: NewKeyframe, tracked: Tracked | None, relative: np.ndarray | None
    ) -> Matched:
        old, keyframe = pair.keyframe0, pair.keyframe1
        estimate, tolerance_px = estimate_step(pair, self._map.config.keyframe.min_inliers, relative)
        variance, carried = UNKNOWN_UNIT**2, job.carried if old.id == job.reference else None
        if estimate and carried:
            estimate, variance = at_carried_length(estimate, pair.known0, carried.pose, carried.covariance)
        if estimate is None:
            believed = False
        elif tracked and relative is not None:
            believed = agrees_with_tracker(
                pair, estimate, tracked, relative, self._map.lens_error_of(keyframe), vouched=job.vouched
            ) and not (carried and only_tracker_fits(pair, estimate, tracked, relative, carried))
        elif carried:
            believed = agrees_with_carried(pair, estimate, carried) or self._overrules(pair, estimate, job)
            shares_few = not old.frame.metric and count(pair.known0.sharp & estimate.inliers) < FEW_LANDMARKS
            lacks_depths = shares_few or variance < UNKNOWN_UNIT**2
            if believed and old.has_depths and lacks_depths and estimate.inlier_count < SURE_INLIERS:
                estimate = None  # few matches and no shared depths do not improve on the carried pose
        else:
            believed = is_plausible(pair, estimate)
        is_vetoed = bool(estimate and carried and not (believed or tracked) and is_plausible(pair, estimate))
        return Matched(pair, estimate if believed else None, tolerance_px, variance, is_vetoed)

    def _overrules(self, pair: Pair, estimate: PoseEstimate, job: NewKeyframe) -> bool:
        """In video the tracker has had its say. A match that contradicts wheels then is likelier to lie on a
        pattern's next period or on a passer-by. After a gap, it may show a look-alike."""
        if job.carried is None or job.steady is None:
            return False
        is_mild = self._may_doubt(job.carried, job.frame)
        if not (is_mild if job.earlier else is_within_sight(pair, estimate, job.carried)):
            return False
        is_held = is_lasting(pair, estimate, job.steady) or (
            is_mild and estimate.inlier_count >= SURE_INLIERS
        )
        return is_held and is_plausible(pair, estimate) and is_trustworthy(pair, estimate)

    def _may_doubt(self, carried: Carried, frame: CheckedFrame) -> bool:
        """An IMU that nothing bears out has no bound on its error, unless something was seen to move."""
        return not (carried.rests_on_wheels or 0 <= frame.stamp_ns - self.passed_ns < LONGEST_PASSING_NS)

    def _relative(self, key: int, tracked: Tracked) -> np.ndarray:
        return rigid_part(self._map.graph.relative(key, tracked.reference) @ tracked.reference_from_camera)
