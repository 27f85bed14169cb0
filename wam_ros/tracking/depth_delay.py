"""Estimates how much older a camera's depth images are than its images, and makes up for it.

A depth image fits the landmarks best from the pose at which it was really taken. So now and then, one is
compared with them from every pose on the camera's path around its stamp.
"""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.events import Estimated, Notice
from wam_ros.core.table import count
from wam_ros.geometry.assumptions import FEW_LANDMARKS
from wam_ros.geometry.camera import project
from wam_ros.geometry.rigid import from_vector, invert, to_vector
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.depth import MAX_STEP, DepthError, DepthImage
from wam_ros.sensors.moved_depth import MovedDepth
from wam_ros.tracking.tracker import Tracked

_DELAYS_S = np.linspace(-1, 1, 41) * np.abs(np.linspace(-1, 1, 41)) * 0.4  # finest about zero
_REACH_NS = round(1e9 * _DELAYS_S[-1])
_MEMORY = 0.75  # from one comparison to the next
_FINEST = 0.002  # no depth camera measures better than this share
_FITS_ALIKE = 1.2  # misfits within this factor decide nothing
USUAL_DELAY_S = 0.05  # drivers pair images that are this far apart, so less is not worth a warning


@dataclass(frozen=True, eq=False)
class _Trial:
    frame: CheckedFrame  # with the depth that came with it
    points: np.ndarray  # (N, 3): established landmarks, in odometry's frame


class DepthDelay:
    def __init__(self) -> None:
        self.delay_s = 0.0
        self._misfits = np.full(len(_DELAYS_S), _FINEST / (1 - _MEMORY))
        self._path: deque[tuple[int, np.ndarray]] = deque()
        self._frames: deque[CheckedFrame] = deque()  # whose depth may be the nearest in time to a later image
        self._trial: _Trial | None = None

    @property
    def estimate(self) -> Estimated | None:
        if not np.ptp(self._misfits):
            return None
        alike = _DELAYS_S[self._misfits < _FITS_ALIKE * self._misfits.min()]
        step = np.interp(self.delay_s, _DELAYS_S, np.gradient(_DELAYS_S))
        return Estimated(np.array(self.delay_s), np.array(np.abs(alike - self.delay_s).max() + step / 2))

    @property
    def notices(self) -> list[Notice]:
        if abs(self.delay_s) < USUAL_DELAY_S:
            return []
        late, early = ("depth images", "images")[:: 1 if self.delay_s > 0 else -1]
        problem = f"the {late} are {abs(self.delay_s):.2f} s older than the {early} that they come with"
        remedy = "which is corrected here: turn on the driver's synchronisation"
        return [Notice("delay:depth", f"{problem}, {remedy}", "depth" if self.delay_s > 0 else "image")]

    def restart(self) -> None:
        """The path does not go on from the last pose."""
        self._path.clear()
        self._trial = None

    def take(self, frame: CheckedFrame) -> CheckedFrame:
        """Gives it `in_step`."""
        while self._frames and not 0 < frame.stamp_ns - self._frames[0].stamp_ns < -2e9 * self.delay_s:
            self._frames.popleft()
        if self._frames and self._frames[-1].stamp_ns >= frame.stamp_ns:  # it is being tracked again
            self._frames.pop()
        self._frames.append(frame)
        return self.in_step()

    def in_step(self) -> CheckedFrame:
        """The latest frame, with the depth of its own instant. That is surer once its pose has been noted."""
        frame = self._frames[-1]
        if not self.delay_s or len(self._path) < 2 or not 0 <= frame.stamp_ns - self._path[-1][0] < _REACH_NS:
            return frame
        delay_ns = round(1e9 * self.delay_s)
        nearest = min(self._frames, key=lambda own: abs(own.stamp_ns - delay_ns - frame.stamp_ns))
        assert isinstance(nearest.depth, DepthImage)
        motion = invert(self._pose_at(nearest.stamp_ns - delay_ns)) @ self._pose_at(frame.stamp_ns)
        return replace(frame, depth=MovedDepth(nearest.depth, frame.calibration, motion))

    def note(self, stamp_ns: int, pose: np.ndarray, tracked: Tracked | None, error: DepthError) -> None:
        """The camera's pose in a continuous odometry, and the error that its latest depths have."""
        self._path.append((stamp_ns, pose))
        while len(self._path) > 2 and stamp_ns - self._path[1][0] > 2 * _REACH_NS:
            self._path.popleft()
        if self._trial and stamp_ns - self._trial.frame.stamp_ns >= _REACH_NS:
            self._compare(self._trial)
            self._trial = None
        if tracked and not self._trial and self._frames and self._frames[-1].stamp_ns == stamp_ns:
            known = tracked.inliers.sharp & tracked.inliers.established & (tracked.depths > 0)
            if count(known) >= FEW_LANDMARKS:
                rays = np.column_stack([tracked.inliers.ray[known], np.ones(count(known))])
                points = rays * tracked.depths[known, None] @ pose[:3, :3].T + pose[:3, 3]
                self._trial = _Trial(self._frames[-1].corrected(error), points)

    def _compare(self, trial: _Trial) -> None:
        frame, poses = trial.frame, np.array([pose for _, pose in self._path])
        ages = np.array([frame.stamp_ns - stamp_ns for stamp_ns, _ in self._path]) / 1e9
        shares = np.array([np.interp(-_DELAYS_S, -ages, own) for own in np.eye(len(ages))]).T
        seen = np.tensordot(shares, (trial.points - poses[:, None, :3, 3]) @ poses[:, :3, :3], 1)
        depths = np.maximum(seen[..., 2], 1e-6)
        pixels = project(frame.calibration, (seen[..., :2] / depths[..., None]).reshape(-1, 2).clip(-9, 9))
        ratios = np.where(frame.sees(pixels), frame.depth_at(pixels), np.nan).reshape(depths.shape) / depths
        ratios.sort(axis=1)  # the unknown ones come last
        known = np.count_nonzero(ratios > 0, axis=1)
        if known.max() < FEW_LANDMARKS:
            return
        errors = np.abs(ratios / ratios[np.arange(len(known)), known // 2, None] - 1)
        misfits = np.nansum(np.minimum(errors, MAX_STEP), axis=1) + FEW_LANDMARKS * MAX_STEP / 4
        self._misfits = _MEMORY * self._misfits + _FINEST + misfits / (known + FEW_LANDMARKS / 4)
        if np.interp(self.delay_s, _DELAYS_S, self._misfits) > _FITS_ALIKE * self._misfits.min():
            self.delay_s = float(_DELAYS_S[self._misfits.argmin()])

    def _pose_at(self, stamp_ns: int) -> np.ndarray:
        """Beyond the path's ends, the motion goes on as it was."""
        after = sum(own < stamp_ns for own, _ in self._path)
        after = min(max(after, 1), len(self._path) - 1)
        (start_ns, first), (end_ns, second) = self._path[after - 1], self._path[after]
        share = (stamp_ns - start_ns) / (end_ns - start_ns)
        return first @ from_vector(to_vector(invert(first) @ second) * share)
