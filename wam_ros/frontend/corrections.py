"""Tells a change of the estimate from a motion of the camera. Odometry takes in the first only gradually."""

import numpy as np

from wam_ros.frontend.jobs import NewKeyframe
from wam_ros.geometry.rigid import invert, make_pose
from wam_ros.geometry.statistics import OUTLYING
from wam_ros.mapping.local_map import LocalMap
from wam_ros.tracking.lead import Lead
from wam_ros.tracking.odometer import Carried, Fix, Odometer
from wam_ros.tracking.prediction import Predictor
from wam_ros.tracking.recent import RecentFrames
from wam_ros.tracking.tracker import Tracker

_INSTANT_NS = 100_000  # a prediction needs some time to pass


class Corrections:
    def __init__(self, odometer: Odometer, recent: RecentFrames, predictor: Predictor) -> None:
        self._odometer, self._recent, self._predictor = odometer, recent, predictor
        self.has_coasted = False  # whether the other sensors gave the latest pose

    def take_map(self, tracker: Tracker, local_map: LocalMap, reference: int) -> None:
        """By the `reference`, or else the nearest keyframe that both maps hold."""
        for key in (reference, *local_map.keyframes):
            if key in local_map.keyframes and key in tracker.map.keyframes:
                moved = local_map.similarity(key) @ np.linalg.inv(tracker.map.similarity(key))
                self.apply(tracker, local_map, moved)
                return

    def take_match(
        self, tracker: Tracker, local_map: LocalMap, job: NewKeyframe, fix: Fix, lead: Lead
    ) -> None:
        """The matcher has placed a frame, and shows an error of the map if a robot could not have got there.
        A tracker without depths has missed real travel instead."""
        unsure, coasted = job.tracked, tracker.coasted(job.frame)
        if (job.carried and (job.vouched or self.has_coasted)) or (unsure and unsure.needs_depths):
            return
        if unsure and unsure.reference in local_map.keyframes:
            tracked = unsure.pose_in(local_map)
            if tracker.apart_rad(tracked, coasted) < tracker.apart_rad(fix.pose, coasted):
                self.apply(tracker, local_map, fix.pose @ invert(tracked))
        elif smooth := self._recent.extrapolated(job.frame.stamp_ns):  # only a turn can be that sudden
            way = (fix.pose - lead.pose(smooth.pose))[:3, 3]
            if np.linalg.norm(way) > OUTLYING * smooth.position_sigma:
                self.apply(tracker, local_map, make_pose(np.eye(3), way))

    def take_footing(self, lead: Lead) -> None:
        """The window's new solution moves a frame that the other sensors carried."""
        if not (self.has_coasted and (latest := self._recent.latest)):
            return
        if now := self._predictor.carried(latest[0].first.stamp_ns + _INSTANT_NS, lead):
            correction = now.pose @ invert(latest[1].pose)
            self._odometer.correct(correction)
            self._recent.correct(correction)

    def take_fix(self, fix: Fix, carried: Carried | None, *, outweighs: bool) -> None:
        """What a carried pose has drifted by shows when the camera sees again. And for the motion in one
        frame, a carried pose that `outweighs` the fix is the better witness."""
        if carried and (self.has_coasted or outweighs):
            self._odometer.correct(fix.pose @ invert(carried.pose))
        self.has_coasted = carried is None and not fix.inliers

    def apply(self, tracker: Tracker, local_map: LocalMap, correction: np.ndarray) -> None:
        tracker.take_map(local_map, correction)
        self._odometer.correct(correction)
        self._recent.correct(correction)
        self._predictor.take_map(local_map, correction)
