"""map to odom, against the odometry that is on /tf, whoever publishes it (REP 105)."""

import threading
from bisect import bisect_right
from collections import deque
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from wam_ros.backend.localisation import Localiser
from wam_ros.core.events import FramePose
from wam_ros.core.ros_config import RosConfig
from wam_ros.io.trajectories import Trajectory
from wam_ros.io.transforms import pose_from_message
from wam_ros.ros.health import Health
from wam_ros.ros.interfaces import TF
from wam_ros.ros.messages import FACTORY, nanoseconds
from wam_ros.ros.spinner import POLLED, busy_subscription, drain
from wam_ros.ros.static_transforms import StaticTransforms

_PERIOD_S = 0.05
_HISTORY = 2000  # transforms: ten seconds of a fast filter's
_QUEUE = 500  # messages of all of /tf's publishers, between two updates


class MapTransform:
    """It is published from a thread of its own, so that a long optimisation or a save does not age it."""

    def __init__(self, node: Any, health: Health, config: RosConfig) -> None:
        self.config, self._health = config, health
        self._clock = node.get_clock()
        self._static = StaticTransforms(node)
        self._base = ""  # the child of the odometry frame
        self._history: deque[tuple[int, Any]] = deque(maxlen=_HISTORY)
        self._latest: tuple[np.ndarray, bool] | None = None  # map_from_odom, and whether it is in metres
        self._tf = busy_subscription(
            node, TF.kind, TF.name, self._hear, replace(TF, depth=_QUEUE).qos, POLLED
        )
        self._publisher = TF.publisher(node)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._broadcast, name="wam_map_tf", daemon=True)
        self._thread.start()

    def update(self, localiser: Localiser) -> None:
        """Keeps to the last frame that /tf could place. Until then, the front end's odometry serves."""
        drain(self._tf, self._health.report)
        localiser.update(self._by_tf)
        self._latest = (
            None if localiser.map_from_odom is None else (localiser.map_from_odom, localiser.metric)
        )

    def base_from(self, camera: str) -> np.ndarray | None:
        return self._static.lookup(self._base or self.config.base_frame, camera)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _hear(self, message: Any) -> None:
        for link in message.transforms:
            if link.header.frame_id == self.config.odom_frame:
                stamp_ns = nanoseconds(link.header.stamp)
                if link.child_frame_id != self._base or (self._history and stamp_ns < self._history[-1][0]):
                    self._base = link.child_frame_id
                    self._history.clear()
                self._history.append((stamp_ns, link.transform))

    def _by_tf(self, frame: FramePose) -> np.ndarray | None:
        at = bisect_right(self._history, frame.stamp_ns, key=itemgetter(0))
        near = [self._history[index] for index in (at - 1, at) if 0 <= index < len(self._history)]
        poses = [(stamp, pose_from_message(link.translation, link.rotation)) for stamp, link in near]
        around = Trajectory.from_poses((stamp, pose) for stamp, pose in poses if pose is not None)
        if (odom_from_base := around.at(frame.stamp_ns)) is None:
            return None
        base_from_camera = self._static.lookup(self._base, frame.frame_id)
        return None if base_from_camera is None else odom_from_base @ base_from_camera

    def _broadcast(self) -> None:
        published_ns, made_of, message = None, None, None
        while not self._closing.wait(_PERIOD_S):
            config, now_ns = self.config, self._clock.now().nanoseconds
            if now_ns == published_ns:  # a paused simulator; tf2 warns of every repeated stamp
                continue
            if (latest := self._latest) and config.publish_map_tf and (latest[1] or config.mono_tf):
                if message is None or latest is not made_of:
                    made_of, message = (
                        latest,
                        FACTORY.tf(0, {(config.map_frame, config.odom_frame): latest[0]}),
                    )
                stamp = message.transforms[0].header.stamp
                stamp.sec, stamp.nanosec = divmod(now_ns + round(config.tf_tolerance_s * 1e9), 10**9)
                self._publisher.publish(message)
                published_ns = now_ns
