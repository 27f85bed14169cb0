"""The debug image."""

import cv2
import numpy as np

from wam_ros.core.events import Status, TrackingState

_GREEN, _RED = (60, 220, 90), (255, 70, 60)


def draw_tracking(image: np.ndarray, trails: np.ndarray, status: Status) -> np.ndarray:
    """RGB, with a line from where each landmark is in its keyframe to where it is now."""
    canvas = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else image.copy()
    for before, now in np.rint(trails).astype(int).tolist():
        cv2.line(canvas, before, now, _GREEN, 1, cv2.LINE_AA)
        cv2.circle(canvas, now, 3, _GREEN, -1, cv2.LINE_AA)
    canvas[:24] //= 4
    text = (
        f"{status.state.value}  landmarks {len(trails)}  keyframes {status.keyframes}  loops {status.loops}"
    )
    colour = _GREEN if status.state == TrackingState.TRACKING else _RED
    cv2.putText(canvas, text, (6, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)
    return canvas
