"""Says how to get what a ROS command needs, before an import fails."""

from importlib.util import find_spec

from wam_ros.core.errors import WamError

_REMEDIES = {
    "rclpy": "source your ROS 2 installation, or on a machine without one, pip install '.[ros]' in a clone",
    "wam_ros.msg": "wam_ros was built without ROS; build it with colcon, or with pip on Linux x86-64",
    "pymavlink": "pip install pymavlink pyserial",
    "serial": "pip install pyserial",
    "gtsam": "pip install 'gtsam>=4.3a1'",
}


def require_ros(*also: str) -> None:
    for module in ("rclpy", "wam_ros.msg", *also):
        if find_spec(module) is None:
            raise WamError(f"{module} is not installed: {_REMEDIES[module]} (see docs/install.md)")
