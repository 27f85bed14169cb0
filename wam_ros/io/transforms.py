"""Fixed transforms between named frames, and the two conventions for a camera's axes."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from wam_ros.core.config import Config
from wam_ros.core.events import Notice
from wam_ros.geometry import rigid

# (target, source) -> target_from_source, or None where nothing links them.
Lookup = Callable[[str, str], np.ndarray | None]

BODY_FROM_OPTICAL = rigid.make_pose(np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]), (0, 0, 0))


class TransformTree:
    """The latest parent of each frame, from TFMessages.

    Links from /tf count only on the way from a frame down to one that is mounted on it. Through a frame above
    both, such as odom, they would make a mount of two estimates of the robot's pose.
    """

    def __init__(self, links: Mapping[tuple[str, str], np.ndarray] | None = None) -> None:
        self._parents = {child: (parent, pose) for (parent, child), pose in (links or {}).items()}
        self._repeated: dict[str, tuple[str, np.ndarray]] = {}
        self._fixed: dict[tuple[str, str], np.ndarray] = {}  # a node asks for the same mounts at every frame

    @property
    def links(self) -> dict[tuple[str, str], np.ndarray]:
        """parent_from_child, by (parent, child)."""
        return {(parent, child): pose for child, (parent, pose) in self._parents.items()}

    def add(self, message: Any) -> None:
        self._parents.update(_links(message))
        self._fixed.clear()

    def add_repeated(self, message: Any) -> None:
        """Takes a message from /tf, where ROS 1's static_transform_publisher and some drivers put a mount."""
        self._repeated.update(_links(message))

    def lookup(self, target: str, source: str) -> np.ndarray | None:
        if (target, source) in self._fixed:
            return self._fixed[target, source].copy()
        if (fixed := _through_ancestor(self._parents, target, source)) is not None:
            self._fixed[target, source] = fixed.copy()
            return fixed
        return _ancestors(self._repeated | self._parents, source).get(target.lstrip("/"))

    def lookup_cameras(self, target: str, source: str) -> np.ndarray | None:
        """For two cameras' frames, which a driver may hang side by side on /tf."""
        pose = self.lookup(target, source)
        return _through_ancestor(self._repeated | self._parents, target, source) if pose is None else pose


def _through_ancestor(
    parents: Mapping[str, tuple[str, np.ndarray]], target: str, source: str
) -> np.ndarray | None:
    above_target = _ancestors(parents, target)
    for name, ancestor_from_source in _ancestors(parents, source).items():
        if name in above_target:
            return rigid.invert(above_target[name]) @ ancestor_from_source
    return None


def _links(message: Any) -> Iterator[tuple[str, tuple[str, np.ndarray]]]:
    for link in message.transforms:
        pose = pose_from_message(link.transform.translation, link.transform.rotation)
        if pose is not None:
            yield link.child_frame_id.lstrip("/"), (link.header.frame_id.lstrip("/"), pose)


def _ancestors(parents: Mapping[str, tuple[str, np.ndarray]], frame: str) -> dict[str, np.ndarray]:
    """ancestor_from_frame, nearest first. Stops at a cycle."""
    found, name, pose = {}, frame.lstrip("/"), np.eye(4)
    while name not in found:
        found[name] = pose
        name, step = parents.get(name, (name, np.eye(4)))
        pose = step @ pose
    return found


def pose_from_message(position: Any, orientation: Any) -> np.ndarray | None:
    """None for a zero quaternion or values that are not finite, which publishers use for "unknown"."""
    xyz = np.array([position.x, position.y, position.z])
    xyzw = np.array([orientation.x, orientation.y, orientation.z, orientation.w])
    return rigid.from_quaternion(xyz, xyzw) if np.isfinite([*xyz, *xyzw]).all() and xyzw.any() else None


def named_from_optical(frame_axes: str) -> np.ndarray:
    """From the optical frame to the frame that the images name."""
    return BODY_FROM_OPTICAL if frame_axes == "body" else np.eye(4)


def optical_between(lookup: Lookup, target: str, source: str, frame_axes: str) -> np.ndarray | None:
    """target_from_source in optical axes, for two frames that images name."""
    pose, axes = lookup(target, source), named_from_optical(frame_axes)
    return None if pose is None else rigid.invert(axes) @ pose @ axes


def check_mounting(base_from_optical: np.ndarray, frame_id: str, frame_axes: str) -> Notice | None:
    """Says so when the camera's mounting is what the wrong `input.frame_axes` would produce."""
    up = base_from_optical[2, :3]  # the base's z, in optical axes
    if frame_axes == "optical" and up[2] > 0.8 and "optical" not in frame_id:
        remedy = "looks straight up; if its x axis points forward, set input.frame_axes to body"
    elif frame_axes == "body" and "optical" in frame_id:
        remedy = "is taken as a body frame; if its z axis points forward, set input.frame_axes to optical"
    else:
        return None
    return Notice("frame_axes", f"the camera's frame {frame_id!r} {remedy}")


def mount_refusal(lookup: Lookup, frame_id: str, config: Config) -> Notice | None:
    """As `check_mounting`, for the mount on tf: with such a one, the whole path would be turned by 90°."""
    base, axes = config.ros.base_frame, config.input.frame_axes
    if config.input.trust_calibration or base == frame_id or (mount := lookup(base, frame_id)) is None:
        return None
    if not (notice := check_mounting(mount @ named_from_optical(axes), frame_id, axes)):
        return None
    return Notice(
        notice.key, f"{notice.message}, and otherwise input.trust_calibration: until then there are no poses"
    )
