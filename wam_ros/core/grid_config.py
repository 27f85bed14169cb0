"""Settings for the occupancy grid."""

from dataclasses import dataclass

from wam_ros.core.settings import setting


@dataclass(frozen=True)
class GridConfig:
    resolution_m: float = setting(0.05, "The side of a cell of the occupancy grid.", (0.01, 1.0), live=True)
    min_height_m: float = setting(
        0.15, "What is lower over the floor is no obstacle.", (0.01, 10.0), live=True
    )
    max_height_m: float = setting(
        1.5, "What is higher over the floor is no obstacle.", (0.02, 100.0), live=True
    )
    max_range_m: float = setting(
        5.0, "Farther depth is left out of the grid and the dense cloud.", (0.5, 100.0), live=True
    )
