"""Finds which of a bag's topics belong to one camera."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from wam_ros.core.errors import WamError
from wam_ros.io.bag import Bag
from wam_ros.io.image_messages import encoding_of, frame_name

FLAGS = {
    "image": "--image-topic",
    "camera_info": "--camera-info-topic",
    "depth": "--depth-topic",
    "depth/camera_info": "--depth-info-topic",
    "right/image": "--right-topic",
    "right/camera_info": "--right-info-topic",
}
_INFO_ROLES = {"image": "camera_info", "depth": "depth/camera_info", "right/image": "right/camera_info"}
_IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_RIGHT_OF = {
    "left": "right",
    "cam0": "cam1",
    "infra1": "infra2",
    "fisheye1": "fisheye2",
    "image_0": "image_1",
}
# image_proc's versions of one camera, the least processed first.
_VERSIONS = ("image_raw", "image", "image_color", "image_mono", "image_rect_color", "image_rect")


class CameraTopics:
    """`named` holds the user's choices by role; the rest follow from names, encodings and frames."""

    def __init__(self, bag: Bag, named: Mapping[str, str]) -> None:
        self._bag = bag
        self._images = self._firsts(*_IMAGE_TYPES)
        self._infos = self._firsts("sensor_msgs/msg/CameraInfo")
        if not self._images:
            raise WamError(f"{bag.path}: no Image or CompressedImage messages; {self._listing(bag.topics)}")
        self._named = {role: self._resolved(role, name) for role, name in named.items()}
        plain = [t for t in self._images if _base(t) == t or _base(t) not in self._images]
        self._depths = [topic for topic in plain if _is_depth(topic, self._images[topic])]
        self._cameras = [topic for topic in plain if topic not in self._depths]

    def frame(self, topic: str) -> str:
        return frame_name(self._images[topic])

    def image(self, mode: str | None) -> str:
        if "image" in self._named:
            return self._named["image"]
        taken = {*self._named.values(), *map(self._right_of, self._cameras)}
        lefts = [t for t in self._cameras if t not in taken and not self._has_better_version(t)]
        if mode == "stereo":
            lefts = [topic for topic in lefts if self._right_of(topic)] or lefts
        if len(lefts) == 1:
            return lefts[0]
        if lefts:
            raise WamError(
                f"{self._bag.path}: several cameras; pick one with --image-topic: {', '.join(self._cameras)}"
            )
        raise WamError(
            f"{self._bag.path}: only depth images ({', '.join(self._images)}); "
            "if one of them is a camera's, name it with --image-topic"
        )

    def right(self, image: str) -> str | None:
        return self._named.get("right/image") or self._right_of(image)

    def depth(self, image: str) -> str | None:
        """Depth that is aligned with the image, or else the depth whose name is nearest."""
        if "depth" in self._named:
            return self._named["depth"]

        def rank(topic: str) -> tuple[bool, int, bool]:
            shared = len(posixpath.commonpath([topic.lstrip("/"), image.lstrip("/")]))
            return (
                self.frame(topic) == self.frame(image),
                shared,
                bool(re.search("aligned|registered", topic)),
            )

        return max((topic for topic in self._depths if topic != image), key=rank, default=None)

    def with_infos(self, streams: Mapping[str, str]) -> dict[str, str]:
        """Adds the camera_info of each stream that has one."""
        topics = dict(streams)
        for stream, topic in streams.items():
            free = [name for name in self._infos if name not in topics.values()]
            beside = [name for name in free if name == _base(topic).rpartition("/")[0] + "/camera_info"]
            below = [name for name in free if name == _base(topic) + "/camera_info"]
            same_frame = [name for name in free if frame_name(self._infos[name]) == self.frame(topic)]
            alone = free if stream == "image" and len(self._cameras) == 1 and not self._depths else []
            found = next((names[0] for names in (below, beside, same_frame, alone) if len(names) == 1), None)
            if name := self._named.get(_INFO_ROLES[stream], found):
                topics[_INFO_ROLES[stream]] = name
        return topics

    def _right_of(self, topic: str) -> str | None:
        names = [topic.replace(left, right) for left, right in _RIGHT_OF.items() if left in topic]
        return next((name for name in names if name in self._images), None)

    def _has_better_version(self, topic: str) -> bool:
        namespace, _, name = _base(topic).rpartition("/")
        better = _VERSIONS[: _VERSIONS.index(name)] if name in _VERSIONS else ()
        return any(_base(other) == f"{namespace}/{version}" for version in better for other in self._cameras)

    def _resolved(self, role: str, name: str) -> str:
        known = self._infos if role.endswith("camera_info") else self._images
        for topic in sorted(known, key=len):
            if name.strip("/") in (topic.strip("/"), _base(topic).strip("/")):
                return topic
        raise WamError(f"{self._bag.path}: {FLAGS[role]} {name}: no such messages; {self._listing(known)}")

    def _firsts(self, *types: str) -> dict[str, Any]:
        topics = sorted(name for name, topic in self._bag.topics.items() if topic.type in types)
        return {name: message for name in topics if (message := self._bag.first(name)) is not None}

    @staticmethod
    def _listing(topics: Any) -> str:
        return f"the bag has {', '.join(topics) or 'none'}"


def _base(topic: str) -> str:
    """Without image_transport's suffix."""
    return re.sub(r"/(compressed|compressedDepth)$", "", topic)


def _is_depth(topic: str, message: Any) -> bool:
    names, encoding = topic.split("/"), encoding_of(message)
    if {"depth", "depth_image", "depth_registered", "compressedDepth"} & set(names):
        return True
    if encoding == "16uc1":
        return not re.search(r"infra|/ir\b|thermal|image_raw", topic) or "depth" in topic
    return encoding == "32fc1" or (encoding == "mono16" and "depth" in topic)
