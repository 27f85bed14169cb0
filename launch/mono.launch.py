"""SLAM from one camera. Pass its topics as arguments."""

from launch import LaunchDescription

from wam_ros.ros.launching import slam


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(slam("mono.yaml"))
