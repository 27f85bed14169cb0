"""SLAM from a stereo pair. Pass its topics as arguments."""

from launch import LaunchDescription

from wam_ros.ros.launching import slam


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(slam("stereo.yaml"))
