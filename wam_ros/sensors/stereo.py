"""Depth from a stereo pair: coarse disparity everywhere, refined to a fraction of a pixel where asked."""

from functools import cached_property

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import DepthConfig
from wam_ros.core.errors import WamError
from wam_ros.geometry.camera import focal_px, homogeneous, project, unproject
from wam_ros.sensors.depth import within
from wam_ros.sensors.disparity import refine_disparity

_COARSE_PIXELS = 130_000  # semi-global matching runs on at most this many
_USUAL_SHARE, _NEAREST_SHARE = 0.15, 0.45  # the largest disparity of each search, as a share of the width
_NEAR_SHRINK = 3
_SPECKLE_PIXELS = 200  # a smaller island of one disparity is a chance match


class StereoRig:
    """Rectifies any pair of calibrated cameras. The rectified frame's x axis runs along the baseline."""

    def __init__(self, left: Calibration, right: Calibration, left_from_right: np.ndarray) -> None:
        self.left, self.baseline_m = left, float(np.linalg.norm(left_from_right[:3, 3]))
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
        rays = homogeneous(unproject(self.rectified, _grid(size))) @ self.rectified_from_left
        self._maps = [_lookup(left, rays, size), _lookup(right, rays @ left_from_right[:3, :3], size)]
        pixels, self.left_z = self.to_rectified(_grid(left.size))
        self.from_rectified = (
            np.nan_to_num(pixels, nan=-9).astype(np.float32).reshape(left.height, left.width, 2)
        )

    def rectify(self, left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
        return [
            image if lookup is None else cv2.remap(image, lookup, None, cv2.INTER_LINEAR)  # type: ignore[call-overload]
            for image, lookup in zip((left, right), self._maps, strict=True)
        ]

    def to_rectified(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Left pixels as rectified pixels, and the left camera's z for each unit of rectified z."""
        rays = homogeneous(unproject(self.left, pixels)) @ self.rectified_from_left.T
        return project(self.rectified, rays[:, :2] / rays[:, 2:]), 1 / rays[:, 2]


class StereoDepth:
    """Does no work until it is asked, since only keyframes need depth."""

    is_measured = False

    def __init__(self, rig: StereoRig, left: np.ndarray, right: np.ndarray, limits: DepthConfig) -> None:
        self._rig, self._raw, self._limits = rig, (left, right), limits
        self._shrink = max(1.0, float(np.sqrt(left.size / _COARSE_PIXELS)))

    @property
    def nbytes(self) -> int:
        return 15 * self._raw[0].nbytes + 4 * _COARSE_PIXELS

    def at(self, pixels: np.ndarray) -> np.ndarray:
        if not len(pixels):
            return np.zeros(0)
        rectified, left_z = self._rig.to_rectified(pixels)
        rectified = np.nan_to_num(rectified, nan=-9).astype(np.float32)
        disparity = self._coarse_at(rectified[None])[0]
        found = np.isfinite(disparity)
        if found.any():
            disparity[found] = self._refine(rectified[found], disparity[found])
        return self._depth(disparity, left_z)

    def image(self) -> np.ndarray:
        return self._image

    @cached_property
    def _image(self) -> np.ndarray:
        disparity = self._coarse_at(self._rig.from_rectified)
        return self._depth(disparity, self._rig.left_z.reshape(disparity.shape)).astype(np.float32)

    @cached_property
    def _pair(self) -> list[np.ndarray]:
        return self._rig.rectify(*self._raw)

    @cached_property
    def _smooth(self) -> tuple[np.ndarray, np.ndarray]:
        left, right = (cv2.GaussianBlur(image.astype(np.float32), (3, 3), 0.6) for image in self._pair)
        return left, right

    @cached_property
    def _coarse(self) -> np.ndarray:
        """Disparity in full-size pixels, at reduced resolution; NaN where unknown."""
        usual = self._search(self._shrink, _USUAL_SHARE)
        # A surface beyond a search's range is matched with something else, and seems further than it is.
        # So a smaller search with a longer range overrules this one wherever it finds such a surface.
        near = self._search(_NEAR_SHRINK * self._shrink, _NEAREST_SHARE)
        near = cv2.resize(near, usual.shape[::-1], interpolation=cv2.INTER_NEAREST)
        return np.where(near > _USUAL_SHARE * self._pair[0].shape[1], near, usual)

    def _search(self, shrink: float, share: float) -> np.ndarray:
        """Semi-global matching (Hirschmüller 2008), up to a disparity of this share of the width."""
        height, width = self._pair[0].shape
        size = round(width / shrink), round(height / shrink)
        count = 16 * int(np.ceil(share * size[0] / 16))
        # The matcher skips the first `count` columns, so it is given that many spare ones.
        left, right = (
            cv2.copyMakeBorder(
                cv2.resize(image, size, interpolation=cv2.INTER_AREA), 0, 0, count, 0, cv2.BORDER_CONSTANT
            )
            for image in self._pair
        )
        matcher = cv2.StereoSGBM.create(
            0, count, 5, 200, 800, 1, 31, 10, _SPECKLE_PIXELS, 2, cv2.STEREO_SGBM_MODE_SGBM_3WAY
        )
        sixteenths = matcher.compute(left, right)[:, count:]
        return np.where(sixteenths > 0, sixteenths * (width / size[0] / 16), np.nan).astype(np.float32)

    def _coarse_at(self, pixels: np.ndarray) -> np.ndarray:
        scale = np.divide(self._coarse.shape, self._pair[0].shape)[::-1].astype(np.float32)
        where = (pixels + np.float32(0.5)) * scale - np.float32(0.5)
        return cv2.remap(self._coarse, where, None, cv2.INTER_NEAREST, borderValue=np.nan)  # type: ignore[call-overload]

    def _refine(self, pixels: np.ndarray, coarse: np.ndarray) -> np.ndarray:
        fine = refine_disparity(*self._smooth, pixels, coarse)
        return np.where(
            (np.abs(fine - coarse) < 1.5 * self._shrink) & (pixels[:, 0] - fine > 4), fine, np.nan
        )

    def _depth(self, disparity: np.ndarray, left_z: np.ndarray) -> np.ndarray:
        gain = self._rig.rectified.fx * self._rig.baseline_m
        return within(gain * left_z / np.maximum(disparity, 1e-9), self._limits)


def _grid(size: tuple[int, int]) -> np.ndarray:
    return np.mgrid[: size[1], : size[0]][::-1].reshape(2, -1).T.astype(float)


def _lookup(camera: Calibration, rays: np.ndarray, size: tuple[int, int]) -> np.ndarray | None:
    """Where each rectified pixel is in the camera's image; None if it is already there."""
    pixels = project(camera, rays[:, :2] / rays[:, 2:])
    if camera.size == size and np.abs(pixels - _grid(size)).max() < 1e-3:
        return None
    return pixels.astype(np.float32).reshape(size[1], size[0], 2)
