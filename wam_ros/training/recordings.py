"""Training pairs from a robot's own RGB-D or stereo recording with poses."""

import logging
from collections.abc import Iterator
from functools import lru_cache

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import Notice
from wam_ros.core.frame import Frame
from wam_ros.geometry import camera, rigid
from wam_ros.io.source import Source
from wam_ros.sensors.intake import Intake
from wam_ros.training.batch import PairSource, PosedImage

_MOST_VIEWS = 800  # they stay in memory
_STEP_M, _STEP_DEG = 0.05, 5.0  # between the views that are kept
_HELD_OUT_SHARE = 0.2
_MIN_OVERLAP = 0.3
_PARTNERS = 8  # of each view
_PROBES = 200  # points of each view that measure overlap

_log = logging.getLogger(__name__)


def source_pairs(source: Source, size: int) -> tuple[PairSource, PairSource]:
    """Pairs to train on, and held-out pairs from the last fifth."""
    if source.mode == "mono":
        raise WamError(
            f"{source.path}: training needs depth or a right camera, and this recording has neither"
        )
    views = _views(source, size)
    split = round((1 - _HELD_OUT_SHARE) * len(views))
    training, held_out = _overlapping(views[:split]), _overlapping(views[split:])
    if not training or not held_out:
        raise WamError(
            f"{source.path}: {len(views)} distinct views with depth and a pose give {len(training)} pairs to "
            f"train on and {len(held_out)} to hold out: record more motion, and check that the poses are "
            "those of the camera's optical frame, in metres, on the images' clock"
        )
    return training, held_out


def _views(source: Source, size: int) -> list[PosedImage]:
    """Spread evenly along the path: when there are too many, every other one goes and the step doubles."""
    if source.ground_truth is None:
        raise WamError(
            f"{source.path}: no poses: give a TUM file, such as `wam run`'s trajectory.tum, or a bag's topic"
        )
    intake, views, spacing = Intake(Config(mode=source.mode)), list[PosedImage](), 1
    for frame in _frames(source):
        pose = source.ground_truth.at(frame.stamp_ns)
        if pose is None or (views and _steps_between(views[-1].world_from_camera, pose) < spacing):
            continue
        checked = intake.check(frame).frame
        if checked and checked.depth:
            views.append(_as_pinhole(frame.image, checked.depth.image(), checked.calibration, size, pose))
        if len(views) > _MOST_VIEWS:
            views, spacing = views[::2], 2 * spacing
    return views


def _frames(source: Source) -> Iterator[Frame]:
    if not source.calibrated:
        raise WamError(f"{source.path}: no calibration: pass --calibration FILE")
    said = set()
    for item in source.read():
        if isinstance(item, Frame):
            yield item
        elif isinstance(item, Notice) and item.key not in said:
            said.add(item.key)
            _log.warning("warning: %s", source.describe(item))


def _steps_between(first: np.ndarray, second: np.ndarray) -> float:
    motion = rigid.invert(first) @ second
    return max(float(np.linalg.norm(motion[:3, 3])) / _STEP_M, rigid.angle_deg(motion) / _STEP_DEG)


def _as_pinhole(
    image: np.ndarray, depth_m: np.ndarray, lens: Calibration, size: int, pose: np.ndarray
) -> PosedImage:
    depth_m = np.nan_to_num(depth_m.astype(np.float32), posinf=0)
    if not camera.is_pinhole(lens):
        image = cv2.remap(image, _distorted_pixels(lens), None, cv2.INTER_LINEAR)
        depth_m = cv2.remap(depth_m, _distorted_pixels(lens), None, cv2.INTER_NEAREST)
    width, height = (max(round(side * size / max(lens.size) / 8), 1) * 8 for side in lens.size)
    across, down = width / lens.width, height / lens.height
    return PosedImage(
        cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if across < 1 else cv2.INTER_LINEAR),
        cv2.resize(depth_m, (width, height), interpolation=cv2.INTER_NEAREST_EXACT),
        (lens.fx * across, lens.fy * down, (lens.cx + 0.5) * across - 0.5, (lens.cy + 0.5) * down - 0.5),
        pose,
    )


@lru_cache(maxsize=2)
def _distorted_pixels(lens: Calibration) -> np.ndarray:
    """(H, W, 2): where the lens puts each pixel of a pinhole camera with the same K."""
    pixels = np.indices((lens.height, lens.width))[::-1].reshape(2, -1).T
    rays = (pixels - (lens.cx, lens.cy)) / (lens.fx, lens.fy)
    return camera.project(lens, rays).astype(np.float32).reshape(lens.height, lens.width, 2)


def _overlapping(views: list[PosedImage]) -> list[tuple[PosedImage, PosedImage]]:
    """For each view, a few later ones that see the same surfaces from another place."""
    if not views:
        return []
    rng = np.random.default_rng(0)
    probes = np.concatenate([_probes(view, rng) for view in views])
    seen = np.array([_sees(view, probes).reshape(len(views), _PROBES).mean(axis=1) for view in views])
    positions = np.array([view.world_from_camera[:3, 3] for view in views])
    apart = np.linalg.norm(positions[:, None] - positions, axis=2) >= _STEP_M
    usable = np.triu((np.minimum(seen, seen.T) >= _MIN_OVERLAP) & apart)
    return [
        (view, views[other])
        for view, row in zip(views, usable, strict=True)
        for other in rng.permutation(np.flatnonzero(row))[:_PARTNERS]
    ]


def _probes(view: PosedImage, rng: np.random.Generator) -> np.ndarray:
    """(_PROBES, 3) points of the view in the world; NaN if it has no depth."""
    known = np.argwhere(view.depth_m > 0)
    if not len(known):
        return np.full((_PROBES, 3), np.nan)
    rows, columns = known[rng.integers(len(known), size=_PROBES)].T
    fx, fy, cx, cy = view.intrinsics
    rays = np.column_stack([(columns - cx) / fx, (rows - cy) / fy, np.ones(_PROBES)])
    return rigid.transform(view.world_from_camera, rays * view.depth_m[rows, columns, None])


def _sees(view: PosedImage, points: np.ndarray) -> np.ndarray:
    x, y, z = rigid.transform(rigid.invert(view.world_from_camera), points).T
    (fx, fy, cx, cy), (height, width) = view.intrinsics, view.depth_m.shape
    with np.errstate(divide="ignore", invalid="ignore"):
        column, row = np.rint(x / z * fx + cx), np.rint(y / z * fy + cy)
    seen = (z > 0) & (column >= 0) & (column < width) & (row >= 0) & (row < height)
    seen[seen] = (
        np.abs(view.depth_m[row[seen].astype(int), column[seen].astype(int)] - z[seen]) < 0.05 * z[seen]
    )
    return seen
