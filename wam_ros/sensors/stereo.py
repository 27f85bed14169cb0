"""Depth from a stereo pair: coarse disparity everywhere, refined to a fraction of a pixel where asked."""

import copy
import math
from collections.abc import Callable, Hashable
from functools import cached_property

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import DepthConfig
from wam_ros.core.errors import WamError
from wam_ros.core.native import call
from wam_ros.core.smoothing import smoothed
from wam_ros.geometry.camera import focal_px, project, unproject
from wam_ros.matching.preparation import shrunk
from wam_ros.sensors.depth import NO_ERROR, DepthError, nearest_pixels, within
from wam_ros.sensors.disparity import refine_disparity, row_surface, search_disparity

_COARSE_PIXELS = 92_000  # semi-global matching runs on at most this many
_USUAL_SHARE, _NEAREST_SHARE = 0.125, 0.45  # the largest disparity of each search, as a share of the width
_NEAR_SHRINK = 3
_BLOCK_PX = 4  # a lens is linear over this many pixels, to well within the 1/32 px that cv2.remap resolves
_ROW_SIDE = 24  # of the grid that measures how far the rows are out of line


class StereoRig:
    """Rectifies any pair of calibrated cameras. The rectified frame's x axis runs along the baseline."""

    def __init__(self, left: Calibration, right: Calibration, left_from_right: np.ndarray) -> None:
        self.left, self.baseline_m = left, float(np.linalg.norm(left_from_right[:3, 3]))
        self.geometry = left, right, left_from_right.tobytes()
        if not np.isfinite(left_from_right).all() or self.baseline_m < 1e-4:
            raise WamError(
                "the stereo baseline is zero or not finite: the right camera's P[3] must be -fx × baseline"
            )
        x = left_from_right[:3, 3] / self.baseline_m
        y = np.cross(left_from_right[:3, 2] + (0, 0, 1), x)
        if np.linalg.norm(y) < 1.0:
            raise WamError(
                "the stereo cameras are not side by side: check the transform between their frames"
            )
        y /= np.linalg.norm(y)
        self.rectified_from_left = np.array([x, y, np.cross(x, y)])

        focal, axis = focal_px(left), self.rectified_from_left[:, 2]
        upright = abs(x[0]) >= abs(x[1])
        size, centre = (left.size, (left.cx, left.cy)) if upright else (left.size[::-1], (left.cy, left.cx))
        self.rectified = Calibration(*size, focal, focal, *(centre - focal * axis[:2] / axis[2]))
        grid = _sparse_grid(size)
        rays, left_from_rectified = unproject(self.rectified, grid), self.rectified_from_left.T
        self._maps = [
            _lookup(left, _turned(rays, left_from_rectified), grid, size),
            _lookup(right, _turned(rays, left_from_right[:3, :3].T @ left_from_rectified), grid, size),
        ]
        self.shrink = max(1.0, math.sqrt(left.width * left.height / _COARSE_PIXELS))
        # Whole factors are several times quicker to shrink by.
        self.shrink = math.ceil(self.shrink) if math.ceil(self.shrink) < 1.15 * self.shrink else self.shrink
        self.coarse_size = round(size[0] / self.shrink), round(size[1] / self.shrink)
        pixels, left_z = self.to_rectified(_sparse_grid(left.size))
        self.left_z = _everywhere(left_z, left.size)
        pixels = _everywhere(pixels, left.size).reshape(-1, 2)
        self.coarse_pixels = self.to_coarse(pixels).reshape(left.height, left.width, 2)  # of each left pixel

    def rectify(self, left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
        return [
            image if lookup is None else cv2.remap(image, lookup, None, cv2.INTER_LINEAR)  # type: ignore[call-overload]
            for image, lookup in zip((left, right), self._maps, strict=True)
        ]

    def to_rectified(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Left pixels as rectified pixels, and the left camera's z for each unit of rectified z."""
        rays, (x, y, z) = unproject(self.left, pixels), self.rectified_from_left[2]
        turned = _turned(rays, self.rectified_from_left)
        return project(self.rectified, turned), 1 / (x * rays[:, 0] + y * rays[:, 1] + z)

    def to_coarse(self, rectified: np.ndarray) -> np.ndarray:
        """The nearest pixels of the coarse disparity image, in the form that cv2.remap is quickest with."""
        (across, down), (width, height) = self.coarse_size, self.rectified.size
        places = ((rectified[:, 0] + 0.5) * (across / width), (rectified[:, 1] + 0.5) * (down / height))
        return np.stack([np.floor(np.fmin(np.fmax(own, -1), 2**14)).astype(np.int16) for own in places], 1)


class StereoDepth:
    """Does no work until it is asked, since only keyframes need depth."""

    is_measured = False

    def __init__(
        self,
        rig: StereoRig,
        left: np.ndarray,
        right: Callable[[], np.ndarray],
        limits: DepthConfig,
        lag: int = 0,
    ) -> None:
        """`lag` is the number of frames that have been made up for in pairing the images."""
        self._rig, self._left, self._right, self._limits, self._error = rig, left, right, limits, NO_ERROR
        self._lag = lag

    @property
    def geometry(self) -> Hashable:
        """Equal for two frames if they have the same calibration, and were paired alike."""
        return self._rig.geometry, self._lag

    @property
    def nbytes(self) -> int:
        return 4 * self._left.nbytes + 4 * _COARSE_PIXELS

    def at(self, pixels: np.ndarray) -> np.ndarray:
        if not len(pixels):
            return np.zeros(0)
        rectified, left_z = self._rig.to_rectified(pixels)
        disparity = self._coarse_at(self._rig.to_coarse(rectified)[None])[0]
        found = np.isfinite(disparity)
        if found.any():
            disparity[found] = self._refine(rectified[found], disparity[found])
        return self._depth(disparity, left_z)

    def image(self) -> np.ndarray:
        return self._coarse_depth(self._rig.coarse_pixels, self._rig.left_z)

    def roughly_at(self, pixels: np.ndarray) -> np.ndarray:
        x, y = nearest_pixels(pixels, self._rig.left.size)
        return self._coarse_depth(self._rig.coarse_pixels[y, x], self._rig.left_z[y, x])

    def samples(self) -> np.ndarray:
        return self.image()[::4, ::4]

    def corrected(self, error: DepthError) -> "StereoDepth":
        own = copy.copy(self)  # with the disparities that it has found
        own._error = self._error.then(error)
        return own

    @cached_property
    def _pair(self) -> tuple[np.ndarray, np.ndarray]:
        """Rectified, and smoothed for interpolation."""
        grey = self._right()
        self._right = lambda: grey  # lets go of the image as it came, which may be in colour
        left, right = map(smoothed, self._rig.rectify(self._left, grey))
        return left, right

    @cached_property
    def _coarse(self) -> np.ndarray:
        """Disparity in full-size pixels, at reduced resolution; NaN where unknown."""
        pair = [shrunk(image, self._rig.coarse_size) for image in self._pair]
        usual = self._search(pair, _USUAL_SHARE)
        # A surface beyond a search's range is matched with something else, and seems further than it is.
        # So a smaller search with a longer range overrules this one wherever it finds such a surface.
        small = [
            cv2.resize(each, None, fx=1 / _NEAR_SHRINK, fy=1 / _NEAR_SHRINK, interpolation=cv2.INTER_AREA)
            for each in pair
        ]
        near = self._search(small, _NEAREST_SHARE)
        near = cv2.resize(near, usual.shape[::-1], interpolation=cv2.INTER_NEAREST)
        return np.where(near > _USUAL_SHARE * self._pair[0].shape[1], near, usual)

    @cached_property
    def _rows(self) -> np.ndarray:
        pixels = (_grid((_ROW_SIDE, _ROW_SIDE)) + 0.5) * self._rig.rectified.size / _ROW_SIDE
        coarse = self._coarse_at(self._rig.to_coarse(pixels)[None])[0]
        return row_surface(*self._pair, pixels[found := np.isfinite(coarse)], coarse[found])

    def _search(self, pair: list[np.ndarray], share: float) -> np.ndarray:
        """Up to a disparity of this share of the width."""
        width = pair[0].shape[1]
        sixteenths = search_disparity(pair[0], pair[1], 16 * math.ceil(share * width / 16))
        return np.where(
            sixteenths > 0, sixteenths * np.float32(self._rig.rectified.width / width / 16), np.float32("nan")
        )

    def _coarse_at(self, where: np.ndarray) -> np.ndarray:
        return cv2.remap(self._coarse, where, None, cv2.INTER_NEAREST, borderValue=np.nan)  # type: ignore[call-overload]

    def _coarse_depth(self, where: np.ndarray, left_z: np.ndarray) -> np.ndarray:
        depth, at_a_metre = np.empty_like(left_z), self._rig.rectified.fx * self._rig.baseline_m
        error, limits = self._error, self._limits
        numbers = error.offset * at_a_metre, at_a_metre / error.gain, limits.min_m, limits.max_m
        call("coarse_depth", self._coarse, where, left_z, depth, *self._coarse.shape, depth.size, *numbers)
        return depth

    def _refine(self, pixels: np.ndarray, coarse: np.ndarray) -> np.ndarray:
        fine = refine_disparity(*self._pair, pixels, coarse, self._rows)
        return np.where(
            (np.abs(fine - coarse) < 1.5 * self._rig.shrink) & (pixels[:, 0] - fine > 4), fine, np.nan
        )

    def _depth(self, disparity: np.ndarray, left_z: np.ndarray) -> np.ndarray:
        at_a_metre = float(self._rig.rectified.fx * self._rig.baseline_m)
        corrected = disparity / left_z - self._error.offset * at_a_metre
        with np.errstate(divide="ignore"):
            return within(at_a_metre / self._error.gain / corrected, self._limits)


def _grid(size: tuple[int, int]) -> np.ndarray:
    grid = np.empty((size[1], size[0], 2))
    grid[..., 0], grid[..., 1] = np.arange(size[0]), np.arange(size[1])[:, None]
    return grid.reshape(-1, 2)


def _sparse_grid(size: tuple[int, int]) -> np.ndarray:
    """The middles of square blocks of pixels, which reach one block past the image."""
    return (_grid(_blocks(size)) - 0.5) * _BLOCK_PX - 0.5


def _blocks(size: tuple[int, int]) -> tuple[int, int]:
    return -(-size[0] // _BLOCK_PX) + 2, -(-size[1] // _BLOCK_PX) + 2


def _everywhere(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Interpolates those of the sparse grid to a float32 image."""
    sparse = values.astype(np.float32).reshape(*_blocks(size)[::-1], *values.shape[1:])
    whole = cv2.resize(sparse, None, fx=_BLOCK_PX, fy=_BLOCK_PX, interpolation=cv2.INTER_LINEAR)
    return whole[_BLOCK_PX : _BLOCK_PX + size[1], _BLOCK_PX : _BLOCK_PX + size[0]].copy()


def _turned(rays: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    turned = cv2.perspectiveTransform(rays[None], rotation)[0]
    turned[np.isnan(rays[:, 0])] = np.nan
    return turned


def _lookup(
    camera: Calibration, rays: np.ndarray, grid: np.ndarray, size: tuple[int, int]
) -> np.ndarray | None:
    """Where each rectified pixel is in the camera's image; None if it is already there."""
    pixels = project(camera, rays)
    if camera.size == size and cv2.norm(pixels, grid, cv2.NORM_INF) < 1e-3:
        return None
    return _everywhere(pixels, size)
