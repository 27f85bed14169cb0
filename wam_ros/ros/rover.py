"""Reads the Gazebo rover's geometry from its model file."""

from xml.etree import ElementTree

from wam_ros.core.share import share_directory


def sensor_mounts() -> dict[str, list[float]]:
    """x, y, z, roll, pitch and yaw on base_link, by each sensor's frame. The camera comes first."""
    sensors = ElementTree.parse(share_directory() / "config/gazebo/rover.sdf").iter("sensor")
    return {s.findtext("gz_frame_id", ""): list(map(float, s.findtext("pose", "").split())) for s in sensors}
