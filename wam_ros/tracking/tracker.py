"""The pose of every frame against the local map, by aligning its landmarks' patches (Forster et al. 2014)."""

import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from wam_ros.core.config import Config
from wam_ros.core.events import Scale
from wam_ros.core.table import count, rows_of
from wam_ros.estimator.motion_state import Sighting
from wam_ros.estimator.shutter import FIRST_SKEW_SIGMA, skew_sigma
from wam_ros.geometry import minimal
from wam_ros.geometry.assumptions import FEW_LANDMARKS, LONGEST_PASSING_NS
from wam_ros.geometry.camera import focal_px
from wam_ros.geometry.rigid import adjoint, from_vector, invert, move_covariance, to_vector, view_rad
from wam_ros.geometry.similarity import pose_in, rigid_part
from wam_ros.geometry.with_depth import MIN_DEPTHS
from wam_ros.mapping.covisibility import view_change
from wam_ros.mapping.local_map import LocalMap, Patches
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.moved_depth import MovedDepth
from wam_ros.tracking.frame_pose import (
    ENOUGH_ESTABLISHED,
    Sighted,
    agreeing_with,
    depths_from,
    fit_pose,
    without_loners,
)
from wam_ros.tracking.search import choose_patches, find_patches
from wam_ros.tracking.steady import QUICKEST_RAD_S, SteadyLandmarks
from wam_ros.tracking.surfaces import align_surfaces

_MIN_FOUND, _MIN_AGREEING = 0.2, 0.6  # shares of those looked for, and of those found
_PARALLAX_PX, _PARALLAX_SIGMAS = 2.5, 8.0  # what a turn must leave unexplained before depths are worth making
# Only the landmarks' differences in parallax are left unexplained by a turn. Their mean parallax, which
# passes for one, is about this many times as large. It was measured about each axis in generated rooms.
_FALSE_TURN = np.array([1.6, 1.6, 0.5])
_SKEW_MEMORY = 0.97  # from frame to frame
# While most of the landmarks are still found, and so most of the information, travel counts this much
# towards a new view. Along the axis it changes the patches' scale, which biases them, so it counts for more
# than across it, and in full while the map needs keyframes for more than tracking.
_ACROSS, _ALONG = 1 / 3, 1 / 2
MAX_COAST_S = 0.5  # the last velocity says nothing about a longer gap


@dataclass(frozen=True, eq=False)
class Tracked:
    pose: np.ndarray  # odom_from_camera
    covariance: np.ndarray  # against the local map
    scale: Scale
    reference: int  # the keyframe whose view is nearest
    reference_from_camera: np.ndarray  # in that keyframe's units
    view_changes: np.ndarray  # from each keyframe of the local map, and no less than the share of its reach
    found: float  # the share of the landmarks looked for that agree on the pose
    inliers: Sighted
    sources: list[int]  # the keyframes that the inliers' patches come from, by their places
    inverse_depth: float  # typical of the view
    tolerance_px: float
    skew_evidence: np.ndarray
    depths: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of the inliers, by the map
    parallax_rad: float = 0.0  # from the reference

    @property
    def view_change(self) -> float:
        """From the nearest keyframe. At 1, the map lacks this view."""
        return min(self.view_changes.tolist())

    def pose_in(self, local_map: LocalMap) -> np.ndarray:
        """A later one, which may have moved its reference."""
        if self.reference not in local_map.keyframes:
            return self.pose
        return rigid_part(local_map.similarity(self.reference) @ self.reference_from_camera)

    def sighting(self, first_from_camera: np.ndarray) -> Sighting:
        return Sighting.of(
            self.reference, self.reference_from_camera, self.covariance, self.inverse_depth, self.scale,
            first_from_camera,
        )  # fmt: skip

    @property
    def is_anchored(self) -> bool:
        """Whether it rests on landmarks that have stayed in place, and on measured depths."""
        return self.scale == Scale.METRIC and count(self.inliers.established) >= FEW_LANDMARKS

    @property
    def by_surfaces(self) -> bool:
        return not len(self.inliers)

    @property
    def needs_depths(self) -> bool:
        """Whether one camera has gained parallax on landmarks that have no depths yet."""
        return self.scale == Scale.RELATIVE and count(self.inliers.sharp) < MIN_DEPTHS


