"""What misleads a robot: boards that move, fill the view or hang in two rooms."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
from flights import CAMERA, apart, wam
from room_recordings import INTRINSICS, SIZE, pose, stamp, truth, world

from wam_ros.core.frame import Frame
from wam_ros.geometry.rigid import invert
from wam_ros.runner.slam import Slam
from wam_ros.scenes import World

room = cache(World.room)


@cache
def picture():
    return room(7).render(truth(20), (400, 400, 319.5, 199.5), (640, 400)).image


def seen_from(where, scene=None):
    view = (scene or world()).render(where, INTRINSICS, SIZE)
    return Frame(0, view.image, CAMERA, depth_m=view.depth_m)


def with_board(frame, camera_from_board, width_m=2.0):
    """The board lies in its own x-y plane, and shows its picture to a camera that has its axes."""
    image, metres = picture(), width_m / picture().shape[1]
    to_plane = np.array([[metres, 0, -width_m / 2], [0, metres, -metres * image.shape[0] / 2], [0, 0, 1]])
    lens = frame.calibration
    intrinsics = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])
    from_pixels = np.linalg.inv(intrinsics @ camera_from_board[:3, [0, 1, 3]] @ to_plane)
    x, y = np.meshgrid(*map(np.arange, SIZE))
    u, v, nearness = np.einsum("ij,jhw->ihw", from_pixels, [x, y, np.ones_like(x)]).astype(np.float32)
    depth = 1 / np.where(nearness > 1e-6, nearness, np.float32(1e-6))
    u, v = u * depth, v * depth
    hit = (
        (u >= 0) & (u <= image.shape[1] - 1) & (v >= 0) & (v <= image.shape[0] - 1) & (depth < frame.depth_m)
    )
    painted = cv2.remap(image, u, v, cv2.INTER_LINEAR)
    return replace(
        frame,
        image=np.where(hit[..., None], painted, frame.image),
        depth_m=np.where(hit, depth, frame.depth_m),
    )


def ahead(where, metres, aside=0.0):
    return where @ pose(translation=(aside, 0, metres))


def session(settings=()):
    """Its map's frame is the room's."""
    return Slam("rgbd", dict(settings), base_from_camera=truth(0), matcher=wam())


def errors_m(slam, shots, first=0):
    """For (true pose, frame) pairs, how far off each frame is placed; NaN where it is not."""
    placed = (slam.track(replace(frame, stamp_ns=stamp(first + at))) for at, (_, frame) in enumerate(shots))
    return np.array(
        [np.nan if own is None else apart(own, true)[0] for own, (true, _) in zip(placed, shots, strict=True)]
    )


def passing(shots, distance_m, width_m, step_m):
    """A board crosses the view from left to right, during as many of the shots as that takes."""
    start, left = shots[0][0], -width_m / 2 - 0.7 * distance_m
    return [
        (true, with_board(frame, invert(true) @ ahead(start, distance_m, left + step_m * at), width_m))
        for at, (true, frame) in enumerate(shots)
    ]
