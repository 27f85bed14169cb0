"""The dense map of generated rooms, against the solids that they are made of."""

from dataclasses import replace

import numpy as np
import pytest
from room_recordings import INTRINSICS, SIZE, pose, truth
from room_surfaces import grid_scores, surface_distance
from scipy.spatial import cKDTree

from wam_ros.core.calibration import Calibration
from wam_ros.core.errors import WamError
from wam_ros.core.events import Keyframe
from wam_ros.core.grid_config import GridConfig
from wam_ros.core.pictures import compress_depth
from wam_ros.dense.cloud import dense_cloud
from wam_ros.dense.depth_image import DepthImage
from wam_ros.dense.floor import find_floor
from wam_ros.dense.occupancy import FREE, OCCUPIED, UNKNOWN, occupancy_grid
from wam_ros.dense.scans import Scans
from wam_ros.scenes import World, renderer
from wam_ros.scenes.solids import Builder, Solids

CAMERA = Calibration(*SIZE, *INTRINSICS)
LAP = range(0, 60, 2)


def scanned(solids_at, indices=LAP, map_from_world=None):
    """With a Kinect's noise, which grows with the square of the depth."""
    rng, images, poses = np.random.default_rng(0), {}, {}
    for index in indices:
        depth_m = renderer.cast(solids_at(index).seen_from(truth(index)), INTRINSICS, SIZE)[0]
        depth = compress_depth(depth_m + rng.normal(0, 0.0015 * depth_m**2))
        images[index] = DepthImage.of(Keyframe(0, "camera", 1, 1, True, np.eye(4), CAMERA, depth=depth))
        poses[index] = truth(index) if map_from_world is None else map_from_world @ truth(index)
    return Scans(poses, images.get, 5.0)


def with_person(solids, place):
    build = Builder()
    build.add((*place, 0.85), (0.2, 0.2, 0.85))
    pairs = zip(vars(solids).values(), vars(build.solids()).values(), strict=True)
    return Solids(*map(np.concatenate, pairs))


def centres(grid, value):
    return grid.origin_m + (np.argwhere(grid.cells == value)[:, ::-1] + 0.5) * grid.resolution_m


def cell_at(grid, place):
    return grid.cells[tuple(((np.array(place) - grid.origin_m) / grid.resolution_m).astype(int)[::-1])]


@pytest.fixture(scope="module")
def room():
    return World.room(0).solids


@pytest.mark.parametrize("seed", range(2))
def test_the_grid_holds_the_obstacles_and_nothing_else(seed):
    solids = World.room(seed).solids
    grid = occupancy_grid(scanned(lambda _: solids), GridConfig())
    on_a_surface, found = grid_scores(centres(grid, OCCUPIED), solids, map(truth, LAP))
    assert on_a_surface > 0.95 and found > 0.9 and grid.caveat is None
    assert np.abs(centres(grid, FREE)).max() < 4.1  # the walls
    assert all(cell_at(grid, (2 * np.cos(angle), 2 * np.sin(angle))) == FREE for angle in range(6))
    assert cell_at(grid, (0, 0)) == UNKNOWN  # the camera looks outwards


def test_a_person_is_in_the_grid_until_they_are_seen_to_have_gone(room):
    place = (truth(0) @ (0, 0, 1.5, 1))[:2]

    def cells_on_the_person(leaves, indices):
        scans = scanned(lambda index: with_person(room, place) if index < leaves else room, indices)
        grid = occupancy_grid(scans, GridConfig())
        return (np.linalg.norm(centres(grid, OCCUPIED) - place, axis=1) < 0.35).sum(), cell_at(grid, place)

    assert cells_on_the_person(99, range(-6, 3))[0] > 5
    assert cells_on_the_person(30, [*range(-6, 3), *range(54, 63)]) == (0, FREE)


def test_a_walker_leaves_no_trail(room):
    def walking(index):
        return with_person(room, (truth(index) @ (0.8 * np.sin(index), 0, 1.3, 1))[:2])

    grid = occupancy_grid(scanned(walking, range(30)), GridConfig())
    assert grid_scores(centres(grid, OCCUPIED), room, [truth(0)])[0] > 0.95


