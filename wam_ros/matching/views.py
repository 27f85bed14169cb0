"""Other ways to show the network an image: resized, turned, mirrored, in negative, or cut to the overlap."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from wam_ros.matching import preparation
from wam_ros.model.presets import CELL_PX

_MARGIN = 0.1  # of the overlap's size, since a warp that few matches gave is only roughly right
_MIN_OVERLAP_PX2 = 400.0
_MAX_MAGNIFICATION = 5.0  # of the first look's pixels, in the image that has fewer of them there


@dataclass(frozen=True)
class View:
    """Positions are in the pixels of the first look, whose (width, height) is `frame`."""

    source: np.ndarray  # the image at its own resolution, with the network's channels
    frame: tuple[int, ...]
    frame_from_view: np.ndarray  # (3, 3), affine
    size: tuple[int, ...]  # (width, height)
    negative: bool = False

    @classmethod
    def whole(cls, source: np.ndarray, frame: tuple[int, ...]) -> "View":
        return cls(source, frame, np.eye(3), frame)

    def scaled(self, factor: float) -> "View":
        size = _whole_cells(factor * np.array(self.size))
        return self._through(_resizing(np.divide(self.size, size)), size)

    def turned(self, quarters: int) -> "View":
        """Anticlockwise."""
        if not quarters:
            return self
        turn = np.array([[0, -1, self.size[0] - 1], [1, 0, 0], [0, 0, 1]])
        return self._through(turn, self.size[::-1]).turned(quarters - 1)

    def mirrored(self) -> "View":
        return self._through(np.array([[-1, 0, self.size[0] - 1], [0, 1, 0], [0, 0, 1]]), self.size)

    def inverted(self) -> "View":
        return replace(self, negative=not self.negative)

    def pixels(self) -> np.ndarray:
        """(height, width, channels). The source is shrunk first, because a warp alone would alias."""
        step = np.sqrt(abs(np.linalg.det(self.frame_from_view)))
        size = np.clip(np.rint(np.divide(self.frame, step)), 1, self.source.shape[1::-1]).astype(int)
        shrunk = preparation.resized(self.source, tuple(size.tolist()), as_released=False)
        warp = (_resizing(size / self.frame) @ self.frame_from_view)[:2]
        flags, fill = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.mean(shrunk)
        warped = np.atleast_3d(cv2.warpAffine(shrunk, warp, self.size, flags=flags, borderValue=fill))
        return 255 - warped if self.negative else warped

    def _through(self, old_from_new: np.ndarray, size: tuple[int, ...]) -> "View":
        return replace(self, frame_from_view=self.frame_from_view @ old_from_new, size=size)


def overlap(first: View, second: View, affine: np.ndarray, area_px2: float) -> tuple[View, View] | None:
    """What both images show if `affine`, (2, 3), takes the first to the second, at about that area."""
    forth = np.vstack([affine, (0, 0, 1)])
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    outlines = (
        corners * first.frame,
        cv2.transform((1.0 * corners * second.frame)[None], np.linalg.inv(forth)[:2])[0],
    )
    area, shared = cv2.intersectConvexConvex(*(outline.astype(np.float32) for outline in outlines))
    if area < _MIN_OVERLAP_PX2:
        return None
    low, high = shared[:, 0].min(0), shared[:, 0].max(0)
    low, high = np.clip([low - _MARGIN * (high - low), high + _MARGIN * (high - low)], 0, first.frame)
    coarser = min(1, np.sqrt(np.linalg.det(forth)))
    factor = min(np.sqrt(area_px2 / np.prod(high - low)), _MAX_MAGNIFICATION * coarser)
    size = _whole_cells(factor * (high - low))
    crop = np.array([[1 / factor, 0, low[0]], [0, 1 / factor, low[1]], [0, 0, 1]])
    return replace(first, frame_from_view=crop, size=size), replace(
        second, frame_from_view=forth @ crop, size=size
    )


def _resizing(factors: np.ndarray) -> np.ndarray:
    """(3, 3), from an image's pixels to those of one that is so many times as wide and as high."""
    x, y = factors
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def _whole_cells(size: np.ndarray) -> tuple[int, int]:
    width, height = np.clip(CELL_PX * np.rint(size / CELL_PX), preparation.MIN_SIDE, preparation.MAX_SIDE)
    return int(width), int(height)
