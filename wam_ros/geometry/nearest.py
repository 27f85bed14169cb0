"""Nearest neighbours among the pixels of one image."""

import numpy as np

from wam_ros.core.native import call


def nearest(points: np.ndarray, queries: np.ndarray, count: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The distances and rows of up to three (N, 2) points for each of (M, 2) queries, as (M, count) each.

    Where there are too few points, the distance is infinite.
    """
    assert count <= 3
    distances, rows = np.empty((len(queries), count)), np.empty((len(queries), count), np.int64)
    points, queries = (np.ascontiguousarray(each, np.float32) for each in (points, queries))
    call("nearest", points, queries, rows, distances, len(points), len(queries), count)
    return distances, rows
