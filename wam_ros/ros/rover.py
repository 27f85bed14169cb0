"""Reads the Gazebo rover's geometry from its model file."""

from xml.etree import ElementTree

from wam_ros.core.share import share_directory


def camera_mount() -> tuple[str, list[float]]:
    """The camera's frame, and its x, y, z, roll, pitch and yaw on base_link."""
    (sensor,) = ElementTree.parse(share_directory() / "config/gazebo/rover.sdf").iter("sensor")
    return sensor.findtext("gz_frame_id", ""), [float(word) for word in sensor.findtext("pose", "").split()]
