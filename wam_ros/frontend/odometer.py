"""Turns poses measured against keyframes into one continuous odometry."""

import dataclasses
from collections import deque
from dataclasses import dataclass

import numpy as np

from wam_ros.core.events import UNKNOWN_VARIANCE, Lost, Odometry, RelativePose, Scale
from wam_ros.frontend.tracker import Tracked
from wam_ros.geometry.rigid import from_vector, invert, move_covariance, orthonormalised, to_vector

_BLEND_S = 0.15  # the time constant with which a late correction enters the odometry


@dataclass(frozen=True, eq=False)
class Step:
    """One frame, waiting its turn."""

    stamp_ns: int
    frame_id: str
    metric: bool
    reference: int | None  # the keyframe that it is measured against; None for a deliberate fresh start
    tracked: Tracked | None  # None: not measured, or not yet
    keyframe: int | None = None  # the id that it takes, if it is a keyframe
    waiting: bool = False  # for the matcher to bridge to it


@dataclass(frozen=True, eq=False)
class Anchor:
    odom_from_camera: np.ndarray  # the best estimate, which the published pose approaches
    published: np.ndarray
    covariance: np.ndarray
    segment: int
    from_reference: np.ndarray  # the measurement that placed it


class Odometer:
    """Frames leave in the order they came, so those behind an unfinished bridge wait for it."""

    def __init__(self) -> None:
        self.anchors: dict[int, Anchor] = {}
        self._queue: deque[Step] = deque()
        self._exact = self._published = np.eye(4)
        self._stamp_ns = 0
        self._last_covariance = np.zeros((6, 6))

    @property
    def waiting(self) -> bool:
        return bool(self._queue)

    def add(self, step: Step) -> None:
        self._queue.append(step)

    def settle(self, keyframe: int, pose: RelativePose | None) -> None:
        """Takes the matcher's word on where a keyframe is. None leaves the tracker's, if there is one."""
        for index, step in enumerate(self._queue):
            if step.keyframe == keyframe:
                tracked = pose and Tracked(
                    pose.camera0_from_camera1, pose.covariance, pose.scale, pose.inliers, 1, 0
                )
                self._queue[index] = dataclasses.replace(step, tracked=tracked or step.tracked, waiting=False)
                return
        if pose is not None:
            self._correct(keyframe, pose.camera0_from_camera1)

    def release(self) -> list[Odometry | Lost]:
        events = []
        while self._queue and not self._queue[0].waiting:
            events.append(self._advance(self._queue.popleft()))
        return events

    def forget_before(self, keyframe: int) -> None:
        self.anchors = {key: anchor for key, anchor in self.anchors.items() if key >= keyframe}

    def _correct(self, keyframe: int, from_reference: np.ndarray) -> None:
        """Moves the keyframe and all measured after it. The published pose catches up by itself."""
        late = self.anchors[keyframe]
        change = (
            late.odom_from_camera
            @ invert(late.from_reference)
            @ from_reference
            @ invert(late.odom_from_camera)
        )
        for key, anchor in self.anchors.items():
            if key >= keyframe and anchor.segment == late.segment:
                self.anchors[key] = dataclasses.replace(
                    anchor, odom_from_camera=change @ anchor.odom_from_camera
                )
        if self.anchors[max(self.anchors)].segment == late.segment:
            self._exact = change @ self._exact

    def _advance(self, step: Step) -> Odometry | Lost:
        if step.tracked is None or step.reference is None:
            return self._begin(step) if step.keyframe else Lost(step.stamp_ns, step.frame_id)
        tracked, anchor = step.tracked, self.anchors[step.reference]
        relative, seconds = tracked.keyframe_from_camera, (step.stamp_ns - self._stamp_ns) / 1e9
        exact = orthonormalised(anchor.odom_from_camera @ relative)
        covariance = move_covariance(invert(relative), anchor.covariance) + tracked.covariance
        lag = to_vector(invert(self._exact) @ self._published) * np.exp(-seconds / _BLEND_S)
        motion = invert(self._exact) @ exact
        half_way = from_vector(to_vector(motion) / 2)[:3, :3]
        twist = np.concatenate([to_vector(motion)[:3], half_way.T @ motion[:3, 3]]) / seconds
        twist_covariance = (tracked.covariance + self._last_covariance) / seconds**2
        self._exact, self._published, self._stamp_ns = exact, exact @ from_vector(lag), step.stamp_ns
        self._last_covariance = tracked.covariance

        reference = step.reference
        if step.keyframe:
            self.anchors[step.keyframe] = Anchor(exact, self._published, covariance, anchor.segment, relative)
            reference, relative, self._last_covariance = step.keyframe, np.eye(4), np.zeros((6, 6))
        return Odometry(
            step.stamp_ns, step.frame_id, self._published, covariance, twist, twist_covariance,
            tracked.scale, anchor.segment, reference, relative, tracked.inliers,
        )  # fmt: skip

    def _begin(self, step: Step) -> Odometry | Lost:
        """A segment starts where odometry left off. After a failed bridge that is no measurement."""
        assert step.keyframe
        self._exact, self._stamp_ns, self._last_covariance = self._published, step.stamp_ns, np.zeros((6, 6))
        covariance = np.eye(6) * 1e-9
        self.anchors[step.keyframe] = Anchor(self._exact, self._exact, covariance, step.keyframe, np.eye(4))
        if step.reference is not None:
            return Lost(step.stamp_ns, step.frame_id)
        return Odometry(
            step.stamp_ns, step.frame_id, self._exact, covariance, np.zeros(6), np.eye(6) * UNKNOWN_VARIANCE,
            Scale.METRIC if step.metric else Scale.ROTATION_ONLY, step.keyframe, step.keyframe, np.eye(4), 0,
        )  # fmt: skip
