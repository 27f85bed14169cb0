import itertools
from dataclasses import replace

import numpy as np
import pytest

from wam_ros.geometry.rigid import invert
from wam_ros.scenes import renderer
from wam_ros.scenes.appearance import Light
from wam_ros.scenes.paths import BASE_HEIGHT_M, look_along
from wam_ros.scenes.routes import drive
from wam_ros.scenes.simulation import DepthSensor, pinhole
from wam_ros.scenes.warehouse import LIGHTINGS, STOREY_M, Warehouse

LENS = pinhole((64, 48))


def facing_a_rack(hall, world, bay, floor=0):
    position = np.array(
        [hall.size_m[0] / 2 + (bay - hall.bays / 2 + 0.5) * hall.bay_m, 0.8, 1.4 + floor * STOREY_M]
    )
    return world.render(look_along(position, np.array([0.0, -1.0, 0.0])), LENS.intrinsics, LENS.size)


@pytest.mark.parametrize("alike", [0.0, 0.6, 1.0])
def test_bays_are_as_alike_as_asked_on_both_floors(alike):
    hall = Warehouse(1, alike, floors=2)
    world = replace(hall.world(), light=Light(np.zeros(3), ambient=1.0, reach_m=1.0))
    world.materials[:, 1] = 0  # no gloss, which depends on where the light is
    views = [facing_a_rack(hall, world, bay, bay % 2).image.astype(int) for bay in range(1, hall.bays - 1)]
    same = np.mean([np.abs(a - b).max(2) <= 1 for a, b in itertools.combinations(views, 2)])
    steel = 0.1  # the share of such a view that the shelves fill, which are always the same
    assert same == pytest.approx(steel + (1 - steel) * alike, abs=0.12)


def test_lighting_changes_the_picture_and_not_the_building():
    hall = Warehouse(2, lap_m=40)
    day, *others = (facing_a_rack(hall, hall.world(lighting), 1) for lighting in LIGHTINGS)
    for view in others:
        assert np.array_equal(view.depth_m, day.depth_m)
        assert np.abs(view.image.astype(int) - day.image).mean() > 5


@pytest.mark.parametrize("seed", range(3))
def test_a_tour_rolls_on_the_floor_and_up_the_ramp_and_touches_nothing(seed):
    hall = Warehouse(seed, floors=2, lap_m=(100, 60, 40)[seed])
    route = drive(hall.tour(reverse=seed == 1), seed=seed)

    def distance_m(position, direction):
        solids = hall.solids.seen_from(look_along(position, direction))
        return renderer.cast(solids, (1e3, 1e3, 0, 0), (1, 1))[0][0, 0]

    for time_s in np.arange(0, route.seconds, 2.0):
        pose = route.world_from_base(time_s)
        assert distance_m(pose[:3, 3], 1e-6 - pose[:3, 2]) == pytest.approx(BASE_HEIGHT_M, abs=0.06)
        assert min(distance_m(pose[:3, 3], side) for side in (pose[:3, 0], pose[:3, 1], -pose[:3, 1])) > 0.6
        step = (invert(pose) @ route.world_from_base(time_s + 0.01))[:3, 3]
        assert step[0] > -1e-6 and abs(step[1]) < 2e-4
    assert route.world_from_base(route.seconds)[2, 3] == pytest.approx(STOREY_M + BASE_HEIGHT_M)


def test_a_lap_has_its_length_and_closes_from_anywhere():
    for start_m, reverse in ((0, False), (57.3, True), (-8, False)):
        lap = Warehouse(5).lap(start_m=start_m, reverse=reverse)
        assert np.linalg.norm(np.diff(lap, axis=0), axis=1).sum() == pytest.approx(100)
        np.testing.assert_allclose(lap[0], lap[-1], atol=1e-9)


def test_depth_errs_with_the_square_of_the_distance_and_ends_at_its_range():
    sensor, rng = DepthSensor(6.0, 0.002), np.random.default_rng(0)
    near, far, beyond = (sensor.measured(np.full((240, 320), z, np.float32), rng) for z in (1, 4, 7))
    np.testing.assert_allclose([near.mean(), far.mean()], [1, 4], rtol=1e-3)
    np.testing.assert_allclose([near.std(), far.std()], [0.002, 0.032], rtol=0.06)
    assert np.isnan(beyond).all()
