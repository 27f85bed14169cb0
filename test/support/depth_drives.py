"""Keyframes with noisy depth and true poses, along a path through solids."""

import functools

import numpy as np

from wam_ros.core.events import Keyframe, Kind, RelativePose, Scale
from wam_ros.core.pictures import compress_depth
from wam_ros.dense.depth_image import DepthImage
from wam_ros.dense.scans import Scans
from wam_ros.geometry.rigid import invert
from wam_ros.scenes import renderer
from wam_ros.scenes.routes import drive
from wam_ros.scenes.simulation import DepthSensor, pinhole
from wam_ros.scenes.warehouse import Warehouse

LENS = pinhole((160, 120))
HALL = Warehouse(1, floors=2, lap_m=60)


def keyframes(solids, poses):
    rng = np.random.default_rng(0)
    for key, pose in enumerate(poses, 1):
        depth_m = renderer.cast(solids.seen_from(pose), LENS.intrinsics, LENS.size)[0]
        depth = compress_depth(np.nan_to_num(DepthSensor().measured(depth_m, rng)))
        yield Keyframe(key * 10**9, "camera", key, 1, True, pose, LENS, depth=depth)


def scans(frames, drift_m=0.0):
    """The map sinks by `drift_m` at each keyframe."""
    frames = list(frames)
    poses = {
        each.id: each.odom_from_camera - each.id * drift_m * np.eye(4, k=1) * [0, 0, 0, 1] for each in frames
    }
    return Scans(poses, {each.id: DepthImage.of(each) for each in frames}.get, 5.0)


def events(frames):
    for before, frame in zip([None, *frames], frames, strict=False):
        yield frame
        if before:
            step = invert(before.odom_from_camera) @ frame.odom_from_camera
            yield RelativePose(
                frame.stamp_ns, "camera", before.stamp_ns, before.id, frame.id, Kind.SEQUENTIAL, Scale.METRIC,
                step, 1e-6 * np.eye(6),
            )  # fmt: skip


@functools.cache
def up_the_ramp():
    """Westwards along the first aisle, up the ramp, and westwards along the same aisle upstairs."""
    upstairs = HALL.lap(0.2, floor=1, start_m=HALL.size_m[0], reverse=True)
    route = drive(np.concatenate([HALL.lap(0.2, start_m=12, reverse=True), HALL.ramp(), upstairs]))
    return list(keyframes(HALL.solids, map(route.world_from_camera, np.arange(0, route.seconds, 0.8))))


def cells_at(grid, xs, ys):
    """A row for each y. Beyond the grid, all is unknown."""
    rows, columns = (
        (np.floor((np.ravel(at) - origin) / grid.resolution_m).astype(int) + 1).clip(0, size + 1)
        for at, origin, size in zip((ys, xs), grid.origin_m[::-1], grid.cells.shape, strict=True)
    )
    return np.pad(grid.cells, 1, constant_values=-1)[np.ix_(rows, columns)]
