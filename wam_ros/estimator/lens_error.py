"""What a calibration leaves of a lens's focal length and radial distortion, as two numbers (a, b).

A ray r is seen at r · (1 + a + b · sin²θ), where θ is its angle from the axis. `kernels/bundle.c` has the
same model. Without depth, 1% of either makes the scale drift by a tenth in a walk round a room.
"""

import numpy as np

from wam_ros.core.native import call

SIGMAS = np.array([0.005, 0.005])  # of a calibration with a chessboard
# For each keyframe, as warmth and focus change a lens. A wrong estimate thus fades within about a hundred.
WALK = SIGMAS / 100
# A depth camera's errors are smooth across its image, and so pass for a lens's. A bundle then overrates what
# it knows of the lens by about this factor in sigmas, and the prior must be overrated alike.
OVERRATED_WITH_DEPTH = 6.0


def as_seen(rays: np.ndarray, error: np.ndarray) -> np.ndarray:
    """(N, 2) true rays, as the stated lens gives them."""
    squares = rays[:, :1] ** 2 + rays[:, 1:] ** 2
    return rays * (1 + error[..., :1] + error[..., 1:] * (squares / (1 + squares)))


def corrected(rays: np.ndarray, error: np.ndarray) -> np.ndarray:
    """The inverse of `as_seen`, for one error or for (N, 2) of them."""
    seen, errors, true = (
        np.ascontiguousarray(rays, float),
        np.ascontiguousarray(error, float),
        np.empty(rays.shape),
    )
    call("correct_rays", seen, errors, true, len(rays), error.ndim - 1)
    return true


def is_estimated(mode: str) -> bool:
    """A stereo pair's depths come through both of its lenses, which this does not model."""
    return mode != "stereo"
