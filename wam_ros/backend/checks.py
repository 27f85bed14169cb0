"""Refuses messages that would corrupt the graph. Any front end may be the sender."""

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.events import Correspondences, GraphEvent, Keyframe


def check(event: GraphEvent) -> None:
    if isinstance(event, Keyframe):
        if event.id <= 0 or not _is_pose(event.odom_from_camera):
            raise WamError(f"keyframe {event.id}: the id must be above 0, and the odometry a finite pose")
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
    elif not _is_pose(event.camera0_from_camera1):
        raise WamError(f"relative pose {name}: not a finite pose")
    elif not (1e-6 < event.scale_ratio < 1e6 and 0 <= event.log_scale_variance < np.inf):
        raise WamError(f"relative pose {name}: scale_ratio must be positive, and its variance finite")
    elif not np.isfinite(event.covariance).all() or np.linalg.eigvalsh(event.covariance)[0] < -1e-7:
        raise WamError(f"relative pose {name}: the covariance must be finite and not negative")


def _is_pose(pose: np.ndarray) -> bool:
    return bool(np.isfinite(pose).all()) and np.abs(pose[:3, :3] @ pose[:3, :3].T - np.eye(3)).max() < 1e-3
