"""Settings that only the ROS nodes read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RosConfig:
    pass
