"""Floors, ramps and drop-offs, against the solids that they are made of."""

import numpy as np
import pytest
import yaml
from depth_drives import HALL, cells_at, events, keyframes, scans, up_the_ramp

from wam_ros.backend.backend import Backend
from wam_ros.core.config import Config
from wam_ros.core.grid_config import GridConfig
from wam_ros.dense.occupancy import FREE, OCCUPIED, occupancy_grids
from wam_ros.dense.storeys import find_storeys
from wam_ros.exports.files import export_map
from wam_ros.scenes.paths import look_along
from wam_ros.scenes.solids import Builder
from wam_ros.scenes.warehouse import STOREY_M

RAMP_Y = HALL.ramp()[1, 1]


def boxes(*extents):
    """Each is x0, x1, y0, y1, z0, z1."""
    build = Builder()
    for low, high in (np.reshape(extent, (3, 2)).T for extent in extents):
        build.add((low + high) / 2, (high - low) / 2)
    return build.solids()


def looking(xs, z, pitch=-0.1, y=0.0):
    return [look_along(np.array(at), np.array([1, 0, pitch])) for at in np.broadcast(xs, y, z)]


def grids_of(solids, poses):
    return occupancy_grids(scans(keyframes(solids, poses)), GridConfig())


def heights(grids):
    return [-grid.floor.floor_from_map[2, 3] for grid in grids]


@pytest.mark.parametrize("drift_m", [0.0, 0.008])
def test_a_ramp_joins_two_floors_and_its_side_is_not_free(drift_m):
    lower, upper = occupancy_grids(scans(up_the_ramp(), drift_m), GridConfig())
    assert drift_m or heights([lower, upper]) == pytest.approx([0, STOREY_M], abs=0.05)
    length, across = HALL.size_m[0], np.linspace(-0.9, 0.9, 10)
    for grid, aisle, ramp in (
        (lower, (3, 9), (3.5, length / 2 + 2)),
        (upper, (length - 10, length - 4), (length / 2, length)),
    ):
        assert (cells_at(grid, np.linspace(*aisle, 50), across * HALL.aisle_m / 2.2) == FREE).all()
        assert (cells_at(grid, np.linspace(*ramp, 90), RAMP_Y + across) == FREE).all()
    for grid, beside in ((lower, (4, length / 2)), (upper, (length / 2, length - 2.2))):
        assert (cells_at(grid, np.linspace(*beside, 90), RAMP_Y + 2.35 + across) != FREE).all()
    assert (cells_at(upper, [3], [0]) != FREE).all()  # only the ground floor was mapped here


def test_an_export_writes_every_floor(tmp_path):
    with Backend(Config()) as backend:
        for event in events(up_the_ramp()):
            backend.add(event)
        backend.update()
        files = export_map(backend, tmp_path / "hall.yaml", GridConfig(resolution_m=0.2))
    assert [file.name for file in files] == ["hall.yaml", "hall.floor2.yaml"]
    lower, upper = (yaml.safe_load(file.read_text()) for file in files)
    assert (tmp_path / upper["image"]).exists() and upper["origin"][0] > lower["origin"][0] + 4


def test_a_lift_leads_to_a_floor_with_other_obstacles():
    floors = (-2, 14, -3, 3, -0.2, 0), (-2, 14, -3, 3, 3.8, 4)
    solids = boxes(*floors, (6, 7, 1, 2, 0, 1), (6, 7, -2, -1, 4, 5))
    way = np.arange(0, 5, 0.5)
    lower, upper = grids_of(solids, looking(way, 0.6) + looking(way, 4.6))
    assert heights([lower, upper]) == pytest.approx([0, 4], abs=0.03)
    for grid, y in ((lower, 1.5), (upper, -1.5)):
        assert (cells_at(grid, [5.98, 6.02], y) == OCCUPIED).any() and cells_at(grid, 6, -y) == FREE


def test_a_drone_that_climbs_over_a_table_stays_on_its_floor():
    solids = boxes((-2, 14, -3, 3, -0.2, 0), (5, 7, -0.6, 0.6, 0.7, 0.75))
    way = np.arange(0, 9, 0.3)
    (grid,) = grids_of(solids, looking(way, np.interp(way, [2, 4.5, 7, 9], [0.8, 1.55, 1.55, 3.2]), -0.8))
    assert heights([grid]) == pytest.approx([0], abs=0.03)
    assert (cells_at(grid, np.linspace(5.2, 6.8, 9), 0) == OCCUPIED).all() and cells_at(grid, 4, 0.8) == FREE


def test_the_edge_of_a_dock_is_closed_and_the_dock_is_ground():
    solids = boxes((-2, 8, -4, 4, 0, 1.0), (-2, 20, -9, 9, -0.2, 0), (10.5, 11, -9, 9, 0, 4))
    (grid,) = grids_of(solids, looking(np.arange(0, 7.1, 0.5), 1.6, -0.25))
    across = np.arange(-0.8, 0.8, 0.05)
    assert (cells_at(grid, np.arange(2, 7.8, 0.05), across) == FREE).all()
    beyond = cells_at(grid, np.arange(8.1, 10.3, 0.05), across)
    assert (beyond != FREE).all() and (beyond[:, :4] == OCCUPIED).any(axis=1).all()


def test_a_stairwell_is_occupied_and_the_floor_round_it_is_free():
    slabs = (-2, 5, -4, 4), (7, 12, -4, 4), (5, 7, -4, 0.6), (5, 7, 1.8, 4)
    steps = [(5 + 0.28 * n, 7, 0.6, 1.8, -3, -0.18 * (n + 1)) for n in range(7)]
    (grid,) = grids_of(boxes(*((*slab, -3, 0) for slab in slabs), *steps), looking(np.arange(0, 7, 0.4), 0.6))
    well = cells_at(grid, np.arange(5.125, 6.85, 0.05), np.arange(0.7, 1.7, 0.05))
    assert (well != FREE).all() and (well[0] == OCCUPIED).all()
    assert (cells_at(grid, np.arange(1, 9, 0.05), np.arange(-0.4, 0.45, 0.05)) == FREE).all()


def test_a_lamps_reflection_in_the_floor_is_no_hole():
    found = scans(keyframes(boxes((-2, 14, -3, 3, -0.2, 0)), looking(np.arange(0, 6, 0.4), 0.6)))
    for key in found.poses:
        found.depth_image(key).depth_m[85:95, 70:80] *= 2.5
    (grid,) = occupancy_grids(found, GridConfig())
    assert not (cells_at(grid, np.arange(2.5, 7, 0.05), np.arange(-0.5, 0.5, 0.05)) != FREE).any()


def test_a_first_grid_holds_the_whole_robot():
    (grid,) = grids_of(boxes((-2, 14, -3, 3, -0.2, 0)), looking([0.0], 0.6))
    assert (grid.origin_m < -1.9).all()


def test_a_place_is_on_the_floor_of_its_height():
    building, length = find_storeys(scans(up_the_ramp())), HALL.size_m[0]
    places = (11, 0, 0.6), (11, 0, 4.0), (length - 3, 0, 0.6), (5, RAMP_Y, 1.2), (length - 5, RAMP_Y, 3.4)
    assert [building.storey_at(np.array(place)) for place in places] == [0, 1, 0, 0, 1]
