"""Checks a caller's image and brings it to the size and channels that the network takes."""

import cv2
import numpy as np
from PIL import Image

from wam_ros.core.errors import WamError
from wam_ros.core.native import call
from wam_ros.model.presets import CELL_PX

MIN_SIDE, MAX_SIDE = 5 * CELL_PX, 4096  # of what the network sees
_MAX_IMAGE_SIDE = 32_000


def checked(image: np.ndarray) -> np.ndarray:
    """H×W or H×W×3, contiguous."""
    if not isinstance(image, np.ndarray):
        raise WamError(f"an image must be a NumPy array, not {type(image).__name__}")
    if image.dtype != np.uint8:
        raise WamError(f"an image must be uint8 (0 to 255), not {image.dtype}")
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,)) or not image.size:
        raise WamError(f"an image must be H×W or H×W×3 RGB, not of shape {image.shape}")
    if max(image.shape) > _MAX_IMAGE_SIDE:
        raise WamError(
            f"an image of shape {image.shape} is too large: the limit is {_MAX_IMAGE_SIDE} pixels a side"
        )
    return np.ascontiguousarray(image[..., 0] if image.shape[2:] == (1,) else image)


def to_grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image


def network_size(shape: tuple[int, ...], size: int | None) -> tuple[int, int]:
    """(width, height): the longer side brought to `size`, and both floored to whole cells."""
    factor = size / max(shape[:2]) if size else 1
    width, height = (
        max(MIN_SIDE, round(side * factor) // CELL_PX * CELL_PX) for side in (shape[1], shape[0])
    )
    if max(width, height) > MAX_SIDE:
        raise WamError(
            f"a {shape[1]}×{shape[0]} image is past the network's limit of {MAX_SIDE} pixels: set a size"
        )
    return width, height


def resized(image: np.ndarray, size: tuple[int, int], as_released: bool) -> np.ndarray:
    """(height, width, 1 or 3). The authors' weights expect Pillow's filter; ours, OpenCV's faster ones."""
    if image.shape[1::-1] != size and as_released:
        image = np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))
    elif image.shape[1] > 1.3 * size[0]:
        image = shrunk(image, size)
    elif image.shape[1::-1] != size:
        image = cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)
    return np.atleast_3d(image)


def shrunk(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """By area. For a grey image, the kernel takes a fifth of OpenCV's time, unless that only halves it."""
    is_simple = image.shape[::-1] in (size, (2 * size[0], 2 * size[1]))
    if image.ndim == 3 or len(image) < size[1] or is_simple:
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    result = np.empty(size[::-1], np.uint8)
    call("shrink", np.ascontiguousarray(image), result, *image.shape, *result.shape)
    return result
