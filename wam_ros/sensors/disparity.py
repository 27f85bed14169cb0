"""Disparity to a fraction of a pixel, by Lucas-Kanade on slanted patches whose gain and offset may differ.

Real rigs' rows are out of line by up to a pixel, which would shift the disparity of every sloping edge. So
the patches first move up and down too, and a smooth surface through those shifts then sets each one's row.
"""

import cv2
import numpy as np

from wam_ros.geometry.reprojection import robust_sigma

_PATCH = np.mgrid[-4:5, -4:5][::-1].reshape(2, -1).astype(np.float32)  # x and y offsets
_SLANT = np.vstack([np.ones(_PATCH.shape[1], np.float32), _PATCH])  # disparity is a plane over the patch
_PRIOR = np.diag([1e-2, 2e3, 5e2, 1e1]).astype(np.float32)  # on disparity, its two slopes, and the row
_MIN_CORRELATION = 0.85
_MAX_SIGMA_PX = 0.25
_MIN_ROW_SAMPLES = 30


def refine_disparity(
    left: np.ndarray, right: np.ndarray, pixels: np.ndarray, coarse: np.ndarray
) -> np.ndarray:
    """For smoothed float32 images and (N, 2) float32 pixels of the left one. NaN where no patch fits."""
    x, y = pixels[:, :1] + _PATCH[0], pixels[:, 1:] + _PATCH[1]
    template = _patches(left, x, y)
    contrast = np.linalg.norm(template, axis=1, keepdims=True) + 1e-3
    across = _patches(left, x + 0.5, y) - _patches(left, x - 0.5, y)
    down = _patches(left, x, y + 0.5) - _patches(left, x, y - 0.5)
    jacobian = np.concatenate([across[:, None] * _SLANT, down[:, None]], axis=1)  # (N, 4, pixels)
    information = jacobian @ jacobian.transpose(0, 2, 1) + _PRIOR
    shift = np.zeros((len(pixels), 4), np.float32)
    shift[:, 0] = coarse

    def settle(free: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Moves the first `free` columns of `shift`. Returns which patches fit, and those columns' sigmas."""
        covariance = np.linalg.inv(information[:, :free, :free])
        for _ in range(steps):
            seen = _patches(right, x - shift[:, :3] @ _SLANT, y - shift[:, 3:])
            error = seen * (contrast / (np.linalg.norm(seen, axis=1, keepdims=True) + 1e-3)) - template
            shift[:, :free] += (covariance @ (jacobian[:, :free] @ error[:, :, None]))[:, :, 0]
        squared = np.einsum("ni,ni->n", error, error)
        sigma = np.sqrt(covariance.diagonal(axis1=1, axis2=2) * squared[:, None] / _PATCH.shape[1])
        return 1 - squared / (2 * contrast[:, 0] ** 2) > _MIN_CORRELATION, sigma

    fits, sigma = settle(4, 3)
    shift[:, 3] = _smooth_rows(pixels / max(left.shape), shift[:, 3], fits & (sigma[:, 3] < _MAX_SIGMA_PX))
    fits, sigma = settle(3, 3)
    return np.where(fits & (sigma[:, 0] < _MAX_SIGMA_PX), shift[:, 0], np.nan)


def _smooth_rows(places: np.ndarray, rows: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """A quadratic surface through the measured shifts, at every place."""
    if measured.sum() < _MIN_ROW_SAMPLES:
        return np.zeros(len(rows))
    x, y = (places - places[measured].mean(axis=0)).T
    terms = np.column_stack([np.ones(len(x)), x, y, x * y, x * x, y * y])
    weight = measured.astype(float)
    for _ in range(4):
        smooth = terms @ np.linalg.solve(terms.T * weight @ terms + 1e-4 * np.eye(6), terms.T * weight @ rows)
        weight = measured / (1 + ((rows - smooth) / (robust_sigma((rows - smooth)[measured]) + 1e-3)) ** 2)
    return smooth


def _patches(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    values = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return values - values.mean(axis=1, keepdims=True)
