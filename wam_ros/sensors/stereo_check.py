"""Checks a stereo calibration against the first pairs, and corrects it where they leave no doubt."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.events import Notice
from wam_ros.geometry import rigid
from wam_ros.geometry.camera import focal_px, homogeneous, unproject

_WORKING_PIXELS = 400_000
_TOLERANCE_PX = 2.5  # at the working size; ORB's coarser levels are no more precise
_MIN_MATCHES = 30
_VOTES = 2  # pairs that settle a correction. One may be torn, as when a driver starts.
_RETRY_EVERY = 10  # frames, while the images have not settled the question
_BASELINES_M = (0.005, 5.0)  # from endoscopes to the width of a lorry


@dataclass(frozen=True)
class StereoGeometry:
    left: Calibration
    right: Calibration
    pose: tuple[float, ...]  # left_from_right, row by row, so that geometries compare and hash

    @property
    def left_from_right(self) -> np.ndarray:
        return np.reshape(self.pose, (4, 4))

    def with_pose(self, left_from_right: np.ndarray) -> "StereoGeometry":
        return replace(self, pose=tuple(left_from_right.ravel()))


class StereoCheck:
    """`geometry` is the one to use, and `notices` say what is wrong with the stated one.

    While `misfit` says that no geometry is known to be right, the pair gives no depth that could be believed.
    """

    def __init__(self, stated: StereoGeometry) -> None:
        self.stated = self.geometry = stated
        self._correction = self._problem = ""
        self._settled = False
        self._frames = self._strangers = self._votes = 0

    @property
    def notices(self) -> list[Notice]:
        return [Notice("stereo_geometry", self._correction, "right")] if self._correction else []

    @property
    def misfit(self) -> str:
        return self._problem or _baseline_doubt(self.stated)

    def look(self, left: np.ndarray, right: Callable[[], np.ndarray]) -> None:
        """Takes each pair of grey images, and does no work once they have been conclusive."""
        self._frames += 1
        if self._settled or (self._frames > 3 and self._frames % _RETRY_EVERY and not self._problem):
            return
        shrink = max(1.0, float(np.sqrt(left.size / _WORKING_PIXELS)))
        pixels, corners = _matches(left, right(), shrink)
        if len(pixels) >= _MIN_MATCHES:
            self._strangers = 0
            self._judge(pixels, _TOLERANCE_PX * shrink)
        elif corners > 20 * _MIN_MATCHES:
            self._strangers += 1
            if self._strangers >= 3:
                self._problem = (
                    f"only {len(pixels)} of {corners} corners match between the left and right images "
                    "(check that the two topics belong to one stereo camera)"
                )

    def _judge(self, pixels: np.ndarray, tolerance_px: float) -> None:
        def support(geometry: StereoGeometry) -> float:
            off_line, disparity = residuals_px(geometry, pixels)
            return float(np.mean((np.abs(off_line) < tolerance_px) & (disparity > -tolerance_px)))

        stated = support(self.stated)
        rival, cause = max(_alternatives(self.stated), key=lambda entry: support(entry[0]))
        off_line, disparity = residuals_px(self.stated, pixels)
        if support(rival) > max(0.7, stated + 0.25):
            self._votes = self._votes * (rival == self.geometry) + 1
            self.geometry, self._settled = rival, self._votes >= _VOTES
            x, y, _ = rival.left_from_right[:3, 3].round(3) + 0.0
            self._problem = ""
            self._correction = (
                f"the images contradict the stereo calibration, so the right camera is taken to be at "
                f"x={x:g} m, y={y:g} m, as they show: {cause}"
            )
        elif stated < 0.5:
            self._problem = (
                "the stereo calibration does not fit the images: matches lie "
                f"{np.median(np.abs(off_line)):.1f} px off their epipolar lines, with a disparity of "
                f"{np.median(disparity):.1f} px (check input.rectified, and that the pair is synchronised)"
            )
        else:  # A distant scene fits every baseline, and so settles nothing.
            self._problem, self._settled = "", bool(np.mean(disparity > tolerance_px) > 0.25)
            if self._settled:
                self.geometry, self._correction = self.stated, ""


def _alternatives(stated: StereoGeometry) -> list[tuple[StereoGeometry, str]]:
    """What the usual mistakes would have made of the true geometry. Among equals, the first is taken."""
    pose = stated.left_from_right
    rotation, (x, y, z) = pose[:3, :3], pose[:3, 3]
    sign = "the baseline has the wrong sign (P[3] must be -fx × baseline), or left and right are swapped"
    axis = "the baseline is on the wrong axis; P and tf must give it in optical axes"
    steps = [((-x, -y, -z), sign), ((-y, x, z), axis), ((y, -x, z), axis)]
    found = [(stated.with_pose(rigid.make_pose(rotation, step)), cause) for step, cause in steps]
    inverse = stated.with_pose(rigid.invert(pose))
    found.append((inverse, "the transform between the cameras is inverted, or left and right are swapped"))
    if stated.left.size == stated.right.size:
        found.append((replace(inverse, left=stated.right, right=stated.left), "left and right are swapped"))
    return found


def residuals_px(geometry: StereoGeometry, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each match's signed distance from its epipolar line, and its disparity, negative behind the cameras."""
    pose = geometry.left_from_right
    baseline = pose[:3, 3] / np.linalg.norm(pose[:3, 3])
    left = homogeneous(unproject(geometry.left, pixels[:, 0]))
    right = homogeneous(unproject(geometry.right, pixels[:, 1])) @ pose[:3, :3].T
    left, right = (rays / np.linalg.norm(rays, axis=1, keepdims=True) for rays in (left, right))
    normal = np.cross(left, baseline)
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    angles = np.stack([(right * normal).sum(axis=1), (np.cross(right, left) * normal).sum(axis=1)])
    off_line, disparity = np.nan_to_num(angles, nan=1.0) * focal_px(geometry.left)
    return off_line, disparity


def _matches(left: np.ndarray, right: np.ndarray, shrink: float) -> tuple[np.ndarray, int]:
    """(N, 2, 2) pixels that agree with some epipolar geometry, and the corners in the poorer image."""
    orb = cv2.ORB.create(1000, nlevels=3)
    (corners0, words0), (corners1, words1) = (
        orb.detectAndCompute(
            cv2.resize(i, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA), None
        )
        for i in (left, right)
    )
    corners = min(len(corners0), len(corners1))
    nearest = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(words0, words1, 2) if corners >= _MIN_MATCHES else []
    distinct = [best for best, second in nearest if best.distance < 0.7 * second.distance]
    pixels = np.array([(corners0[m.queryIdx].pt, corners1[m.trainIdx].pt) for m in distinct]).reshape(
        -1, 2, 2
    )
    if len(pixels) >= _MIN_MATCHES:
        matrix, agree = cv2.findFundamentalMat(pixels[:, 0], pixels[:, 1], cv2.FM_RANSAC, _TOLERANCE_PX)
        pixels = pixels if matrix is None else pixels[agree.ravel() > 0]
    return (pixels + 0.5) * shrink - 0.5, corners


def _baseline_doubt(geometry: StereoGeometry) -> str:
    baseline_m = float(np.linalg.norm(geometry.left_from_right[:3, 3]))
    if _BASELINES_M[0] <= baseline_m <= _BASELINES_M[1]:
        return ""
    return (
        f"a stereo baseline of {baseline_m:.3g} m is implausible, and it scales the whole path "
        "(give lengths in metres, and P[3] as -fx × baseline)"
    )
