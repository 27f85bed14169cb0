import numpy as np
import pytest
from room_recordings import pose

from wam_ros.geometry.bundle import Bundle, Link, Observations
from wam_ros.geometry.rigid import invert, transform

FOCAL = 500.0


def problem(cameras, depths=(2, 6), offset=0.0):
    """True poses, disturbed ones, and noisy tracks over four cameras each, one sighting in twenty wrong."""
    rng = np.random.default_rng(0)
    true = np.array([pose((0, index, 0), (0.2 * index, 0, 0.02 * index)) for index in range(cameras)])
    columns = []
    for first in range(cameras - 1):
        rays = np.column_stack([rng.uniform(-0.5, 0.5, (100, 2)), np.ones(100)])
        points = transform(true[first], rays / rng.uniform(1 / depths[1], 1 / depths[0], (100, 1)))
        for camera in range(first, min(first + 4, cameras)):
            seen = transform(invert(true[camera]), points)
            noise_px = np.where(rng.random((100, 1)) < 0.05, 20, 0.2) * (camera > first)
            ray = seen[:, :2] / seen[:, 2:] + rng.normal(size=(100, 2)) * noise_px / FOCAL
            depth = 1 / (1 / seen[:, 2] + offset + rng.normal(0, 1e-3, 100))
            columns.append((100 * first + np.arange(100), np.full(100, camera), ray, depth))
    rough = true @ [np.eye(4), *(pose(rng.normal(0, 0.2, 3), rng.normal(0, 0.01, 3)) for _ in true[1:])]
    return true, rough, Observations(*map(np.concatenate, zip(*columns, strict=True)))


def solved(rough, observations, metric=True, links=()):
    bundle = Bundle(rough, observations, FOCAL, metric=metric)
    bundle.solve(links, np.arange(len(rough)) == 0, 15)
    return bundle.poses[:, :3, 3]


@pytest.mark.parametrize("cameras", [6, 30])
def test_recovers_metric_poses(cameras):
    true, rough, observations = problem(cameras)
    assert np.abs(solved(rough, observations) - true[:, :3, 3]).max() < 0.003


def test_recovers_one_cameras_poses_up_to_scale():
    true, rough, observations = problem(6)
    positions = solved(rough, observations, metric=False)
    assert np.abs(positions * true[-1, 0, 3] / positions[-1, 0] - true[:, :3, 3]).max() < 0.004


def test_a_disparity_offset_does_not_change_the_scale():
    true, rough, observations = problem(12, depths=(2, 60), offset=-0.01)  # 4% at the median depth
    assert solved(rough, observations)[-1, 0] == pytest.approx(true[-1, 0, 3], rel=0.003)


def test_a_scene_of_one_depth_keeps_its_measured_scale():
    true, rough, observations = problem(12, depths=(3, 3.01))
    assert solved(rough, observations)[-1, 0] == pytest.approx(true[-1, 0, 3], rel=0.002)


def test_a_link_holds_a_camera_without_tracks_and_a_wrong_one_gives_way():
    true, rough, observations = problem(6)
    extra, information = pose((0, 10, 0), (0.3, 0, 0)), 1e4 * np.eye(6)
    links = [Link(5, 6, extra, information), Link(0, 4, pose((20, 0, 0), (0, 3, 0)), 100 * information)]
    positions = solved(np.array([*rough, rough[5] @ extra]), observations, links=links)
    assert np.abs(positions - np.array([*true, true[5] @ extra])[:, :3, 3]).max() < 0.003
