"""The seeded solvers, against the poses that made their matches."""

import cv2
import numpy as np
import pytest

from wam_ros.geometry import minimal
from wam_ros.geometry.camera import homogeneous
from wam_ros.geometry.epipolar import refined_motion
from wam_ros.geometry.rigid import angle_deg, from_vector, invert

PIXEL = 1 / 500


def views(seed, depths=(2, 8), wrong=0.3, step=0.5):
    rng = np.random.default_rng(seed)
    shift = rng.normal(size=3)
    pose = from_vector(np.r_[rng.normal(0, 0.1, 3), np.zeros(3)])
    pose[:3, 3] = step * shift / np.linalg.norm(shift)
    points = homogeneous(rng.uniform(-0.6, 0.6, (300, 2))) * rng.uniform(*depths, (300, 1))
    seen = (points - pose[:3, 3]) @ pose[:3, :3]
    rays0, rays1 = (
        each[:, :2] / each[:, 2:] + rng.normal(0, 0.3 * PIXEL, (300, 2)) for each in (points, seen)
    )
    spoilt = rng.random(300) < wrong
    rays1[spoilt] = rng.uniform(-0.6, 0.6, (spoilt.sum(), 2))
    return pose, points, rays0, rays1


def degrees_between(a, b):
    return np.degrees(np.arccos(min(1, a @ b / np.linalg.norm(a) / np.linalg.norm(b))))


@pytest.mark.parametrize("seed", range(12))
def test_poses_are_found_among_wrong_matches(seed):
    truth, points, rays0, rays1 = views(seed)
    error = invert(truth) @ minimal.absolute_pose(points, rays1, 2 * PIXEL)
    assert angle_deg(error) < 0.05 and np.linalg.norm(error[:3, 3]) < 0.005
    pose = minimal.relative_pose(rays0, rays1, PIXEL)
    assert angle_deg(invert(truth) @ pose) < 0.2 and degrees_between(pose[:3, 3], truth[:3, 3]) < 2


def test_a_plane_is_found_among_wrong_matches():
    _, _, rays0, rays1 = views(0, depths=(3, 3))
    _, _, _, right = views(0, depths=(3, 3), wrong=0)
    assert (
        np.median(minimal.transfer_error(minimal.homography(rays0, rays1, 2 * PIXEL), rays0, right))
        < 0.6 * PIXEL
    )


def test_refining_with_little_parallax_stays_at_the_true_direction():
    errors = []
    for seed in range(12):
        truth, _, rays0, rays1 = views(seed, depths=(2, 3), wrong=0, step=0.1)
        motion = invert(truth)
        essential = np.cross(motion[:3, 3], motion[:3, :3].T).T
        refined, _ = refined_motion(essential, homogeneous(rays0), homogeneous(rays1), PIXEL)
        errors.append(degrees_between(refined[:3, 3], motion[:3, 3]))
    assert np.median(errors) < 3


def test_results_repeat_whatever_ran_before():
    _, points, rays0, rays1 = views(1, depths=(3, 3.2), wrong=0.5)
    for solve, first in (
        (minimal.absolute_pose, points),
        (minimal.relative_pose, rays0),
        (minimal.homography, rays0),
    ):
        before = solve(first, rays1, 2 * PIXEL)
        cv2.setRNGSeed(7)
        solve(first[::2], rays1[::2], PIXEL)
        assert before is not None and np.array_equal(before, solve(first, rays1, 2 * PIXEL))


@pytest.mark.parametrize("count", [0, 3, 5, 6, 40])
@pytest.mark.parametrize("kind", ["one point", "a line", "no motion", "not finite", "noise"])
def test_degenerate_matches_give_nothing_or_something_finite(count, kind):
    rng = np.random.default_rng(count)
    rays0, rays1 = rng.uniform(-0.5, 0.5, (2, count, 2))
    rays0, rays1 = {
        "one point": (0 * rays0, 0 * rays1),
        "a line": (rays0 * [1, 0], rays0 * [1.1, 0]),
        "no motion": (rays0, rays0),
        "not finite": (rays0, rays1 * np.nan),
        "noise": (rays0, rays1),
    }[kind]
    for result in (
        minimal.absolute_pose(homogeneous(rays0), rays1, PIXEL),
        minimal.relative_pose(rays0, rays1, PIXEL),
        minimal.homography(rays0, rays1, PIXEL),
    ):
        assert result is None or np.isfinite(result).all()