def test_the_height_band_decides_whether_a_shelf_is_in_the_way(room):
    build, place = Builder(), (truth(0) @ (0, 0, 2.5, 1))[:2]
    build.add((0, 0, -0.1), (5, 5, 0.1))
    build.add((*place, 1.0), (0.4, 0.4, 0.03))
    scans = scanned(lambda _: build.solids(), range(-3, 4))
    assert (occupancy_grid(scans, GridConfig()).cells == OCCUPIED).sum() > 100
    low = occupancy_grid(scans, GridConfig(max_height_m=0.8))
    assert not (low.cells == OCCUPIED).any() and cell_at(low, place) == FREE
    with pytest.raises(WamError, match="less than"):
        occupancy_grid(scans, GridConfig(max_height_m=0.1))


def test_the_floor_of_a_tilted_map_is_found_and_said(room):
    map_from_world = pose((12, -18, 70), (3, 1, -1.4))
    scans = scanned(lambda _: room, map_from_world=map_from_world)
    np.testing.assert_allclose(
        (find_floor(scans).floor_from_map @ map_from_world)[2], (0, 0, 1, 0), atol=0.01
    )
    assert "tilted by 20°" in occupancy_grid(scans, GridConfig()).caveat
    assert occupancy_grid(replace(scans, depth_image=lambda _: None), GridConfig()) is None


def test_a_counter_is_not_taken_for_a_floor_that_is_out_of_sight():
    build, place = Builder(), (truth(0) @ (0, 0, 2.0, 1))[:2]
    build.add((*place, 0.5), (0.6, 0.6, 0.5))
    grid = occupancy_grid(scanned(lambda _: build.solids(), range(-3, 4)), GridConfig())
    assert cell_at(grid, place) == OCCUPIED and "no floor" in grid.caveat


def test_a_floor_that_shows_only_far_off_is_found_by_its_area():
    build, map_from_world = Builder(), pose((4, -6, 30), (3, 1, -1.4))
    build.add((*(truth(0) @ (-0.6, 0, 1.5, 1))[:2], 0.5), (0.5, 0.5, 0.5))
    far = (truth(0) @ (1.0, 0, 3.6, 1))[:2]
    build.add((*far, -0.1), (0.7, 0.7, 0.1))
    floor = find_floor(scanned(lambda _: build.solids(), [0], map_from_world))
    assert floor.seen
    floor_from_world = floor.floor_from_map @ map_from_world
    assert floor_from_world[2, 2] > np.cos(np.radians(1.5))
    assert abs((floor_from_world @ (*far, 0, 1))[2]) < 0.02


@pytest.mark.parametrize("slope_deg", [0, 12])
def test_without_a_floor_a_counter_tells_up_if_the_walls_agree(slope_deg):
    build, (x, y) = Builder(), (truth(0) @ (0, 0, 1.5, 1))[:2]
    build.add((x, y, 0.7), (0.5, 0.5, 0.03))
    build.add((x + 1.5, y, 0.5), (0.1, 3.0, 2.0))
    solids = build.solids()
    solids.axes[0] = pose((0, slope_deg, 0))[:3, :3]
    floor = find_floor(scanned(lambda _: solids, range(-3, 4), pose((5, 4, 0))))
    assert not floor.seen and floor.is_level == (not slope_deg)
    assert slope_deg or floor.tilt_deg == pytest.approx(np.hypot(5, 4), abs=0.5)


def test_the_dense_cloud_lies_on_the_surfaces_in_their_colours(room):
    scans, world = scanned(lambda _: room, [0, 2, 4]), World.room(0)
    images = {index: world.render(truth(index), INTRINSICS, SIZE).image for index in scans.poses}
    positions, colours = dense_cloud(scans, images.get)
    assert len(positions) > 20_000 and np.percentile(surface_distance(positions[::50], room), 95) < 0.05
    seen = scans.depth_image(2).points(truth(2), 5.0).reshape(-1, 3)
    known = np.isfinite(seen[:, 0])
    nearest = colours[cKDTree(positions).query(seen[known])[1]]
    assert np.median(np.abs(nearest.astype(int) - images[2][::2, ::2].reshape(-1, 3)[known])) < 4
