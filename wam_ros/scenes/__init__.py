"""Generated 3D scenes with exact ground truth, for training and simulation."""

from wam_ros.scenes.paths import loop_pose
from wam_ros.scenes.world import View, World

__all__ = ["View", "World", "loop_pose"]
