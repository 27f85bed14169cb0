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


def continuous(poses: Sequence[np.ndarray], frames: Sequence[Odometry]) -> list[np.ndarray]:
    """The `poses` of one segment's frames, in any world and unit. A keyframe's own frame, which is the first
    to name it, stays where it is."""
    firsts = {own.keyframe: row for row, own in reversed(list(enumerate(frames)))}
    moved = list(poses)
    for first, last in pairwise(sorted(firsts.values())):
        if last - first > 1:
            moved[first:last] = _led_up(np.array(poses[first : last + 1]), frames[first : last + 1])
    return moved


def _led_up(poses: np.ndarray, frames: Sequence[Odometry]) -> np.ndarray:
    """All but the last, which is a keyframe's. Odometry has no step, and so tells the motion up to that."""
    odometry = np.array([own.odom_from_camera for own in frames])
    relative = np.array([own.keyframe_from_camera for own in frames])
    is_plain = np.array([before.keyframe == after.keyframe for before, after in pairwise(frames)])
    steps = np.linalg.norm(np.diff([own[:, :3, 3] for own in (poses, odometry, relative)], axis=1), axis=2)
    placed, measured, tracked = lengths = steps @ is_plain
    if not (lengths.all() and 2 * measured > steps[1, -1]):
        return poses[:-1]  # the three units cannot be compared
    motion = invert(odometry[-2]) @ odometry[-1]
    motion[:3, 3] *= placed / measured
    reached = poses[-2] @ motion
    error = to_vector(invert(reached) @ poses[-1])
    if frames[-2].inliers:
        # As far as the error may be the last two frames' own noise, it says nothing of the others.
        noise = frames[-2].keyframe_covariance + frames[-1].keyframe_covariance + 1e-14 * np.eye(6)
        in_units = error * np.repeat([1.0, tracked / placed], 3)
        if (misfit := in_units @ np.linalg.solve(noise, in_units)) < (usual := chi2(6, UNUSUAL)):
            return poses[:-1]
        ways = odometry[:, :3, 3] - odometry[0, :3, 3]
        shares = (ways @ ways[-1]).clip(0) / np.square(ways).sum(axis=1).max() * (1 - usual / misfit)
    else:  # the error has come since the camera last placed a frame
        seen_ns = max(own.stamp_ns for own in frames[:-1] if own.inliers or own is frames[0])
        unseen_ns = np.array([max(own.stamp_ns - seen_ns, 0) for own in frames])
        shares = unseen_ns / max(unseen_ns[-1], 1)
    (turn, shift), moved = error.reshape(2, 3) @ reached[:3, :3].T, poses[:-1].copy()
    for pose, share in zip(moved, shares, strict=False):
        pose[:3, :3] = from_vector(np.append(share * turn, np.zeros(3)))[:3, :3] @ pose[:3, :3]
        pose[:3, 3] += share * shift
    return moved
