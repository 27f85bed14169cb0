"""A Luxonis OAK-D's rectified colour and aligned depth, from depthai_ros_driver 2."""

from launch import LaunchDescription

from wam_ros.ros.launching import include, slam, with_driver


def generate_launch_description() -> LaunchDescription:
    nodes = slam(
        "cameras/oak_d.yaml",
        image="/oak/rgb/image_rect",
        camera_info="/oak/rgb/camera_info",
        depth="/oak/stereo/image_raw",
        depth_camera_info="/oak/stereo/camera_info",
    )
    camera = include("depthai_ros_driver", "camera.launch.py")
    return LaunchDescription(with_driver("depthai_ros_driver", camera, nodes))
