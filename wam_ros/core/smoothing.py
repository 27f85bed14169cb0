"""The two filters that every frame's uint8 image passes through."""

import numpy as np

from wam_ros.core.native import call


def smoothed(grey: np.ndarray) -> np.ndarray:
    """Slightly, for aligning patches. Interpolating a sharp image would favour some positions."""
    result = np.empty(grey.shape, np.uint8)
    call("smooth", np.ascontiguousarray(grey), result, *grey.shape)
    return result


def halved(grey: np.ndarray) -> np.ndarray:
    result = np.empty((len(grey) // 2, grey.shape[1] // 2), np.uint8)
    call("halve", np.ascontiguousarray(grey), result, *grey.shape)
    return result