class Tracker:
    """Optical flow from the last frame finds each landmark roughly. Aligning it with a keyframe's patch
    then fixes it, so that errors do not add up from frame to frame."""

    def __init__(
        self, config: Config, local_map: LocalMap, frame: CheckedFrame, pose: np.ndarray | None = None
    ) -> None:
        """Starts from a frame at that pose, or else at the keyframe that `local_map` is centred on."""
        self.config, self.map = config, local_map
        self._frame, self._pose = frame, local_map.poses[0] if pose is None else pose
        self._velocity = np.zeros(6)  # a second
        self._last: Tracked | None = None
        self._followed: Sighted | Patches = Sighted.none()  # the landmarks that the last frame showed
        self.is_doubted = False  # by a loop, which more keyframes may bear out
        self.steady = SteadyLandmarks()
        self.inverse_depth = local_map.typical_inverse_depth
        self._skew_evidence = np.array([FIRST_SKEW_SIGMA**2, 1.0])

    @property
    def skew_sigma(self) -> float:
        return skew_sigma(self._skew_evidence)

    def take_map(self, local_map: LocalMap, correction: np.ndarray) -> None:
        """`correction` takes poses against the last map to poses against this one."""
        self.map, self._pose = self.steady.marked(local_map), rigid_part(correction @ self._pose)

    def jump_to(self, frame: CheckedFrame) -> None:
        """Goes on from the map's central keyframe, which the matcher has bridged to."""
        self._advance(frame, self.map.poses[0])
        self._last, self.inverse_depth, patches = None, self.map.typical_inverse_depth, self.map.patches
        self._followed = patches[(patches.keyframe == 0) & patches.established]

    def accept(self, frame: CheckedFrame, tracked: Tracked) -> None:
        self._advance(frame, tracked.pose)
        self._last, self._followed, self.inverse_depth = tracked, tracked.inliers, tracked.inverse_depth
        self._skew_evidence = _SKEW_MEMORY * self._skew_evidence + tracked.skew_evidence
        if self.steady.note(frame.stamp_ns, tracked.inliers):
            self.map = self.steady.marked(self.map)

    def track(
        self, frame: CheckedFrame, expected: np.ndarray | None = None, covariance: np.ndarray | None = None
    ) -> Tracked | None:
        """None when neither landmarks nor bare surfaces give a pose. Changes nothing: see `accept`.

        With the `covariance` of the expected pose, only landmarks that agree with it count, and steady ones
        come first.
        """
        seconds = self.unseen_s(frame)
        expected = self.coasted(frame) if expected is None else expected
        return self._by_landmarks(frame, expected, covariance) or self._by_surfaces(frame, expected, seconds)

    def coasted(self, frame: CheckedFrame) -> np.ndarray:
        """Where the last velocity puts the frame."""
        seconds = self.unseen_s(frame)
        return self._pose @ from_vector(self._velocity * (seconds if seconds < MAX_COAST_S else 0.0))

    def apart_rad(self, pose: np.ndarray, other: np.ndarray) -> float:
        """In turn and parallax."""
        return view_rad(to_vector(invert(pose) @ other), self.inverse_depth)

    def has_checked(self, tracked: Tracked, *, is_wary: bool) -> bool:
        """Whether that pose rests on landmarks that are still. A passer-by can keep pace from one keyframe to
        the next, so a wary test wants steady ones, unless the view changes too quickly for any to be."""
        inliers, is_slow = tracked.inliers, view_rad(self._velocity, self.inverse_depth) <= QUICKEST_RAD_S
        lasting = np.isin(inliers.landmark, self.steady.ids) if is_wary and is_slow else inliers.established
        return count(lasting) >= FEW_LANDMARKS

    def has_blurred(self, frame: CheckedFrame) -> bool:
        """Whether the view has become too blurred to trust, and may yet clear. Measured depths stay sharp."""
        if frame.depth and frame.depth.is_measured:
            return False
        is_recent = self.unseen_s(frame) < LONGEST_PASSING_NS / 1e9
        return is_recent and frame.is_blurred and not (frame.is_blank or self._frame.is_blurred)

    def unseen_s(self, frame: CheckedFrame) -> float:
        """The time since the last frame that it placed."""
        return (frame.stamp_ns - self._frame.stamp_ns) / 1e9

    def nearest(self, pose: np.ndarray) -> tuple[int, np.ndarray, float]:
        """The keyframe to match a view from there with, the pose against it, and the change of view.

        A keyframe with few landmarks, as behind a passer-by, counts as further away.
        """
        counts = np.bincount(self.map.patches.keyframe, minlength=len(self.map.keyframes))
        handicap = 2 * (1 - counts / max(counts.max(), 1))
        key, relative, changes = self._nearest(self._frame, pose, self.inverse_depth, handicap)
        return key, relative, float(changes.min())

    def shows_nothing_new(self, frame: CheckedFrame) -> bool:
        """Whether a frame that could not be tracked is the keyframe that it started from, but for noise.

        A picture that it once tracked is another matter: the map has changed since, and the matcher may help.
        """
        before, now = (cv2.blur(each.small, (5, 5)) for each in (self._frame, frame))
        return self._last is None and cv2.norm(before, now, cv2.NORM_INF) < 6

    def _by_surfaces(self, frame: CheckedFrame, expected: np.ndarray, seconds: float) -> Tracked | None:
        if seconds > MAX_COAST_S or not (frame.is_bare or self._frame.is_bare):
            return None
        fit = align_surfaces(self._frame, frame, invert(self._pose) @ expected)
        if fit is None:
            return None
        pose, covariance = rigid_part(self._pose @ fit.first_from_second), fit.covariance
        if self._last and self._last.by_surfaces and self._last.reference == self.map.keyframes[0]:
            covariance = covariance + move_covariance(invert(fit.first_from_second), self._last.covariance)
        # Where there is texture again, it is for a keyframe to take up.
        found = float(frame.is_bare)
        return Tracked(
            pose, covariance, Scale.METRIC, *self._nearest(frame, pose, fit.inverse_depth),
            found, Sighted.none(), [], fit.inverse_depth, frame.max_error_px, np.zeros(2),
        )  # fmt: skip

    def _nearest(
        self,
        frame: CheckedFrame,
        pose: np.ndarray,
        inverse_depth: float,
        handicap: np.ndarray | float = 0.0,
        travel_weights: tuple[float, float] = (1.0, 1.0),
    ) -> tuple[int, np.ndarray, np.ndarray]:
        change = view_change(
            self.map.poses, pose, frame.calibration, inverse_depth, self.config.keyframe, travel_weights
        )
        place = int((change + handicap).argmin())
        relative = pose_in(self.map.similarities[place], pose)
        return self.map.keyframes[place], relative, change

    def _by_landmarks(
        self, frame: CheckedFrame, expected: np.ndarray, covariance: np.ndarray | None
    ) -> Tracked | None:
        focal, needed = focal_px(frame.calibration), self.config.tracker.min_inliers
        followed = self._followed
        changes = view_change(
            self.map.poses, expected, frame.calibration, self.inverse_depth, self.config.keyframe
        )
        patches = choose_patches(self.map, frame, expected, changes, followed, self.config.tracker.points)
        if len(patches) < needed:
            return None
        found = find_patches(self.map, patches, (self._frame, frame), (self._pose, expected), followed)
        found = without_loners(found)
        enough = ENOUGH_ESTABLISHED
        if covariance is not None:
            if count(steady := rows_of(found.landmark, self.steady.ids) >= 0) >= FEW_LANDMARKS:
                found, enough = replace(found, established=steady), FEW_LANDMARKS
            found = found[agreeing_with(self.map, found, expected, covariance, frame.max_error_px / focal)]
        if len(found) < needed:
            return None
        # Depth that was moved to the expected pose would only confirm that.
        witnesses = (
            replace(found, measured=np.nan * found.measured) if isinstance(frame.depth, MovedDepth) else found
        )
        fit = fit_pose(self.map, witnesses, expected, focal, frame.max_error_px, self.skew_sigma, enough)
        inliers = found[fit.inliers]
        scaled, established = count(inliers.sharp) >= MIN_DEPTHS, count(inliers.established)
        sought, seen, agreeing = len(patches), len(found), len(inliers)
        if count(found.established) >= ENOUGH_ESTABLISHED:
            sought, seen, agreeing = count(patches.established), count(found.established), established
        elif established >= FEW_LANDMARKS:  # new landmarks that disagree may be a passer-by
            seen -= count(~found.established & ~fit.inliers)
        if agreeing < max(needed, _MIN_FOUND * sought, _MIN_AGREEING * seen) or (frame.metric and not scaled):
            return None

        pose, covariance, scale = fit.pose, fit.covariance, Scale.METRIC if frame.metric else Scale.RELATIVE
        parallax = max(_PARALLAX_SIGMAS * fit.noise, _PARALLAX_PX * frame.step / focal)
        if not scaled and (turned := self._only_turned(inliers, parallax)):
            pose, covariance, scale = turned[0], covariance + turned[1], Scale.ROTATION_ONLY
        depths, inverse_depth = depths_from(self.map, inliers, pose), self.inverse_depth
        if scaled:
            known = sorted(depths.compress(inliers.sharp).tolist())
            inverse_depth = 1 / max(known[len(known) // 2], 1e-6)
        held = (
            scaled
            and established >= ENOUGH_ESTABLISHED
            and agreeing > self.config.keyframe.min_overlap * sought
        )
        weights = (
            _ACROSS if held and not self.is_doubted else 1.0,
            _ALONG if held and not self.map.needs_keyframes else 1.0,
        )
        reference, relative, changes = self._nearest(frame, pose, inverse_depth, travel_weights=weights)
        step = invert(self.map.poses[self.map.keyframes.index(reference)]) @ pose
        if reach := self.map.reach:
            changes = np.maximum(changes, reach.share(step))
        return Tracked(
            pose, covariance, scale, reference, relative, changes,
            agreeing / sought, inliers, self.map.keyframes, inverse_depth,
            fit.tolerance * focal, fit.skew_evidence, depths,
            math.hypot(*step[:3, 3]) * inverse_depth,
        )  # fmt: skip

    def _advance(self, frame: CheckedFrame, pose: np.ndarray) -> None:
        step = invert(self._pose) @ pose
        if frame.frame_id == self._frame.frame_id and frame.stamp_ns > self._frame.stamp_ns:
            self._velocity = to_vector(step) / self.unseen_s(frame)
        else:  # another camera of the rig takes over
            self._velocity = adjoint(invert(step)) @ self._velocity * (frame.stamp_ns == self._frame.stamp_ns)
        self._frame, self._pose = frame, pose

    def _only_turned(self, inliers: Sighted, tolerance: float) -> tuple[np.ndarray, np.ndarray] | None:
        """The pose at a keyframe's own position, if turning there explains the landmarks that it gave, and
        the covariance of the travel that has passed for a turn."""
        place = np.bincount(inliers.keyframe).argmax()
        own = inliers[inliers.keyframe == place]
        rotation, error = minimal.rotation(own.keyframe_ray, own.ray)
        if (unexplained := np.quantile(error, 0.8)) > tolerance:
            return None
        pose = self.map.poses[place].copy()
        pose[:3, :3] = pose[:3, :3] @ rotation
        return pose, np.diag(np.append(_FALSE_TURN * unexplained, np.zeros(3)) ** 2)
