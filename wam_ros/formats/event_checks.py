"""Refuses events that would corrupt the graph. They may come from any front end, or from any file."""

from collections.abc import Sequence

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.events import Alignment, Correspondences, GraphEvent, Keyframe, RelativePose
from wam_ros.core.pictures import MAX_PIXELS, pixel_count
from wam_ros.formats.map_layout import MAX_RECORD_BYTES

_MAX_PICTURE_BYTES = MAX_RECORD_BYTES - (1 << 20)  # the rest of a keyframe's record is far smaller
_MAX_MATCHES = 1_000_000


def check_event(event: GraphEvent) -> None:
    if isinstance(event, Keyframe):
        check_keyframes([event])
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
    else:
        check_relative_poses([event])


def check_relative_poses(events: Sequence[RelativePose]) -> None:
    """All at once, since a large map has tens of thousands."""
    poses = _stacked([event.camera0_from_camera1 for event in events], 4)
    covariances = _stacked([event.covariance for event in events], 6)
    finite = np.isfinite(covariances).all(axis=(1, 2))
    positive = finite & (np.linalg.eigvalsh(np.where(finite[:, None, None], covariances, 0.0))[:, 0] > -1e-7)
    for event, has_pose, has_covariance in zip(events, _are_poses(poses), positive, strict=True):
        if event.keyframe0 == event.keyframe1:
            fault = "the two keyframes must differ"
        elif not has_pose:
            fault = "not a finite pose"
        elif not (1e-6 < event.scale_ratio < 1e6 and 0 <= event.log_scale_variance < np.inf):
            fault = "scale_ratio must be positive, and its variance finite"
        elif not has_covariance:
            fault = "the covariance must be finite and not negative"
        else:
            continue
        raise WamError(f"relative pose between keyframes {event.keyframe0} and {event.keyframe1}: {fault}")


def check_alignment(event: Alignment) -> None:
    name = f"alignment of keyframe {event.keyframe}"
    if not (event.up_sigma >= 0 and event.log_scale_sigma >= 0):
        raise WamError(f"{name}: a sigma is negative or not a number")
    if event.up_sigma < np.inf and not abs(np.linalg.norm(event.up) - 1) < 0.01:
        raise WamError(f"{name}: up must be a unit vector")
    if event.log_scale_sigma < np.inf and not 1e-6 < event.metres_per_unit < 1e6:
        raise WamError(f"{name}: metres_per_unit must be positive and finite")


def check_keyframes(keyframes: Sequence[Keyframe]) -> None:
    posed = _are_poses(_stacked([keyframe.odom_from_camera for keyframe in keyframes], 4))
    for keyframe, has_pose in zip(keyframes, posed, strict=True):
        _check_keyframe(keyframe, has_pose=has_pose)


def _check_keyframe(keyframe: Keyframe, *, has_pose: bool) -> None:
    if not 0 < keyframe.id < 1 << 64 or not has_pose:
        raise WamError(f"keyframe {keyframe.id}: the id must be above 0, and the odometry a finite pose")
    if len(keyframe.image) + len(keyframe.depth) > _MAX_PICTURE_BYTES:
        raise WamError(f"keyframe {keyframe.id}: its pictures take more than {_MAX_PICTURE_BYTES >> 20} MiB")
    calibrated = keyframe.calibration.width * keyframe.calibration.height if keyframe.calibration else 0
    if max(calibrated, pixel_count(keyframe.image), pixel_count(keyframe.depth)) > MAX_PIXELS:
        raise WamError(f"keyframe {keyframe.id}: a picture has more than {MAX_PIXELS // 10**6} megapixels")


def is_pose(pose: np.ndarray) -> bool:
    return pose.shape == (4, 4) and bool(_are_poses(pose[None])[0])


def _are_poses(poses: np.ndarray) -> np.ndarray:
    # NaN fails this too. No robot is further away than the Moon, and the square of 1e200 overflows.
    finite = (np.abs(poses) < 1e9).all(axis=(1, 2))
    blocks = np.where(finite[:, None, None], poses[:, :3, :3], 0.0)
    return (np.abs(blocks @ blocks.swapaxes(1, 2) - np.eye(3)) < 1e-3).all(axis=(1, 2))


def _stacked(matrices: list[np.ndarray], side: int) -> np.ndarray:
    """With NaN in place of one of another shape."""
    wrong = np.full((side, side), np.nan)
    return np.array([own if own.shape == wrong.shape else wrong for own in matrices], float).reshape(
        -1, side, side
    )
