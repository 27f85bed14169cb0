"""Two views of a generated room, and the true partner of every pixel."""

import functools

import numpy as np

from wam_ros.scenes.paths import loop_pose
from wam_ros.scenes.world import World


@functools.cache
def room_pair(size=(640, 480), seed=3, apart_s=0.7):
    """Both images, and a function from pixels of the first to those of the second."""
    focal, centre = 0.8 * size[0], (np.array(size) - 1) / 2
    poses, world = [loop_pose(1.0), loop_pose(1.0 + apart_s)], World.room(seed)
    first, second = (world.render(pose, (focal, focal, *centre), size) for pose in poses)
    motion = np.linalg.inv(poses[1]) @ poses[0]

    def partners(points):
        x, y = np.rint(points).astype(int).T
        rays = np.column_stack([(points - centre) / focal, np.ones(len(points))])
        moved = rays * first.depth_m[y, x, None] @ motion[:3, :3].T + motion[:3, 3]
        return moved[:, :2] / moved[:, 2:] * focal + centre

    return first.image, second.image, partners


def share_found_again(matches, others, within_px=0.5):
    ends, other_ends = (np.hstack([m.points0, m.points1]).reshape(-1, 2, 2) for m in (matches, others))
    return np.mean(np.linalg.norm(ends[:, None] - other_ends, axis=3).max(2).min(1) < within_px)
