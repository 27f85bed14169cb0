"""Tracks a rig's other cameras too, and solves one pose from the landmarks of all.

Each camera's normal equations are summed at its own optimum, which is one Gauss-Newton step of the whole.
"""

from dataclasses import replace

import numpy as np

from wam_ros.core.events import Notice, Scale
from wam_ros.core.table import count
from wam_ros.geometry.assumptions import FEW_LANDMARKS
from wam_ros.geometry.rigid import adjoint, from_vector, invert, move_covariance, to_vector
from wam_ros.geometry.similarity import pose_in
from wam_ros.geometry.statistics import DECISIVE, chi2
from wam_ros.mapping.local_map import LocalMap, has_depths
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.frame_set import FrameSet
from wam_ros.tracking.arbiter import CLEARLY
from wam_ros.tracking.tracker import Tracked, Tracker

_MAP_ERRORS = 4.0  # two cameras' maps disagree by about twice the sigma of a pose in one


class RigTracker:
    def __init__(self) -> None:
        self.tracked: dict[str, Tracked] = {}  # the other cameras at the latest frame, where they agreed
        self._trackers: dict[str, Tracker] = {}
        self._frozen: set[str] = set()
        self._dropped = "", 0  # the last lead that was left out, and that frame's stamp

    @property
    def notices(self) -> list[Notice]:
        problem = "the image is frozen: it repeats while the other cameras move; restart its driver"
        return [Notice(f"frozen:{name}", f"{name}: {problem}", "rig") for name in self._frozen]

    def without_faulty(self, frames: FrameSet) -> FrameSet:
        """An image that was left out counts as blank. A frozen one does until it changes."""
        shown = [mounted.frame for mounted in frames.cameras.values()]
        self._frozen &= {own.frame_id for own in shown if _stands(own)}
        faulty = (
            own
            for own in shown
            if own.frame_id in self._frozen or (own.frame_id, own.stamp_ns) == self._dropped
        )
        return frames.with_frames(replace(own, grey=np.zeros_like(own.grey)) for own in faulty)

    def drop_if_frozen(self, frame: CheckedFrame, frames: FrameSet) -> bool:
        """For a lead that the other sensors contradict. Returns whether it is left out."""
        return _stands(frame) and self._drop(frame, frames)

    def refine(
        self, frames: FrameSet, frame: CheckedFrame, leader: Tracker, lead: Tracked, foreseen: np.ndarray
    ) -> Tracked | None:
        """`lead` was tracked in `frame`. A camera that contradicts it is left out, as behind a passer-by.

        Of two that contradict each other, one that repeats its image is frozen. Otherwise the one is
        right that is clearly nearer to the `foreseen` pose. None if the lead is wrong.
        """
        self.tracked, trackers, config, local_map = {}, {}, leader.config, leader.map
        if not local_map.flanks:
            return lead
        information, pull = np.linalg.inv(lead.covariance), np.zeros(6)
        for name, flank in local_map.flanks.items():
            if (other := frames.seeing(name)) is None:
                continue
            tracker = trackers[name] = self._trackers.get(name) or Tracker(
                config, flank.map, flank.frame, flank.pose
            )
            if tracker.map.keyframes is not flank.map.keyframes:
                tracker.take_map(flank.map, _correction(tracker.map, flank.map))
            # Without depths a camera has no pose of its own, and follows what agrees with the lead's.
            expected, is_new = lead.pose @ flank.mount.value, not has_depths(flank.map.patches.sharp)
            known = move_covariance(invert(flank.mount.value), lead.covariance)
            own = tracker.track(other, expected, known if is_new and not other.metric else None)
            if own is None and not is_new:
                own = tracker.track(other)
            if own is None or own.by_surfaces:
                del trackers[name]
                continue
            if not other.metric and (is_new or own.scale == Scale.ROTATION_ONLY):
                self.tracked[name] = replace(own, pose=expected)
                tracker.accept(other, self.tracked[name])
                continue
            tracker.accept(other, own)
            told = own.pose @ invert(flank.mount.value)
            change = to_vector(invert(lead.pose) @ told)
            # An error of the mount shows in proportion to the motion since that camera's keyframe.
            swings = (np.eye(6) - adjoint(invert(own.reference_from_camera))) * flank.mount.sigma
            covariance = move_covariance(flank.mount.value, own.covariance + swings @ swings.T)
            if change @ np.linalg.solve(covariance + lead.covariance, change) < _MAP_ERRORS * chi2(
                6, DECISIVE
            ):
                self.tracked[name], weight = own, np.linalg.inv(covariance)
                information, pull = information + weight, pull + weight @ change
            elif other.repeats and not frame.repeats:
                self._frozen.add(name)
            elif count(own.inliers.established) >= FEW_LANDMARKS:
                is_nearer = CLEARLY * leader.apart_rad(told, foreseen) < leader.apart_rad(told, lead.pose)
                if (frame.repeats or is_nearer) and self._drop(frame, frames):
                    return None
        self._trackers = trackers
        if not pull.any():
            return lead
        covariance = np.linalg.inv(information)
        pose = lead.pose @ from_vector(covariance @ pull)
        relative = pose_in(local_map.similarity(lead.reference), pose)
        return replace(lead, pose=pose, covariance=covariance, reference_from_camera=relative)

    def _drop(self, frame: CheckedFrame, frames: FrameSet) -> bool:
        """Leaves out a lead whose image is old or torn, if another camera has a new one."""
        others = (frames.seeing(name) for name in frames.may_lead if name != frame.frame_id)
        if frame.is_blank or all(own is None or _stands(own) for own in others):
            return False
        self._frozen |= {frame.frame_id} if _stands(frame) else set()
        self._dropped = frame.frame_id, frame.stamp_ns
        return True


def _stands(frame: CheckedFrame) -> bool:
    return frame.repeats or frame.halted_ns is not None


def _correction(before: LocalMap, after: LocalMap) -> np.ndarray:
    shared = next((key for key in after.keyframes if key in before.keyframes), None)
    return np.eye(4) if shared is None else after.similarity(shared) @ invert(before.similarity(shared))
