"""Finds and masks what is fixed to the camera, such as a bumper, a gripper or a burnt-in caption.

Its landmarks would say that the camera stands still. From the first motion on, it keeps its place in the
image while most of the view goes by. The pose plays no part in this test, since the fixture may already have
held it back. A standing camera beside a conveyor sees the same, so what has once gone by stays scene.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from wam_ros.core.events import Notice
from wam_ros.geometry.assumptions import FEW_LANDMARKS, LONGEST_PASSING_NS
from wam_ros.sensors.checked_frame import CheckedFrame, eroded
from wam_ros.sensors.flow import flickers, follow
from wam_ros.sensors.motion_sensors import MotionSensors

_CELL_PX = 16  # of the small image, as are the next two
_STAYS_PX, _GONE_BY_PX = 0.75, 6.0
_LEAST_CORNER = 1e-4  # OpenCV's least eigenvalue, for a gradient of about one grey level a pixel
_SAME_PATCH = 0.8  # a correlation
_LOOK_NS, _REST_NS = 90_000_000, 1_000_000_000  # between looks, and between trials
_MOST_CREDIT = 3  # trials that a fixture may fail, as when a shadow sweeps over it


@dataclass(eq=False)
class _Trial:
    """One corner in each cell of a frame, followed until most have gone by."""

    frame: CheckedFrame
    corners: np.ndarray  # (N, 2), in the small image
    places: np.ndarray  # where they were last seen
    shifts_px: np.ndarray  # (N,): how far they have come. NaN for one that the last look did not find.
    seen_ns: int  # when most of them were last found

    @classmethod
    def of(cls, frame: CheckedFrame) -> "_Trial":
        rows, columns = _grid(frame)
        strength = cv2.cornerMinEigenVal(frame.small, 5)[: rows * _CELL_PX, : columns * _CELL_PX]
        cells = strength.reshape(rows, _CELL_PX, columns, _CELL_PX).swapaxes(1, 2).reshape(rows, columns, -1)
        y, x = _CELL_PX * np.indices((rows, columns)) + np.divmod(cells.argmax(2), _CELL_PX)
        corners = np.stack([x, y], -1)[cells.max(2) > _LEAST_CORNER]
        corners = corners[frame.sees(frame.from_small(corners))]
        return cls(frame, corners, corners.astype(np.float32), np.zeros(len(corners)), frame.stamp_ns)

    def look(self, frame: CheckedFrame) -> None:
        rough = follow(self.frame.pyramid, frame.pyramid, self.corners, self.places)[0]
        starts, maps = frame.from_small(self.corners), np.tile(np.eye(2), (len(rough), 1, 1))
        found, correlation = self.frame.smooth.find(frame.smooth, starts, frame.from_small(rough), maps)
        # Near a fixture's outline, the flow goes with the scene.
        in_place, likeness = self.frame.smooth.find(frame.smooth, starts, starts, maps)
        found = np.where((likeness > correlation)[:, None], in_place, found)
        is_found = np.maximum(correlation, likeness) > _SAME_PATCH
        self.places[is_found] = frame.to_small(found[is_found])
        self.seen_ns = frame.stamp_ns if 2 * is_found.sum() > len(found) else self.seen_ns
        self.shifts_px = np.where(is_found, np.linalg.norm(self.places - self.corners, axis=1), np.nan)

    @property
    def unmoved(self) -> np.ndarray:
        return self.corners[self.shifts_px < _STAYS_PX]

    @property
    def has_gone_by(self) -> bool:
        """Most of the view has, by the corners' number or by the area that they span."""
        gone, unmoved = self.corners[self.shifts_px > _GONE_BY_PX], self.unmoved
        by_chance = max(FEW_LANDMARKS, np.isnan(self.shifts_px).sum() / 3)  # hidden corners find look-alikes
        return len(gone) > by_chance and (len(gone) > len(unmoved) or _span(gone) > _span(unmoved))

    def votes(self, is_scene: np.ndarray) -> np.ndarray:
        """For each cell, 1 if it is fixed, -1 if it has moved, and otherwise 0.

        A corner is fixed if it lags far behind the affine flow of the others. Where that flow is slow, as at
        the far end of a street, lagging shows nothing. A fixture reaches in from an edge.
        """
        moving, points = (
            self.shifts_px > _STAYS_PX,
            np.column_stack([self.corners, np.ones(len(self.corners))]),
        )
        flow = np.linalg.lstsq(points[moving], (self.places - self.corners)[moving], rcond=None)[0]
        expected_px = np.linalg.norm(points @ flow, axis=1)
        most_px = np.minimum(expected_px * _STAYS_PX / _GONE_BY_PX, _GONE_BY_PX / 2)
        fixed = (self.shifts_px < most_px) & (expected_px > _GONE_BY_PX / 2)
        moved = (self.shifts_px > 2 * _STAYS_PX) & ~fixed
        cells, own = tuple(self.corners.T[::-1] // _CELL_PX), np.zeros(is_scene.shape, np.int16)
        own[cells] = fixed.astype(int) - moved
        around = cv2.boxFilter(own, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
        votes = np.sign(4 * own + around)  # so a cell's own corner counts as five of its neighbours'
        count, groups = cv2.connectedComponents((votes > 0).astype(np.uint8))
        for group in (groups == number for number in range(1, count)):
            members, is_at_edge = fixed & group[cells], group[2:-2, 2:-2].sum() < group.sum()
            is_new = members.sum() >= max(FEW_LANDMARKS, 2 * is_scene[cells][members].sum())
            votes[group] = is_at_edge and is_new and self._may_be_nearer(members, moved)
        return votes

    def _may_be_nearer(self, some: np.ndarray, others: np.ndarray) -> bool:
        """What stays behind something that moves is the scene. A fixture may be too near to have a depth."""
        if self.frame.depth is None:
            return True
        depths = self.frame.depth_at(self.frame.from_small(self.corners))
        known = depths[others & (depths > 0)]
        return len(known) >= FEW_LANDMARKS and bool(np.median(np.nan_to_num(depths[some])) < np.median(known))


class Fixtures:
    def __init__(self, sensors: MotionSensors | None = None) -> None:
        self._sensors, self._mask = sensors, np.zeros((0, 0), np.uint8)
        self._credit = np.zeros((0, 0), int)  # of each cell: the trials that it stayed in, less the others
        self._trial: _Trial | None = None
        self._due_ns, self._has_mask = 0, False

    def masked(self, frame: CheckedFrame) -> tuple[CheckedFrame, list[Notice]]:
        if frame.grey.shape != self._mask.shape:
            self._trial = None
            self._take(frame, np.zeros(_grid(frame), int))
        had_mask = self._has_mask
        is_due = not (0 < self._due_ns - frame.stamp_ns <= _REST_NS or frame.repeats)
        if is_due and (had_mask or np.sum(self._credit == 0) >= FEW_LANDMARKS):
            self._watch(frame)
        if not self._has_mask:
            return frame, []
        return frame.masked(self._mask), [] if had_mask else [_notice(float(np.mean(self._mask == 0)))]

    def _watch(self, frame: CheckedFrame) -> None:
        self._due_ns, trial = frame.stamp_ns + _LOOK_NS, self._trial
        if trial is None or not 0 < frame.stamp_ns - trial.seen_ns < LONGEST_PASSING_NS:
            trial = _Trial.of(frame)
            self._trial = trial if len(trial.corners) > 2 * FEW_LANDMARKS else None
            return
        trial.look(frame)
        stamps_ns, unmoved = (trial.frame.stamp_ns, frame.stamp_ns), trial.unmoved
        if not trial.has_gone_by and len(unmoved) >= FEW_LANDMARKS:
            if stamps_ns[1] - stamps_ns[0] > LONGEST_PASSING_NS and (self._credit == 1).any():
                self._take(frame, self._credit - (self._credit == 1))  # it may have been a passer-by
            return
        self._trial, self._due_ns = None, frame.stamp_ns + _REST_NS
        if self._sensors is not None and self._sensors.stands(*stamps_ns):
            return
        if len(unmoved) >= FEW_LANDMARKS and flickers(trial.frame.pyramid, frame.pyramid, unmoved, unmoved):
            return  # a lamp's bands go by too
        if trial.has_gone_by:
            self._take(frame, (self._credit + trial.votes(self._credit < 0)).clip(-1, _MOST_CREDIT))

    def _take(self, frame: CheckedFrame, credit: np.ndarray) -> None:
        self._credit, side = credit, round(_CELL_PX / frame.shrinking)
        rows, columns = (np.arange(own) // side for own in frame.grey.shape)
        free = (credit <= 0).astype(np.uint8).take(rows, 0, mode="clip").take(columns, 1, mode="clip")
        self._mask, self._has_mask = free if free.all() else eroded(free), bool((credit > 0).any())


def _notice(share: float) -> Notice:
    return Notice(
        "fixture",
        f"{share:.0%} of the image moves with the camera, as a part of the robot does, so it is ignored: "
        "a mask of your own, such as tracker.mask, would be more precise",
    )


def _grid(frame: CheckedFrame) -> tuple[int, int]:
    return len(frame.small) // _CELL_PX, frame.small.shape[1] // _CELL_PX


def _span(corners: np.ndarray) -> float:
    return cv2.contourArea(cv2.convexHull(corners.astype(np.float32)))
