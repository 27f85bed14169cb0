"""Takes out the step that a path has before each keyframe, once the keyframes have been placed anew.

A frame hangs on the keyframe that it was measured against, and its error grows with the way from there. The
next keyframe shows how large that error had become, and each frame on the way is moved by its share.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from wam_ros.core.events import Odometry
from wam_ros.geometry.rigid import from_vector, invert, to_vector
from wam_ros.geometry.statistics import UNUSUAL, chi2

_ITSELF = np.eye(4).tolist()


def continuous(poses: Sequence[np.ndarray], frames: Sequence[Odometry]) -> list[np.ndarray]:
    """The `poses` of one segment's frames, in any world and unit. Keyframes stay where they are."""
    keyframes = (row for row, own in enumerate(frames) if own.keyframe_from_camera.tolist() == _ITSELF)
    moved = list(poses)
    for first, last in pairwise([0, *keyframes]):
        if last - first > 1:
            moved[first:last] = _led_up(np.array(poses[first : last + 1]), frames[first : last + 1])
    return moved


def _led_up(poses: np.ndarray, frames: Sequence[Odometry]) -> np.ndarray:
    """All but the last, which is a keyframe's. Odometry has no step, and so tells the motion up to that."""
    ways = np.array([own.odom_from_camera[:3, 3] for own in frames]) - frames[0].odom_from_camera[:3, 3]
    placed, measured = (np.linalg.norm(np.diff(own, axis=0), axis=1) for own in (poses[:, :3, 3], ways))
    if not (2 * measured[:-1].sum() > measured[-1] and placed[:-1].any() and ways[-1].any()):
        return poses[:-1]  # the two units cannot be compared
    unit, motion = placed[:-1].sum() / measured[:-1].sum(), invert(frames[-2].odom_from_camera)
    motion = motion @ frames[-1].odom_from_camera
    motion[:3, 3] *= unit
    reached = poses[-2] @ motion
    error = to_vector(invert(reached) @ poses[-1])
    if frames[-2].inliers:
        # As far as the error may be the last two frames' own noise, it says nothing of the others.
        noise = frames[-2].keyframe_covariance + frames[-1].keyframe_covariance + 1e-14 * np.eye(6)
        in_units = error / np.repeat([1.0, unit], 3)
        if (misfit := in_units @ np.linalg.solve(noise, in_units)) < (usual := chi2(6, UNUSUAL)):
            return poses[:-1]
        shares = (ways @ ways[-1] / (ways[-1] @ ways[-1])).clip(0, 1) * (1 - usual / misfit)
    else:  # the error has come since the camera last placed a frame
        seen_ns = max(own.stamp_ns for own in frames[:-1] if own.inliers or own is frames[0])
        unseen_ns = np.array([max(own.stamp_ns - seen_ns, 0) for own in frames])
        shares = unseen_ns / unseen_ns[-1]
    (turn, shift), moved = error.reshape(2, 3) @ reached[:3, :3].T, poses[:-1].copy()
    for pose, share in zip(moved, shares, strict=False):
        pose[:3, :3] = from_vector(np.append(share * turn, np.zeros(3)))[:3, :3] @ pose[:3, :3]
        pose[:3, 3] += share * shift
    return moved
