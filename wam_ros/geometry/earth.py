"""Positions on the Earth. The frame `earth` is WGS 84's Earth-centred, Earth-fixed one, as in REP 105."""

import importlib
from types import ModuleType

import numpy as np

from wam_ros.geometry.rigid import make_pose


def from_geodetic(geodetic: np.ndarray) -> np.ndarray:
    """(..., 3) positions, from latitudes and longitudes in degrees and altitudes."""
    return np.stack(_pymap3d().geodetic2ecef(*np.array(geodetic, float).T), axis=-1)


def to_geodetic(positions: np.ndarray) -> np.ndarray:
    return np.stack(_pymap3d().ecef2geodetic(*np.array(positions, float).T), axis=-1).reshape(positions.shape)


def up_at(positions: np.ndarray) -> np.ndarray:
    latitude, longitude, _ = to_geodetic(positions).T
    return np.stack(_pymap3d().enu2uvw(0.0, 0.0, 1.0, latitude, longitude), axis=-1)


def earth_from_enu(origin: np.ndarray) -> np.ndarray:
    """The frame at that position whose axes point east, north and up."""
    latitude, longitude, _ = to_geodetic(origin)
    return make_pose(np.array(_pymap3d().enu2uvw(*np.eye(3), latitude, longitude)), origin)


def _pymap3d() -> ModuleType:
    """On first use, since most robots have no receiver."""
    return importlib.import_module("pymap3d")
