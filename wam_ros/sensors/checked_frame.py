"""A frame that has passed the checks, in the forms that the front end works with."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import DepthConfig
from wam_ros.core.smoothing import halved
from wam_ros.sensors.depth import NO_ERROR, DepthError, DepthImage, DepthSource
from wam_ros.sensors.flow import pyramid
from wam_ros.sensors.patch_image import PatchImage

# A patch has 13×13 pixels. In a larger image it covers so little that it holds mostly noise and blur.
_MOST_PIXELS = 700_000
_SMALL_PIXELS = 150_000
_DARK = 16
# Coarse over fine detail. A scene has as much at each scale, and a blur of 1% of the width triples this.
_BLURRED = 3.0
_PATCH_REACH_PX, _SLOPE_REACH_PX = 8, 2
_MIN_DEPTH_SAMPLES = 20  # of every fourth pixel, each way


@dataclass(frozen=True, eq=False)
class CheckedFrame:
    stamp_ns: int
    frame_id: str
    image: np.ndarray  # as received: grey or RGB
    grey: np.ndarray
    calibration: Calibration  # a guess, good only for choosing keyframes, unless `calibrated`
    calibrated: bool
    depth: DepthSource | None
    mask: np.ndarray | None = None  # uint8, the image's size, 0 where pixels are ignored
    repeats: bool = False  # it is one of the camera's last images bit for bit, as from a driver that hangs
    depth_repeats: int = 0  # for how many frames its depth image has been the same
    is_frozen: bool = False  # the image is an old one: its stream hangs or lags
    halted_ns: int | None = None  # when the view stopped all at once, if it has hardly changed since

    @property
    def metric(self) -> bool:
        return self.depth is not None

    @property
    def max_error_px(self) -> float:
        """How far from its prediction a good match may lie. Large images are rarely sharp to the pixel."""
        return 1.5 * max(self.step, math.sqrt(self.grey.size) / 700)

    @cached_property
    def small(self) -> np.ndarray:
        """The grey image, halved until it suits optical flow and corner detection."""
        grey = self.grey
        while grey.size > _SMALL_PIXELS and min(grey.shape) >= 128:
            grey = halved(grey)
        return grey

    @cached_property
    def step(self) -> int:
        """Its pixels between two of `reduced`."""
        return 1 << max(math.ceil(math.log(self.grey.size / _MOST_PIXELS, 4)), 0)

    @cached_property
    def reduced(self) -> np.ndarray:
        """The image, or a large one in grey and halved until it suits patches."""
        grey = self.grey
        for _ in range(self.step.bit_length() - 1):
            grey = cv2.pyrDown(grey)
        return self.image if self.step == 1 else grey

    @cached_property
    def smooth(self) -> PatchImage:
        return PatchImage.of(self.grey if self.step == 1 else self.reduced, self.step)

    @cached_property
    def pyramid(self) -> list[np.ndarray]:
        """Of the small image, for optical flow."""
        return pyramid(self.small)

    @cached_property
    def is_blank(self) -> bool:
        """Black, saturated, or only sensor noise."""
        return self._lacks_detail(0.98)

    @cached_property
    def is_blurred(self) -> bool:
        """So much that each patch mixes several depths, and errs with its neighbours."""
        half = self.pyramid[:2][-1]
        coarse, fine = (
            cv2.meanStdDev(cv2.Laplacian(own, cv2.CV_16S))[1].item()
            for own in (cv2.pyrDown(cv2.pyrDown(half)), half)
        )
        return bool(coarse > _BLURRED * fine)

    @cached_property
    def lacks_depth(self) -> bool:
        """Whether a camera that should give depth gives next to none."""
        return bool(self.depth and np.count_nonzero(self.depth.samples() > 0) < _MIN_DEPTH_SAMPLES)

    @property
    def is_bare(self) -> bool:
        """Whether a depth camera sees lit surfaces with next to no texture."""
        lit = _DARK < cv2.mean(self.small)[0] < 255 - _DARK
        return self.depth is not None and self.depth.is_measured and lit and self._lacks_detail(0.9)

    def _lacks_detail(self, share: float) -> bool:
        """In this share of the image. Shrinking averages noise away, and detail survives it."""
        height, width = (side // 4 for side in self.small.shape)
        tiny = cv2.resize(
            self.small[: 4 * height, : 4 * width], (width, height), interpolation=cv2.INTER_AREA
        )
        coarse, fine = (np.abs(cv2.Laplacian(image, cv2.CV_16S)).ravel() for image in (tiny, self.small))
        rank = int(share * len(coarse))
        return bool(np.partition(coarse, rank)[rank] < 4 + cv2.mean(fine)[0])

    @cached_property
    def shrinking(self) -> float:
        """How large a pixel of the whole image is in the small one."""
        return 0.5 ** round(math.log2(len(self.grey) / len(self.small)))

    def to_small(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels + 0.5) * self.shrinking - 0.5

    def from_small(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels + 0.5) / self.shrinking - 0.5

    def cells(self, pixels: np.ndarray, count: float) -> np.ndarray:
        """Which cell each pixel lies in, of a grid that divides the image into about `count` squares."""
        cell = (pixels * math.sqrt(count / self.grey.size)).astype(np.int64)
        return cell[:, 0] + (cell[:, 1] << 20)

    def sees(self, pixels: np.ndarray, margin: float = 0.0) -> np.ndarray:
        """Which pixels are in the image and not masked."""
        (x, y), (width, height) = pixels.T, self.calibration.size
        inside = (x >= margin) & (y >= margin) & (x <= width - 1 - margin) & (y <= height - 1 - margin)
        if self.mask is not None:
            x, y = np.rint(pixels[inside]).astype(int).clip(0, np.subtract(self.calibration.size, 1)).T
            inside[inside] = self.mask[y, x] > 0
        return inside

    def masked(self, mask: np.ndarray) -> "CheckedFrame":
        """By that mask too. The images that have been made of it are kept."""
        frame = replace(self, mask=mask if self.mask is None else cv2.min(mask, self.mask))
        vars(frame).update(vars(self) | {"mask": frame.mask})
        return frame

    def without_depth(self) -> "CheckedFrame":
        """Still of a camera that measures in metres."""
        return replace(self, depth=DepthImage(np.zeros((2, 2)), self.calibration.size, DepthConfig()))

    def corrected(self, error: DepthError) -> "CheckedFrame":
        if self.depth is None or error == NO_ERROR:
            return self
        return replace(self, depth=self.depth.corrected(error))

    def depth_at(self, pixels: np.ndarray) -> np.ndarray:
        return self.depth.at(pixels) if self.depth else np.full(len(pixels), np.nan)

    def depth_slopes(self, pixels: np.ndarray) -> np.ndarray:
        """How steeply a depth image's inverse depth changes with the ray, per metre. Zero where unknown."""
        if self.depth is None or not self.depth.is_measured:
            return np.zeros(len(pixels))
        reach = _SLOPE_REACH_PX * self.step
        around = pixels + reach * np.array([[[1, 0]], [[0, 1]], [[-1, 0]], [[0, -1]]])
        after, before = (1 / self.depth.at(around.reshape(-1, 2))).reshape(2, 2, -1)
        return np.nan_to_num(np.hypot(*after - before)) * self.calibration.fx / (2 * reach)


def eroded(mask: np.ndarray) -> np.ndarray:
    """So that no patch reaches into what is masked."""
    return cv2.erode(mask, np.ones((2 * _PATCH_REACH_PX + 1,) * 2, np.uint8))


def guessed_calibration(width: int, height: int) -> Calibration:
    focal = 0.8 * max(width, height)
    return Calibration(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)
