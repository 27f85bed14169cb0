"""Tracks a rig's other cameras too, and solves one pose from the landmarks of all.

Each camera's normal equations are summed at its own optimum, which is one Gauss-Newton step of the whole.
"""

from dataclasses import replace

import numpy as np

from wam_ros.core.config import Config
from wam_ros.core.events import Notice, Scale
from wam_ros.geometry.rigid import adjoint, from_vector, invert, move_covariance, to_vector
from wam_ros.geometry.similarity import pose_in
from wam_ros.geometry.statistics import DECISIVE, chi2
from wam_ros.mapping.local_map import LocalMap, has_depths
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.frame_set import FrameSet
from wam_ros.tracking.tracker import Tracked, Tracker

_MAP_ERRORS = 4.0  # two cameras' maps disagree by about twice the sigma of a pose in one


class RigTracker:
    def __init__(self) -> None:
        self.tracked: dict[str, Tracked] = {}  # the other cameras at the latest frame, where they agreed
        self._trackers: dict[str, Tracker] = {}
        self._frozen: set[str] = set()

    @property
    def notices(self) -> list[Notice]:
        problem = "the image is frozen: it repeats while the other cameras move; restart its driver"
        return [Notice(f"frozen:{name}", f"{name}: {problem}", "rig") for name in self._frozen]

    def without_frozen(self, frames: FrameSet) -> FrameSet:
        """An image that was found frozen counts as blank, until it changes."""
        self._frozen = {
            name for name in self._frozen if name in frames.cameras and frames.cameras[name].frame.repeats
        }
        frozen = (frames.cameras[name].frame for name in self._frozen)
        return frames.with_frames(replace(own, grey=np.zeros_like(own.grey)) for own in frozen)

    def refine(
        self, config: Config, frames: FrameSet, frame: CheckedFrame, local_map: LocalMap, lead: Tracked
    ) -> Tracked | None:
        """`lead` was tracked in `frame`. A camera that contradicts it is left out, as behind a passer-by.

        Of two that contradict each other, one that repeats its image is frozen. None if that one leads.
        """
        self.tracked, trackers = {}, {}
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
            if own is None or own.by_surfaces:
                del trackers[name]
                continue
            if not other.metric and (is_new or own.scale == Scale.ROTATION_ONLY):
                self.tracked[name] = replace(own, pose=expected)
                tracker.accept(other, self.tracked[name])
                continue
            tracker.accept(other, own)
            change = to_vector(invert(lead.pose) @ own.pose @ invert(flank.mount.value))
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
            elif frame.repeats and not other.repeats and own.is_anchored:
                self._frozen.add(frame.frame_id)
                return None
        self._trackers = trackers
        if not pull.any():
            return lead
        covariance = np.linalg.inv(information)
        pose = lead.pose @ from_vector(covariance @ pull)
        relative = pose_in(local_map.similarity(lead.reference), pose)
        return replace(lead, pose=pose, covariance=covariance, reference_from_camera=relative)


def _correction(before: LocalMap, after: LocalMap) -> np.ndarray:
    shared = next((key for key in after.keyframes if key in before.keyframes), None)
    return np.eye(4) if shared is None else after.similarity(shared) @ invert(before.similarity(shared))
