"""The simulated robot that `cmd_vel` drives."""

from collections.abc import Iterable, Iterator
from typing import Any

from geometry_msgs.msg import Twist
from rclpy.qos import QoSProfile, ReliabilityPolicy
from std_msgs.msg import UInt32

from wam_ros.io.source import Shot
from wam_ros.ros.interfaces import Interface
from wam_ros.ros.spinner import POLLED, busy_subscription, drain
from wam_ros.scenes.driving import Drive

COLLISIONS = Interface(
    "collisions", UInt32, "How often the robot has driven into something.", 1, latched=True
)


def commanded(drive: Drive, node: Any, shots: Iterable[Shot]) -> Iterator[Shot]:
    """Before each shot is made, `drive` is given the newest command."""
    newest = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
    commands = busy_subscription(
        node, Twist, "cmd_vel", lambda twist: drive.command(twist.linear.x, twist.angular.z), newest, POLLED
    )
    collisions, said = COLLISIONS.publisher(node), None
    for shot in shots:
        yield shot
        drain(commands, lambda error: node.get_logger().error(str(error)))
        if drive.collisions != said:
            said = drive.collisions
            collisions.publish(UInt32(data=said))
            if said:
                node.get_logger().warning(f"collision {said}: the robot is stopped by an obstacle or an edge")
