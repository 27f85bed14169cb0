"""Real-time visual SLAM for ROS 2 with the WovenAnchor Matcher (arXiv 2610.30799)."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wam_ros.core.calibration import Calibration
    from wam_ros.core.errors import WamError
    from wam_ros.core.frame import Frame
    from wam_ros.core.gnss import GnssFix
    from wam_ros.core.motion import ImuCalibration, ImuNoise, ImuSample, WheelSample
    from wam_ros.matching.interface import Matches
    from wam_ros.matching.matcher import Matcher
    from wam_ros.runner.slam import Slam

# A checkout on sys.path would otherwise hide the installed, generated msg/ and srv/.
__path__ = pkgutil.extend_path(__path__, __name__)
__version__ = "0.1.0"
__all__ = [
    "Calibration",
    "Frame",
    "GnssFix",
    "ImuCalibration",
    "ImuNoise",
    "ImuSample",
    "Matcher",
    "Matches",
    "Slam",
    "WamError",
    "WheelSample",
]

_HOMES = {
    "Calibration": "core.calibration",
    "Frame": "core.frame",
    "GnssFix": "core.gnss",
    **dict.fromkeys(["ImuCalibration", "ImuNoise", "ImuSample", "WheelSample"], "core.motion"),
    "Slam": "runner.slam",
    "Matcher": "matching.matcher",
    "Matches": "matching.interface",
    "WamError": "core.errors",
}


def __getattr__(name: str) -> Any:
    """Exports lazily, so that importing `wam_ros.msg` does not import torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
