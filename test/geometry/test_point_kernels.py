import numpy as np
import pytest
from builds import every_build  # noqa: F401
from scipy.spatial import cKDTree

from wam_ros.estimator.lens_error import as_seen, corrected
from wam_ros.geometry.camera import homogeneous
from wam_ros.geometry.nearest import nearest
from wam_ros.geometry.refinement import Views, _Linearisation, region_sums
from wam_ros.geometry.reprojection import InverseDepths, reproject_rays
from wam_ros.geometry.rigid import from_vector, invert, transform
from wam_ros.geometry.statistics import median


def seen_from(motion, rays, inverse_depth):
    points = transform(motion, homogeneous(rays) / inverse_depth[:, None])
    return homogeneous(points[:, :2]) / points[:, 2:]


@pytest.mark.parametrize(("points", "queries", "count"), [(500, 37, 3), (500, 200, 1), (2, 5, 3), (9, 0, 1)])
def test_the_nearest_points_are_a_trees(points, queries, count):
    rng = np.random.default_rng(0)
    points, queries = (rng.uniform(0, 640, (each, 2)).astype(np.float32) for each in (points, queries))
    distances, rows = nearest(points, queries, count)
    expected, their_rows = cKDTree(points).query(queries, list(range(1, count + 1)))
    np.testing.assert_allclose(distances, expected, rtol=1e-5)
    np.testing.assert_array_equal(rows[np.isfinite(expected)], their_rows[np.isfinite(expected)])


def test_each_ray_is_reprojected_by_its_own_motion():
    rng = np.random.default_rng(1)
    motions = np.array([from_vector(rng.normal(0, 0.1, 6)) for _ in range(2)] + [np.diag([-1.0, 1, -1, 1])])
    rays, nearness, which = rng.uniform(-0.6, 0.6, (60, 2)), rng.uniform(0.1, 1, 60), np.arange(60) % 3
    view = reproject_rays(motions, rays, nearness, which)
    np.testing.assert_array_equal(view.in_front, which < 2)
    for index in range(2):
        here, nearer = (seen_from(motions[index], rays, nearness + step)[index::3] for step in (0, 1e-7))
        np.testing.assert_allclose(view.seen[index::3], here, atol=1e-12)
        np.testing.assert_allclose(view.by_depth[index::3], (nearer - here) / 1e-7, atol=1e-5)


def test_eliminating_the_depths_gives_the_step_of_the_whole_system():
    rng, count, sigma = np.random.default_rng(2), 30, 2e-3
    pose, rays, nearness = (
        from_vector(rng.normal(0, 0.1, 6)),
        rng.uniform(-0.6, 0.6, (count, 2)),
        rng.uniform(0.2, 1, count),
    )
    seen = seen_from(invert(pose), rays, nearness) + rng.normal(0, sigma, (count, 3))
    depths0 = InverseDepths(nearness + rng.normal(0, 0.01, count), np.full(count, 0.01))
    depths1 = InverseDepths(seen[:, 2], np.where(np.arange(count) % 2, 0.02, np.inf))

    def residuals(change):
        moved = seen_from(invert(pose @ from_vector(change[:6])), rays, nearness + change[6:]) - seen
        prior = (nearness + change[6:] - depths0.value) / depths0.sigma
        return np.concatenate([moved[:, :2].ravel() / sigma, moved[:, 2] / depths1.sigma, prior])

    jacobian = np.column_stack(
        [(residuals(step) - residuals(-step)) / 2e-6 for step in np.eye(6 + count) * 1e-6]
    )
    expected = np.linalg.lstsq(jacobian, -residuals(np.zeros(6 + count)), rcond=None)[0]
    system = _Linearisation(Views(rays, seen[:, :2], depths0, depths1), pose, nearness, sigma)
    step = -np.linalg.solve(system.information(np.ones(count)), system.gradients.sum(axis=0))
    depth_steps = system.depth_step - system.coupling @ step / system.depth_information
    np.testing.assert_allclose(np.append(step, depth_steps), expected, atol=1e-8)


def test_region_sums_are_a_histogram():
    rng = np.random.default_rng(3)
    rays, values = rng.normal(size=(300, 2)), rng.normal(size=(300, 4))
    expected = [np.histogram2d(rays[:, 1], rays[:, 0], 6, weights=column)[0].ravel() for column in values.T]
    np.testing.assert_allclose(region_sums(rays, values), np.transpose(expected), atol=1e-12)


@pytest.mark.parametrize("count", [1, 2, 7, 100])
def test_the_median_is_numpys(count):
    values = np.random.default_rng(count).normal(size=count)
    assert median(values) == pytest.approx(np.median(values))


@pytest.mark.parametrize("shape", [(2,), (50, 2)])
def test_correcting_rays_undoes_one_error_of_the_lens_or_one_for_each(shape):
    rng = np.random.default_rng(0)
    rays, error = rng.uniform(-1.5, 1.5, (50, 2)), rng.uniform(0.005, 0.02, shape)
    np.testing.assert_allclose(corrected(as_seen(rays, error), error), rays, atol=1e-5)
