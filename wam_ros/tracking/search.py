"""Which landmarks to look for in a frame, and where they are. The loops are in `kernels/track.c`."""

import math
from itertools import pairwise

import numpy as np

from wam_ros.core.native import call
from wam_ros.geometry.camera import packed
from wam_ros.mapping.local_map import PATCH_STEP_PX, LocalMap, Patches
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.flow import evenly_lit, flickers, follow
from wam_ros.tracking.frame_pose import Sighted

_MIN_CORRELATION = 0.8
_MARGIN_PX = 8
_SOURCES = 4  # the nearest keyframes, whose patches are followed
_CELLS_A_POINT = 1.5
_FOLLOWED = 3.0  # a landmark that the last frame found is worth this much more, so that errors change slowly
_ESTABLISHED = 3.0  # likewise for one that two keyframes have seen in place


def choose_patches(
    local_map: LocalMap,
    frame: CheckedFrame,
    pose: np.ndarray,
    view_changes: np.ndarray,
    followed: Sighted | Patches,
    count: int,
) -> Patches:
    """The nearest keyframes' best landmark in each part of the view from `pose`, in the local map's order."""
    patches, changes = local_map.patches, view_changes.tolist()
    furthest = sorted(changes)[:_SOURCES][-1]
    appeal = np.array([(change <= furthest) / (0.3 + change) ** 2 for change in changes])
    chosen = np.empty(len(patches), bool)
    call(
        "choose_patches", packed(frame.calibration), frame.mask, np.ascontiguousarray(pose), local_map.poses,
        appeal, patches.landmark, patches.keyframe, patches.rays, patches.inverse_depth, patches.established,
        patches.worth, followed.landmark, chosen, *frame.grey.shape, len(appeal), len(chosen), len(followed),
        count, _MARGIN_PX * frame.step, math.sqrt(_CELLS_A_POINT * count / frame.grey.size),
        _ESTABLISHED, _FOLLOWED,
    )  # fmt: skip
    return patches[chosen]


def find_patches(
    local_map: LocalMap,
    patches: Patches,
    frames: tuple[CheckedFrame, CheckedFrame],
    poses: tuple[np.ndarray, np.ndarray],
    followed: Sighted | Patches,
) -> Sighted:
    """In the second frame, which is expected at the second pose. `followed` were found in the first."""
    (last, frame), count, lens = frames, len(patches), packed(frames[1].calibration)
    places, maps = np.empty((2, count, 2), np.float32), np.empty((count, 2, 2), np.float32)
    call(
        "aim_patches", lens, *map(np.ascontiguousarray, poses), local_map.poses,
        patches.landmark, patches.keyframe, patches.rays, patches.inverse_depth, followed.landmark,
        np.asarray(followed.pixels, float), places, maps, len(local_map.poses), count, len(followed),
        PATCH_STEP_PX, frame.shrinking,
    )  # fmt: skip
    found, seen = _aligned(local_map, patches, frame, follow(last.pyramid, frame.pyramid, *places)[0], maps)

    def shows_flicker(found: np.ndarray, seen: np.ndarray) -> bool:
        return flickers(last.pyramid, frame.pyramid, places[0][found], frame.to_small(seen[0][found]))

    if 2 * np.count_nonzero(found) <= count or shows_flicker(
        found, seen
    ):  # a few may all lie where the light has stayed
        rough = follow(evenly_lit(last.pyramid), evenly_lit(frame.pyramid), *places)[0]
        again = _aligned(local_map, patches, frame, rough, maps)
        if again[0].sum() > found.sum() and shows_flicker(*again):
            found, seen = again
    patches, (pixels, rays) = patches[found], seen.compress(found, axis=1)
    measured = frame.depth is not None and frame.depth.is_measured
    return Sighted(
        patches.landmark, patches.keyframe, patches.pixels, local_map.true_rays(patches),
        patches.inverse_depth, patches.sigma, patches.sharp, patches.established,
        pixels, local_map.true_rays_in(frame, rays),
        1 / frame.depth_at(pixels) if measured else np.full(len(pixels), np.nan),
    )  # fmt: skip


def _aligned(
    local_map: LocalMap, patches: Patches, frame: CheckedFrame, rough: np.ndarray, maps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From `rough` places in the small image: which were found, and their (2, N, 2) pixels and rays."""
    count, lens, pixels = len(patches), packed(frame.calibration), frame.from_small(rough).astype(np.float32)
    quality = np.empty((count, 2), np.float32)
    bounds = patches.keyframe.searchsorted(np.arange(len(local_map.images) + 1)).tolist()
    for image, (start, stop) in zip(local_map.images, pairwise(bounds), strict=True):
        if start < stop:
            own = slice(start, stop)
            pixels[own], quality[own, 0] = image.find(
                frame.smooth, patches.pixels[own], pixels[own], maps[own]
            )
    found, seen = np.empty(count, bool), np.empty((2, count, 2))
    call(
        "judge_patches", lens, frame.mask, pixels, quality, found, seen, *frame.grey.shape, count,
        _MARGIN_PX * frame.step, _MIN_CORRELATION,
    )  # fmt: skip
    return found, seen
