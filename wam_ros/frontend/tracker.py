"""The pose of every frame against the latest keyframe, from a few corners."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from scipy.spatial import cKDTree

from wam_ros.core.config import TrackerConfig
from wam_ros.core.events import Scale
from wam_ros.frontend.shot import Shot
from wam_ros.geometry import minimal
from wam_ros.geometry.camera import focal_px, homogeneous, project, unproject
from wam_ros.geometry.monocular import rotation_only
from wam_ros.geometry.refinement import Fit, Views, refine
from wam_ros.geometry.reprojection import InverseDepths, reproject_rays
from wam_ros.geometry.rigid import from_vector, invert, to_vector
from wam_ros.geometry.with_depth import MIN_DEPTHS
from wam_ros.matching.polish import align

TYPICAL_INVERSE_DEPTH = 0.5  # one camera's unit is set so that its first scene is about 2 away

_FLOW_PIXELS = 100_000  # optical flow runs on at most about this many
_FLOW_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.1)
_MIN_CORRELATION = 0.8
_MARGIN_PX = 8
_RAY_SIGMA = 0.2  # of the tolerance
_DEPTH_SIGMA = 0.01  # of the scene's typical inverse depth
_STILL_PX = 0.5
_MAX_COAST_S = 0.5  # the last velocity says nothing about a longer gap
_SMEAR_S = 0.003  # blur and a rolling shutter misplace a corner by about its travel in this time


@dataclass(frozen=True, eq=False)
class Tracked:
    keyframe_from_camera: np.ndarray
    covariance: np.ndarray
    scale: Scale
    inliers: int
    overlap: float  # the share of the keyframe's corners that still agree
    parallax_deg: float
    # (N, 2, 2): the agreeing corners, in the keyframe and now
    trails: np.ndarray = field(default_factory=lambda: np.zeros((0, 2, 2)))


class Tracker:
    """Optical flow from the last frame finds each corner roughly. Aligning it with the keyframe's own
    patch then fixes it, so that errors do not add up from frame to frame."""

    def __init__(self, config: TrackerConfig) -> None:
        self.config = config
        self.forget()

    def forget(self) -> None:
        self._keyframe: Shot | None = None
        self._typical = TYPICAL_INVERSE_DEPTH
        # The last frame's agreeing pixels, with their depths.
        self._seen: tuple[np.ndarray, InverseDepths] | None = None
        self._velocity = np.zeros(6)  # a second

    def start(self, shot: Shot, small: np.ndarray) -> None:
        """Makes `shot` the keyframe. `small` is `shrink(shot.grey)`."""
        self._keyframe, self._small = shot, small
        self._zoom = np.divide(shot.grey.shape, small.shape)[::-1]
        corners = self._detect(shot, small)
        rays = unproject(shot.calibration, corners)
        usable = np.isfinite(rays).all(axis=1)
        self._corners, self._rays = corners[usable], rays[usable]

        self._depths = InverseDepths.from_depth(shot.depth_at(self._corners), 1.0)
        self._measured = self._depths.known.sum() >= 2 * MIN_DEPTHS
        if self._measured:
            self._typical = float(np.median(self._depths.value[self._depths.known]))
            self._depths = InverseDepths(
                self._depths.value, self._depths.sigma * _DEPTH_SIGMA * self._typical
            )
        elif self._seen:
            self.borrow_depths(*self._seen)
        self._pixels, self._fitted = self._corners, self._depths.filled(self._typical).value
        self._pose, self._stamp_ns, self._seen, self._found = np.eye(4), shot.stamp_ns, None, 0
        self._keyframe_smear_px = self._smear_px(shot)

    def borrow_depths(self, pixels: np.ndarray, depths: InverseDepths) -> None:
        """Gives corners that have no measured depth that of the nearest of the keyframe's given points."""
        sharp = depths.sigma < 0.3 * depths.value
        if self._keyframe is None or self._measured or sharp.sum() < MIN_DEPTHS or not len(self._corners):
            return
        self._typical = float(np.median(depths.value[sharp]))
        distance, nearest = cKDTree(pixels[sharp]).query(self._corners, k=3)
        values = depths.value[sharp][nearest]
        value, reach = np.median(values, axis=1), distance[:, 1] / np.sqrt(self._keyframe.grey.size)
        sigma = (
            np.ptp(values, axis=1)
            + np.median(depths.sigma[sharp][nearest], axis=1)
            + value * (0.02 + 2 * reach)
        )
        self._depths, self._fitted = InverseDepths(value, sigma), value

    def track(self, shot: Shot, small: np.ndarray) -> Tracked | None:
        """None when too few corners agree on a pose."""
        self._seen = None
        if self._keyframe is None or len(self._corners) < self.config.min_inliers:
            return None
        seconds = (shot.stamp_ns - self._stamp_ns) / 1e9
        expected = self._pose @ from_vector(self._velocity * (seconds if seconds < _MAX_COAST_S else 0.0))
        limit_px = shot.max_error_px + max(self._smear_px(shot), self._keyframe_smear_px)
        self._velocity = np.zeros(6)
        pixels, found = self._follow(self._keyframe, shot, small, expected)
        rays = unproject(shot.calibration, pixels)
        index = np.flatnonzero(found & np.isfinite(rays).all(axis=1))
        needed = max(self.config.min_inliers, 0.2 * len(self._corners))
        if len(index) < needed:
            return None
        depths = self._depths.filled(self._typical)[index]
        views = Views(self._rays[index], rays[index], depths, InverseDepths.unknown(len(index)))
        fit, agree = _solve(views, expected, self._fitted[index], focal_px(shot.calibration), limit_px)
        scaled = (agree & self._depths.known[index]).sum() >= MIN_DEPTHS
        if agree.sum() < max(needed, 0.6 * len(index)) or (shot.metric and not scaled):
            return None

        pose, covariance = fit.camera0_from_camera1, fit.covariance
        scale = Scale.METRIC if shot.metric else Scale.RELATIVE
        if not scaled:
            rotation, error = minimal.rotation(views.rays0[agree], views.rays1[agree])
            focal = focal_px(shot.calibration)
            if np.quantile(error, 0.8) * focal < _STILL_PX + np.median(fit.ray_error[agree]) * focal and (
                still := rotation_only(
                    rotation, views.rays0, views.rays1, focal, shot.max_error_px / focal, 3
                )
            ):
                pose, covariance, scale = still.camera0_from_camera1, still.covariance, still.scale

        index = index[agree]
        self._velocity = to_vector(invert(self._pose) @ pose) / seconds
        self._pose, self._stamp_ns, self._small = pose, shot.stamp_ns, small
        self._fitted = self._fitted.copy()
        self._fitted[index] = fit.depths0.value[agree]
        # Corners that were missed are looked for again where they should be.
        self._pixels = self._predict(pose, shot)
        self._pixels[index] = pixels[index]
        self._seen = (pixels[index], fit.depths1[agree]) if scale != Scale.ROTATION_ONLY else None
        trails = np.stack([self._corners[index], pixels[index]], axis=1)
        self._found = self._found or max(len(index), int(0.8 * len(self._corners)))
        parallax = np.degrees(np.linalg.norm(pose[:3, 3]) * self._typical)
        overlap = len(index) / self._found
        return Tracked(pose, covariance, scale, len(index), overlap, float(parallax), trails)

    def shows_nothing_new(self, small: np.ndarray) -> bool:
        """Whether a frame that could not be tracked is the last usable one over again, but for noise."""
        if self._keyframe is None:
            return False
        before, now = (cv2.blur(image, (5, 5)) for image in (self._small, small))
        return cv2.norm(before, now, cv2.NORM_INF) < 6

    def _smear_px(self, shot: Shot) -> float:
        return min(_SMEAR_S * float(np.linalg.norm(self._velocity[:3])) * focal_px(shot.calibration), 3.0)

    def _detect(self, shot: Shot, small: np.ndarray) -> np.ndarray:
        mask = np.zeros_like(small)
        mask[6:-6, 6:-6] = 255
        if shot.mask is not None:
            mask &= cv2.resize(shot.mask, small.shape[::-1], interpolation=cv2.INTER_NEAREST)
        spacing = 0.55 * np.sqrt(small.size / self.config.points)
        corners = cv2.goodFeaturesToTrack(small, self.config.points, 0.005, spacing, mask=mask, blockSize=5)
        return np.zeros((0, 2)) if corners is None else np.rint((corners[:, 0] + 0.5) * self._zoom - 0.5)

    def _predict(self, pose: np.ndarray, shot: Shot) -> np.ndarray:
        view = reproject_rays(invert(pose), self._rays, self._fitted)
        pixels = project(shot.calibration, view.seen[:, :2].clip(-9, 9))
        return np.where(view.in_front[:, None], pixels, -1.0)

    def _follow(
        self, keyframe: Shot, shot: Shot, small: np.ndarray, expected: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        pixels, found = self._pixels.copy(), shot.sees(self._pixels, _MARGIN_PX)
        if found.sum() < 3:
            return pixels, found
        guess = pixels + self._predict(expected, shot) - self._predict(self._pose, shot)
        before, after = (((p[found] + 0.5) / self._zoom - 0.5).astype(np.float32) for p in (pixels, guess))
        after, _, _ = cv2.calcOpticalFlowPyrLK(
            self._small, small, before, after, winSize=(11, 11), maxLevel=3, criteria=_FLOW_STOP,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )  # fmt: skip
        rough = ((after + 0.5) * self._zoom - 0.5).astype(np.float32)
        # How patches have turned and grown since the keyframe, taken from the last frame, which is trusted.
        warp = np.linalg.lstsq(homogeneous(self._corners[found]), pixels[found], rcond=None)[0][:2].T
        affines = np.tile(warp.astype(np.float32), (len(rough), 1, 1))
        corners = self._corners[found].astype(np.float32)
        pixels[found], correlation = align(keyframe.grey, shot.grey, corners, rough, affines)
        found[found] = correlation > _MIN_CORRELATION
        return pixels, found & shot.sees(pixels, _MARGIN_PX)


def _solve(
    views: Views, expected: np.ndarray, start: np.ndarray, focal: float, limit_px: float
) -> tuple[Fit, np.ndarray]:
    """Refines the expected pose, or if most corners then disagree, one from RANSAC."""

    def refined(pose: np.ndarray) -> tuple[Fit, np.ndarray]:
        fit = refine(views, pose, _RAY_SIGMA * limit_px / focal, iterations=6, start=start)
        return fit, (fit.ray_error < limit_px / focal) & (fit.depth_error < 4)

    fits = [refined(expected)]
    if fits[0][1].mean() < 0.7:
        points = homogeneous(views.rays0) / np.maximum(start, 1e-6)[:, None]
        if (pose := minimal.absolute_pose(points, views.rays1, 2 * limit_px / focal)) is not None:
            fits.append(refined(pose))
    return max(fits, key=lambda entry: entry[1].sum())


def shrink(grey: np.ndarray) -> np.ndarray:
    """The image that optical flow and corner detection see."""
    while grey.size > 1.5 * _FLOW_PIXELS and min(grey.shape) >= 128:
        grey = cv2.resize(grey, (grey.shape[1] // 2, grey.shape[0] // 2), interpolation=cv2.INTER_AREA)
    return grey


def is_blank(small: np.ndarray) -> bool:
    """Black, saturated, or only sensor noise. Shrinking averages noise away, and detail survives it."""
    height, width = (side // 4 for side in small.shape)
    tiny = cv2.resize(small[: 4 * height, : 4 * width], (width, height), interpolation=cv2.INTER_AREA)
    coarse, fine = (np.abs(cv2.Laplacian(image, cv2.CV_16S)).ravel() for image in (tiny, small))
    rank = int(0.98 * len(coarse))
    return bool(np.partition(coarse, rank)[rank] < 4 + cv2.mean(fine)[0])
