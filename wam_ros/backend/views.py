"""Lays one keyframe's picture over another's, and measures how much of the two disagrees.

Matches show only what two views have in common. A look-alike gives itself away by the rest (Zach et al., CVPR
2008; Heinly et al., ECCV 2014).
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.events import Keyframe
from wam_ros.core.pictures import keyframe_depth, keyframe_image
from wam_ros.geometry.assumptions import OTHER_SURFACE
from wam_ros.geometry.camera import focal_px, homogeneous, project, unproject
from wam_ros.geometry.rigid import transform
from wam_ros.geometry.similarity import scale_of

_SIDE = 128  # pixels along the longer side, so that one is about half a degree
_PATCH = 7
# The pose and the lens may misplace a patch by a pixel, and its depth may be off by these shares.
_SHIFTS = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)], np.float32)
_DEPTH_ERRORS = (-0.1, -0.05, 0.05, 0.1)
_ALIKE = 0.6  # the correlation of two patches
_SOLID = np.ones(
    (5, 5), np.uint8
)  # what differs must hold this. Edges and cables differ in any real revisit.
_TEXTURED = 0.04  # of the picture's variance
WITHOUT_DEPTH = 0.25  # of what differs then. The landmarks' coarse depth misplaces the rest, on real walks.
_LEAST_SHARED = 0.1  # of a view


@dataclass(frozen=True, eq=False)
class View:
    lens: Calibration
    grey: np.ndarray  # (H, W) float32
    depth: np.ndarray  # (H, W) float32 in the keyframe's units, NaN where unknown
    is_measured: bool  # by a depth camera or a stereo pair

    @classmethod
    def of(cls, keyframe: Keyframe, pixels: np.ndarray, depths: np.ndarray) -> "View | None":
        """None without a picture. Where the keyframe has no depth, its landmarks' stand in around them."""
        full, image, measured = keyframe.calibration, keyframe_image(keyframe), keyframe_depth(keyframe)
        if full is None or image is None:
            return None
        gain = _SIDE / max(full.size)
        size = max(round(full.width * gain), _PATCH), max(round(full.height * gain), _PATCH)
        across, down = np.divide(size, full.size)
        lens = replace(
            full, width=size[0], height=size[1], fx=full.fx * across, fy=full.fy * down,
            cx=(full.cx + 0.5) * across - 0.5, cy=(full.cy + 0.5) * down - 0.5,
        )  # fmt: skip
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
        grey = cv2.resize(grey.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        if measured is None:
            return cls(lens, grey, _spread((pixels + 0.5) * (across, down), depths, size), False)
        depth = cv2.resize(measured, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return cls(lens, grey, np.where(depth > 0, depth, np.float32("nan")), True)

    def look_at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For (N, 3) points: their pixels, NaN outside the view, and how many times as far as each the camera
        measured the nearest surface around there, NaN if it did not."""
        (x, y, z), (across, down) = points.T, _widest(self.lens)
        ahead = (np.abs(x) < across * z) & (np.abs(y) < down * z)  # beyond, a lens model can fold back
        pixels = project(
            self.lens, np.where(ahead[:, None], points[:, :2], 0) / np.where(ahead, z, 1)[:, None]
        )
        x, y = np.rint(pixels).astype(int).T
        inside = ahead & (x >= 0) & (x < self.lens.width) & (y >= 0) & (y < self.lens.height)
        pixels[~inside] = np.nan
        return pixels.astype(np.float32), self._nearest[y * inside, x * inside] / np.where(inside, z, np.nan)

    def sees_through(self, points: np.ndarray) -> bool:
        """Whether most of these points lie in its free space."""
        ratios = self.look_at(points)[1]
        ratios = ratios[np.isfinite(ratios)]
        return bool(len(ratios) > 0.3 * len(points) and np.mean(ratios > OTHER_SURFACE) > 0.5)

    @cached_property
    def _nearest(self) -> np.ndarray:
        least = cv2.erode(np.nan_to_num(self.depth, nan=np.inf), np.ones((3, 3), np.uint8))
        return np.where(np.isfinite(least) & self.is_measured, least, np.nan)


def unlike_share(first: View, second: View, first_from_second: np.ndarray) -> float | None:
    """Of what both views should show, the share that differs in look or in depth. None if there is little."""
    ways = (first, second, first_from_second), (second, first, np.linalg.inv(first_from_second))
    unlike, compared = np.sum([_differences(*way) for way in ways], axis=0)
    unlike = unlike * (1.0 if first.is_measured or second.is_measured else WITHOUT_DEPTH)
    return float(unlike / compared) if compared > _LEAST_SHARED * second.grey.size else None


def _differences(other: View, view: View, other_from_view: np.ndarray) -> tuple[int, int]:
    """How many of the view's pixels the other contradicts, and how many it can judge."""
    shape, depth = view.grey.shape, view.depth.ravel()
    points = transform(other_from_view, _rays(view.lens) * depth[:, None])
    pixels, ratios = other.look_at(points)
    shown = np.isfinite(pixels[:, 0]) & ~(ratios < 1 / OTHER_SURFACE)  # and not hidden
    if not shown.any():
        return 0, 0
    nearer = np.median(depth[shown] / points[shown, 2]) * scale_of(other_from_view)
    zoom = nearer * focal_px(other.lens) / focal_px(view.lens)
    own, theirs = _blurred(view.grey, 1 / zoom), _blurred(other.grey, zoom)
    places, weight = np.nan_to_num(pixels).reshape(*shape, 2), shown.reshape(shape).astype(np.float32)
    cover = cv2.blur(weight, (_PATCH, _PATCH))

    def mean(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values * weight, (_PATCH, _PATCH)) / np.maximum(cover, 1e-3)

    own_mean, best = mean(own), np.zeros(shape, np.float32)
    own_variance = mean(own * own) - own_mean**2
    textured = own_variance > _TEXTURED * own.var()
    deeper = other.look_at(1.01 * points - 0.01 * other_from_view[:3, 3])[0]
    parallax = np.nan_to_num(100 * (deeper - pixels)).reshape(places.shape)
    for shift in (*_SHIFTS, *(share * parallax for share in _DEPTH_ERRORS)):
        moved = cv2.remap(theirs, places + shift, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        moved_mean = mean(moved)
        spread = np.sqrt(np.maximum(own_variance * (mean(moved * moved) - moved_mean**2), 1e-3))
        best = np.maximum(best, (mean(own * moved) - own_mean * moved_mean) / spread)
    through = (ratios > OTHER_SURFACE).reshape(shape)
    judged = through | (textured & (cover > 0.7) & (weight > 0))
    differs = (through | (judged & (best < _ALIKE))).astype(np.uint8)
    return int(cv2.morphologyEx(differs, cv2.MORPH_OPEN, _SOLID).sum()), int(judged.sum())


def _blurred(grey: np.ndarray, zoom: float) -> np.ndarray:
    """To the detail of a picture that shows things `zoom` times as small."""
    return cv2.GaussianBlur(grey, (0, 0), 0.6 * float(np.clip(zoom, 1, _PATCH)))


def _spread(pixels: np.ndarray, depths: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """An image of the mean inverse depth of the landmarks within a patch of each pixel, as depth."""
    sums, (x, y) = np.zeros((2, *size[::-1]), np.float32), pixels.astype(int).clip(0, np.subtract(size, 1)).T
    np.add.at(sums[0], (y, x), 1)
    np.add.at(sums[1], (y, x), 1 / depths)
    count, inverse = (cv2.boxFilter(each, -1, (_PATCH, _PATCH), normalize=False) for each in sums)
    return count / np.where(count > 0.5, inverse, np.float32("nan"))


@lru_cache(maxsize=16)
def _rays(lens: Calibration) -> np.ndarray:
    """(H·W, 3), each with z = 1."""
    return homogeneous(unproject(lens, np.indices(lens.size[::-1])[::-1].reshape(2, -1).T))


@lru_cache(maxsize=16)
def _widest(lens: Calibration) -> np.ndarray:
    return np.nanmax(np.abs(_rays(lens)[:, :2]), axis=0)
