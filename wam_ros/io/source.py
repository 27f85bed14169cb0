"""What every kind of recording looks like to its users."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.events import Notice
from wam_ros.core.frame import Frame
from wam_ros.io.trajectories import Trajectory
from wam_ros.io.transforms import TransformTree


@dataclass(frozen=True, eq=False)
class Truth:
    stamp_ns: int
    world_from_camera: np.ndarray


@dataclass(frozen=True)
class SourceOptions:
    mode: str | None = None  # None: the best that the source allows
    topics: Mapping[str, str] = field(default_factory=dict)  # in a bag, by role; the rest are found
    ground_truth: str | None = None  # a trajectory file or a bag's topic, instead of the source's own
    rate_hz: float | None = None  # for image folders and video, which have no stamps
    start: int = 0  # the frames to read, as a slice
    stop: int | None = None


@dataclass(frozen=True)
class Source:
    path: Path
    kind: str  # bag, tum, euroc, kitti, kitti_raw, images or video
    mode: str
    frame_count: int  # as expected before reading
    read: Callable[[], Iterator[Frame | Notice]]  # from the start, each time
    calibrated: bool = True  # False: no frame will have a calibration
    ground_truth: Trajectory | None = None  # of the first camera's optical frame, in time order
    topics: Mapping[str, str] = field(default_factory=dict)  # by role
    transforms: TransformTree = field(default_factory=TransformTree)  # a bag's /tf_static
    first_frame: int = 0  # the place in the whole recording of the first frame read

    def frames(self) -> Iterator[Frame]:
        return (item for item in self.read() if isinstance(item, Frame))

    def describe(self, notice: Notice) -> str:
        """The notice in one line, with the topic that it is about."""
        topic = self.topics.get("right/image" if notice.stream == "right" else notice.stream)
        return f"{topic}: {notice.message}" if topic else notice.message


def choose_mode(wanted: str | None, offered: list[str], path: Path) -> str:
    """`offered` lists the modes beyond mono, best first."""
    if wanted not in (None, "mono", *offered):
        lacking = "depth images" if wanted == "rgbd" else "a right camera"
        raise WamError(f"{path}: --mode {wanted} needs {lacking}; it allows {', '.join([*offered, 'mono'])}")
    return wanted or [*offered, "mono"][0]
