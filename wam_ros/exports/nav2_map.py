"""An occupancy grid as the two files of Nav2's map server."""

import numpy as np
import yaml

from wam_ros.dense.occupancy import FREE, OCCUPIED, OccupancyGrid

_FREE_GREY, _OCCUPIED_GREY, _UNKNOWN_GREY = 254, 0, 205


def grid_image(grid: OccupancyGrid) -> bytes:
    """A PGM, whose first row is the one with the greatest y."""
    cells = grid.cells[::-1]
    grey = np.full(cells.shape, _UNKNOWN_GREY, np.uint8)
    grey[cells == FREE], grey[cells == OCCUPIED] = _FREE_GREY, _OCCUPIED_GREY
    return f"P5\n# wam_ros\n{cells.shape[1]} {cells.shape[0]}\n255\n".encode() + grey.tobytes()


def grid_description(grid: OccupancyGrid, image_name: str) -> str:
    fields = {
        "image": image_name,
        "mode": "trinary",
        "resolution": grid.resolution_m,
        "origin": [*grid.origin_m.round(6).tolist(), 0.0],
        "negate": 0,
        "occupied_thresh": 0.65,
        # The server reads the unknown grey as (255 - 205) / 255 = 0.1961, which must not count as free.
        "free_thresh": 0.196,
    }
    return yaml.safe_dump(fields, sort_keys=False, default_flow_style=None, allow_unicode=True)
