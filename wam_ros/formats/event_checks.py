"""Refuses events that would corrupt the graph. They may come from any front end, or from any file."""

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.events import Alignment, Correspondences, GraphEvent, Keyframe
from wam_ros.core.pictures import MAX_PIXELS, pixel_count
from wam_ros.formats.map_layout import MAX_RECORD_BYTES

_MAX_PICTURE_BYTES = MAX_RECORD_BYTES - (1 << 20)  # the rest of a keyframe's record is far smaller
_MAX_MATCHES = 1_000_000


def check_event(event: GraphEvent) -> None:
    if isinstance(event, Keyframe):
        _check_keyframe(event)
        return
    name = f"between keyframes {event.keyframe0} and {event.keyframe1}"
    if event.keyframe0 == event.keyframe1:
        raise WamError(f"message {name}: the two keyframes must differ")
    if isinstance(event, Correspondences):
        count = len(event.confidence)
        columns = (event.inlier, event.depth0, event.depth1, event.track_id)
        if any(c.shape != (count,) for c in columns) or any(
            p.shape != (count, 2) for p in (event.points0, event.points1)
        ):
            raise WamError(f"correspondences {name}: the arrays differ in length")
        if count > _MAX_MATCHES:
            raise WamError(f"correspondences {name}: more than {_MAX_MATCHES:,} matches")
    elif not is_pose(event.camera0_from_camera1):
        raise WamError(f"relative pose {name}: not a finite pose")
    elif not (1e-6 < event.scale_ratio < 1e6 and 0 <= event.log_scale_variance < np.inf):
        raise WamError(f"relative pose {name}: scale_ratio must be positive, and its variance finite")
    elif not _is_covariance(event.covariance):
        raise WamError(f"relative pose {name}: the covariance must be finite and not negative")


def check_alignment(event: Alignment) -> None:
    name = f"alignment of keyframe {event.keyframe}"
    if not (event.up_sigma >= 0 and event.log_scale_sigma >= 0):
        raise WamError(f"{name}: a sigma is negative or not a number")
    if event.up_sigma < np.inf and not abs(np.linalg.norm(event.up) - 1) < 0.01:
        raise WamError(f"{name}: up must be a unit vector")
    if event.log_scale_sigma < np.inf and not 1e-6 < event.metres_per_unit < 1e6:
        raise WamError(f"{name}: metres_per_unit must be positive and finite")


def _check_keyframe(keyframe: Keyframe) -> None:
    if not 0 < keyframe.id < 1 << 64 or not is_pose(keyframe.odom_from_camera):
        raise WamError(f"keyframe {keyframe.id}: the id must be above 0, and the odometry a finite pose")
    if len(keyframe.image) + len(keyframe.depth) > _MAX_PICTURE_BYTES:
        raise WamError(f"keyframe {keyframe.id}: its pictures take more than {_MAX_PICTURE_BYTES >> 20} MiB")
    calibrated = keyframe.calibration.width * keyframe.calibration.height if keyframe.calibration else 0
    if max(calibrated, pixel_count(keyframe.image), pixel_count(keyframe.depth)) > MAX_PIXELS:
        raise WamError(f"keyframe {keyframe.id}: a picture has more than {MAX_PIXELS // 10**6} megapixels")


def is_pose(pose: np.ndarray) -> bool:
    # NaN fails this too. No robot is further away than the Moon, and the square of 1e200 overflows.
    if pose.shape != (4, 4) or not (np.abs(pose) < 1e9).all():
        return False
    return bool(np.abs(pose[:3, :3] @ pose[:3, :3].T - np.eye(3)).max() < 1e-3)


def _is_covariance(matrix: np.ndarray) -> bool:
    return bool(
        matrix.shape == (6, 6) and np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix)[0] > -1e-7
    )
