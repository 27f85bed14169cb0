"""One camera's first depths, which come from so little parallax that they may be mirrored or skewed.

Any noise then lets travel pass for a turn (Szeliski and Kang, PAMI 1997), and the window would keep that
error. So until its baseline is long, a keyframe is taken each time that doubles. The pair is solved from its
own rays, and its depths place the earlier keyframes anew.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wam_ros.core.events import Scale
from wam_ros.core.table import rows_of
from wam_ros.geometry.camera import focal_px, unproject
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.geometry.rigid import invert, to_vector, view_rad
from wam_ros.geometry.with_depth import scaled_pose
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.mapping.pairs import Pair


@dataclass(frozen=True, eq=False)
class Reach:
    """How far from a keyframe such depths hold a pose: as far as the keyframes lie apart."""

    inverse_depth: float
    limits_rad: np.ndarray  # of the parallax, and of that with the turn, which it may pass for

    @classmethod
    def of(cls, poses: np.ndarray, inverse_depth: float) -> "Reach | None":
        limits = np.max([_changes_rad(own, inverse_depth) for own in invert(poses[0]) @ poses], axis=0)
        return cls(inverse_depth, limits) if limits.all() else None

    def share(self, motion: np.ndarray) -> float:
        return float((_changes_rad(motion, self.inverse_depth) / self.limits_rad).max())


def replaces_depths(pair: Pair, estimate: PoseEstimate) -> bool:
    return pair.keyframe0.is_provisional and estimate.model != "depth" and estimate.scale == Scale.RELATIVE


def placed_anew(keyframes: Sequence[MapKeyframe], pair: Pair, depths0: InverseDepths) -> list[np.ndarray]:
    """Each keyframe's pose in the first, by depths in the pair's keyframe 0. Empty if one sees too few."""
    poses = []
    for keyframe in keyframes:
        if (pose := _pose_of(keyframe, pair, depths0)) is None:
            return []
        poses.append(pose)
    return [invert(poses[0]) @ pose for pose in poses]


def _changes_rad(motion: np.ndarray, inverse_depth: float) -> np.ndarray:
    vector = to_vector(motion)
    return np.array([np.linalg.norm(vector[3:]) * inverse_depth, view_rad(vector, inverse_depth)])


def _pose_of(keyframe: MapKeyframe, pair: Pair, depths0: InverseDepths) -> np.ndarray | None:
    if keyframe is pair.keyframe0:
        return np.eye(4)
    rows, frame = rows_of(pair.rows.landmark, keyframe.features.landmark), keyframe.frame
    shared = rows >= 0
    rays = unproject(frame.calibration, keyframe.features.pixels[rows[shared]])
    found = scaled_pose(
        pair.rows.rays0[shared], rays, depths0[shared], focal_px(frame.calibration), frame.max_error_px
    )
    return found.camera0_from_camera1 if found else None
