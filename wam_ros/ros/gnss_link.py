"""The back end's GNSS: fixes in; the robot's place on the Earth, and earth to map, out."""

import time
from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import NavSatFix, NavSatStatus

from wam_ros.backend.backend import Backend
from wam_ros.backend.gnss.georeference import REFUTED
from wam_ros.backend.localisation import Localiser
from wam_ros.core.events import FramePose
from wam_ros.core.gnss import GnssFix
from wam_ros.geometry.earth import to_geodetic
from wam_ros.geometry.rigid import invert
from wam_ros.geometry.similarity import rigid_part
from wam_ros.io.gnss import antenna_by_tf, fix_from_message
from wam_ros.ros.health import Health
from wam_ros.ros.interfaces import BACKEND_INPUTS, BACKEND_TOPICS, FRONTEND_TOPICS, TF
from wam_ros.ros.map_transform import MapTransform
from wam_ros.ros.messages import FACTORY, frame_pose
from wam_ros.ros.spinner import POLLED, busy_subscription, drain
from wam_ros.ros.static_transforms import StaticTransforms

_EARTH = "earth"  # REP 105
_SAME_CLOCK_NS = 2 * 10**9  # no receiver or front end is usually later than this
_FRESH_S = 0.5  # for so long, the newest frame's stamp tells the time by the camera's clock
_LAGS = 200


class GnssLink:
    """It listens to frames and /tf_static only from the first fix on, so it costs other robots nothing."""

    def __init__(
        self, node: Any, health: Health, backend: Backend, localiser: Localiser, transform: MapTransform
    ) -> None:
        self._node, self._health, self._backend = node, health, backend
        self._localiser, self._transform = localiser, transform
        topic = BACKEND_INPUTS["gnss"]
        self._waiting: deque[tuple[GnssFix, str]] = deque(maxlen=topic.depth)  # each with its antenna's frame
        self._lags_ns: deque[int] = deque(maxlen=_LAGS)  # of each fix's stamp behind the newest frame's
        self._newest: tuple[FramePose, float] | None = None  # and when it came
        self._frames: Any = None
        self._static: StaticTransforms | None = None
        self._fix_ns = self._tf_ns = 0  # the stamps that were last published
        self._fixes, self._tf = BACKEND_TOPICS["fix"].publisher(node), TF.publisher(node)
        any_publisher = QoSProfile(depth=topic.depth, reliability=ReliabilityPolicy.BEST_EFFORT)
        node.create_subscription(topic.kind, topic.name, self._hear, any_publisher)

    def feed(self) -> None:
        """Gives the back end the frames and the fixes that have come."""
        if self._static is None:
            return
        drain(self._frames, self._health.report)
        if not (self._waiting and self._newest and self._lags_ns):
            return
        camera, named = self._newest[0].frame_id, self._waiting[-1][1]
        if (antenna := antenna_by_tf(self._static.lookup, camera, named, "optical")) is not None:
            self._backend.earth.ties.antenna = np.array(antenna)
        elif self._static.more_is_due():
            return
        else:
            unlinked = f"tf does not link the antenna's frame {named!r} to {camera!r}"
            self._health.say("gnss_antenna", f"gnss: {unlinked}, so the antenna is taken to be at the camera")
        offset_ns = self._clock_offset_ns()
        while self._waiting:
            fix = self._waiting.popleft()[0]
            self._backend.add(replace(fix, stamp_ns=fix.stamp_ns + offset_ns))

    def publish(self) -> None:
        earth, config = self._backend.earth, self._transform.config
        if not (newest := self._localiser.newest()):
            return
        frame, map_from_camera = newest
        if earth.is_refuted(frame.keyframe):
            self._health.say("gnss", REFUTED)
        if (earth_from_map := earth.earth_from_map(frame.keyframe)) is None:
            return
        in_metres = earth.in_metres(frame.keyframe)
        dated_ns = self._node.get_clock().now().nanoseconds + round(config.tf_tolerance_s * 1e9)
        if config.publish_map_tf and in_metres and dated_ns != self._tf_ns:
            self._tf_ns = dated_ns
            self._tf.publish(FACTORY.tf(dated_ns, {(_EARTH, config.map_frame): rigid_part(earth_from_map)}))
        if frame.stamp_ns != self._fix_ns and self._fixes.get_subscription_count():
            self._fix_ns = frame.stamp_ns
            self._publish_fix(frame, rigid_part(earth_from_map @ map_from_camera))

    def _publish_fix(self, frame: FramePose, pose: np.ndarray) -> None:
        name = frame.frame_id
        if mounted := self._transform.named_base_from(name):
            name, pose = mounted[0], pose @ invert(mounted[1])
        latitude, longitude, altitude = to_geodetic(pose[:3, 3]).tolist()
        across, up = self._backend.earth.variances_m2(frame.keyframe)
        self._fixes.publish(
            NavSatFix(
                header=FACTORY.header(frame.stamp_ns, name),
                status=NavSatStatus(status=NavSatStatus.STATUS_FIX),
                latitude=latitude,
                longitude=longitude,
                altitude=altitude,
                position_covariance=np.diag([across, across, up]).ravel(),
                position_covariance_type=NavSatFix.COVARIANCE_TYPE_APPROXIMATED,
            )
        )

    def _hear(self, message: Any) -> None:
        if (fix := fix_from_message(message)) is None:
            return
        if self._static is None:
            self._static, topic = StaticTransforms(self._node), FRONTEND_TOPICS["frame_pose"]
            self._frames = busy_subscription(
                self._node, topic.kind, "wam_frontend/frame_pose", self._note, topic.qos, POLLED
            )
        drain(self._frames, self._health.report)
        fix = fix if fix.stamp_ns else replace(fix, stamp_ns=self._node.get_clock().now().nanoseconds)
        if self._newest and time.monotonic() - self._newest[1] < _FRESH_S:
            self._lags_ns.append(self._newest[0].stamp_ns - fix.stamp_ns)
        self._waiting.append((fix, message.header.frame_id))

    def _note(self, message: Any) -> None:
        self._newest = frame_pose(message), time.monotonic()
        self._backend.add(self._newest[0])

    def _clock_offset_ns(self) -> int:
        """By the lower quartile of the lags, since fixes queue up while the back end solves."""
        lag_ns = sorted(self._lags_ns)[len(self._lags_ns) // 4]
        if abs(lag_ns) < _SAME_CLOCK_NS:
            return 0
        self._health.say(
            "gnss_clock",
            f"gnss: its stamps are {-lag_ns / 1e9:+.1f} s from the camera's, so their arrival is used",
        )
        return lag_ns
