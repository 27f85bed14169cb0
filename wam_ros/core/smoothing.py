"""The slight blur that images get before their patches are aligned."""

import numpy as np

from wam_ros.core.native import call


def smoothed(grey: np.ndarray) -> np.ndarray:
    """Of a uint8 image. Interpolating a sharp one would favour some positions."""
    result = np.empty(grey.shape, np.uint8)
    call("smooth", np.ascontiguousarray(grey), result, *grey.shape)
    return result
