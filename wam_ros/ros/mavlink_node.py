"""wam_mavlink: passes the front end's odometry on to an autopilot."""

import random
import time
from typing import Any

import numpy as np
from rclpy.node import Node

from wam_ros.io.mavlink import AutopilotLink, BodyOdometry, odometry_packet
from wam_ros.ros.health import Health, steady_timer
from wam_ros.ros.interfaces import FRONTEND_TOPICS
from wam_ros.ros.messages import nanoseconds, read_pose
from wam_ros.ros.spinner import busy_subscription

_TOPIC = "wam_frontend/flight_odometry"
_LEAST_GAP_NS = 18_000_000  # 50 Hz, less a tenth for the jitter of stamps
_OLDEST_NS = 400_000_000  # PX4 gives up on odometry that is silent for this long
_SLOWEST_HZ = 27  # 30 Hz, less a tenth for the counting


class MavlinkNode(Node):
    """Without a pose it sends none: by default PX4 fuses a message whatever its quality."""

    def __init__(self, address: str, baud: int, system_id: int) -> None:
        super().__init__("wam_mavlink")
        self._link = AutopilotLink(address, baud, system_id, lambda: self.get_clock().now().nanoseconds)
        self._address = address
        self._frames: tuple[str, str] | None = None
        self._first_count = random.randrange(256)  # so that a restart of this node is a reset too
        self._stamp_ns = self._resets = self._sent = 0
        self._rate_hz, self._counted_s = 0.0, time.monotonic()
        self.health = Health(self, self._measure)
        topic = FRONTEND_TOPICS["flight_odometry"]
        busy_subscription(self, topic.kind, _TOPIC, self._hear, topic.qos)
        steady_timer(self, 1.0, self._beat)

    def close(self) -> None:
        self._link.close()

    def _hear(self, message: Any) -> None:
        stamp_ns, frames = (
            nanoseconds(message.header.stamp),
            (message.header.frame_id, message.child_frame_id),
        )
        if abs(age_ns := self.get_clock().now().nanoseconds - stamp_ns) > _OLDEST_NS:
            self.health.say(
                "stale",
                f"a pose is {age_ns / 1e9:.2f} s old and is not sent: the front end is behind, "
                "or the camera stamps its images by another clock",
            )
            return
        if frames == self._frames and stamp_ns - self._stamp_ns < _LEAST_GAP_NS:
            return
        odometry = _read(message)
        if not all(np.isfinite(values).all() for values in vars(odometry).values()):
            self.health.say("not_finite", f"a pose on {_TOPIC} is not finite, and is not sent")
            return
        resets = self._resets + (self._frames not in (None, frames))
        self._link.send(odometry_packet(odometry, self._first_count + resets))
        self._frames, self._stamp_ns, self._resets, self._sent = frames, stamp_ns, resets, self._sent + 1

    def _beat(self) -> None:
        self._link.beat()
        now = time.monotonic()
        self._rate_hz, self._sent, self._counted_s = self._sent / (now - self._counted_s), 0, now
        if not self._link.hears_autopilot:
            self.health.say("no_autopilot", f"no autopilot's heartbeat comes from {self._address}")
        if not self._rate_hz:
            self.health.say(
                "no_pose", f"no pose is sent: {_TOPIC} needs tracking, metres and the camera's mount"
            )
        elif self._rate_hz < _SLOWEST_HZ:
            self.health.say(
                "slow",
                f"poses go out at {self._rate_hz:.0f} Hz, and an autopilot wants 30: "
                "use a faster camera, or an IMU with imu.odometry",
            )

    def _measure(self) -> dict[str, object]:
        return {"state": "sending", "rate_hz": self._rate_hz, "resets": self._resets}


def _read(message: Any) -> BodyOdometry:
    twist = message.twist.twist
    return BodyOdometry(
        nanoseconds(message.header.stamp),
        read_pose(message.pose.pose),
        np.reshape(message.pose.covariance, (6, 6)),
        np.array([getattr(part, axis) for part in (twist.linear, twist.angular) for axis in "xyz"]),
        np.reshape(message.twist.covariance, (6, 6)),
    )
