import numpy as np
import pytest
from flights import CAMERA, apart, wam
from lenses import LENSES, pixels_of
from room_recordings import INTRINSICS, SIZE, pose, truth, view, world

from wam_ros.core.config import DepthConfig
from wam_ros.core.events import Scale
from wam_ros.geometry.rigid import invert, to_vector, transform
from wam_ros.geometry.two_view import estimate_pose
from wam_ros.sensors.depth import DepthImage

PINHOLE = LENSES["pinhole"]
MOVE = pose((3, -6, 2), (0.4, -0.1, 0.15))


def matches(seed, motion=MOVE, camera=PINHOLE, *, flat=False, noise_px=0.3, count=300):
    """Pixels and depths in both views. The first quarter of the matches are wrong."""
    rng = np.random.default_rng(seed)
    rays = np.column_stack([rng.uniform(-0.5, 0.5, (count, 2)), np.ones(count)])
    points0 = rays * (3 / (rays @ (0.3, 0.1, 1)) if flat else rng.uniform(2, 6, count))[:, None]
    points1 = transform(invert(motion), points0)
    pixels0, pixels1 = pixels_of(points0, camera), pixels_of(points1, camera)
    pixels1 += rng.normal(0, noise_px, (count, 2))
    pixels1[: count // 4] = rng.uniform((0, 0), camera.size, (count // 4, 2))
    return pixels0, pixels1, *(1 / (1 / p[:, 2] + rng.normal(0, 2e-3, count)) for p in (points0, points1))


def direction_only(motion):
    result = motion.copy()
    result[:3, 3] /= np.linalg.norm(motion[:3, 3])
    return result


def nees(estimate, motion):
    """Over its degrees of freedom."""
    true = direction_only(motion) if estimate.scale == Scale.DIRECTION_ONLY else motion
    error = to_vector(invert(estimate.camera0_from_camera1) @ true)
    freedom = {Scale.METRIC: 6, Scale.DIRECTION_ONLY: 5, Scale.ROTATION_ONLY: 3}[estimate.scale]
    return error @ np.linalg.solve(estimate.covariance, error) / freedom


@pytest.mark.parametrize("camera", LENSES.values(), ids=LENSES)
def test_each_lens_gives_the_true_pose_with_and_without_depth(camera):
    pixels0, pixels1, depth0, depth1 = matches(0, camera=camera)
    mono = estimate_pose(pixels0, pixels1, camera, camera)
    assert (mono.scale, mono.model) == (Scale.DIRECTION_ONLY, "essential")
    assert np.less(apart(mono.camera0_from_camera1, direction_only(MOVE)), (0.02, 0.15)).all()
    for depths in ((depth0, depth1), (depth0, None), (None, depth1)):
        metric = estimate_pose(pixels0, pixels1, camera, camera, *depths)
        assert metric.scale == Scale.METRIC
        assert np.less(apart(metric.camera0_from_camera1, MOVE), (0.005, 0.1)).all()
        assert metric.inliers[75:].mean() > 0.95 and metric.inliers[:75].mean() < 0.05


@pytest.mark.parametrize(("turn", "noise_px"), [((4, -9, 12), 0.3), ((0, 0, 0), 0.3), ((0, 0, 0), 0.0)])
def test_without_parallax_only_rotation_is_claimed(turn, noise_px):
    estimate = estimate_pose(*matches(1, pose(turn), noise_px=noise_px)[:2], PINHOLE, PINHOLE)
    assert estimate.scale == Scale.ROTATION_ONLY
    assert np.less(apart(estimate.camera0_from_camera1, pose(turn)), (1e-12, 0.03)).all()
    np.testing.assert_array_equal(np.diag(estimate.covariance)[3:], 1e6)


def test_a_plane_gives_the_right_pose_or_none():
    rng, found = np.random.default_rng(0), 0
    for seed in range(20):
        motion = pose(rng.normal(0, 4, 3), rng.normal(0, 0.3, 3))
        if estimate := estimate_pose(*matches(seed, motion, flat=True)[:2], PINHOLE, PINHOLE):
            assert estimate.model == "homography"
            assert np.less(apart(estimate.camera0_from_camera1, direction_only(motion)), (0.1, 0.5)).all()
            found += 1
    assert found >= 5  # two poses explain the other planes equally


@pytest.mark.parametrize("count", [0, 4, 20, 400])
def test_chance_matches_give_no_pose(count):
    rng = np.random.default_rng(count)
    pixels, depths = rng.uniform((0, 0), PINHOLE.size, (2, count, 2)), rng.uniform(1, 5, (2, count))
    assert estimate_pose(*pixels, PINHOLE, PINHOLE) is None
    assert estimate_pose(*pixels, PINHOLE, PINHOLE, *depths) is None


def test_chance_clusters_that_each_move_alike_give_no_pose(monkeypatch):
    def poses():
        for rng in map(np.random.default_rng, range(10)):
            patches = rng.uniform(-14, 14, (6, 14, 2))
            centres = rng.uniform(60, np.subtract(PINHOLE.size, 60), (2, 6, 1, 2))
            pixels = (centres + patches + rng.normal(0, 0.3, (2, 6, 14, 2))).reshape(2, -1, 2)
            yield estimate_pose(*pixels, PINHOLE, PINHOLE)

    assert not any(poses())
    monkeypatch.setattr("wam_ros.geometry.two_view._MIN_EVIDENCE", 0)
    assert any(poses())


def test_matches_at_one_spot_or_not_finite_give_no_pose():
    for value in (100.0, np.nan):
        pixels = np.full((50, 2), value)
        assert estimate_pose(pixels, pixels, PINHOLE, PINHOLE, np.ones(50), np.ones(50)) is None


@pytest.mark.parametrize(("motion", "columns"), [(MOVE, 4), (MOVE, 2), (pose((4, -9, 12)), 2)])
@pytest.mark.parametrize("noise_px", [0.1, 0.4])
def test_covariances_follow_the_noise(motion, columns, noise_px):
    problems = (matches(seed, motion, noise_px=noise_px, count=160)[:columns] for seed in range(25))
    ratios = [nees(estimate_pose(*given[:2], PINHOLE, PINHOLE, *given[2:]), motion) for given in problems]
    assert 0.5 < np.mean(ratios) < 2


def test_covariances_are_honest_for_wams_matches_on_generated_scenes():
    rng, ratios = np.random.default_rng(0), {"mono": [], "depth": [], "rotation": []}
    for index in range(0, 60, 2):
        first, move = view(index), pose(rng.normal(0, 4, 3), rng.normal(0, 0.15, 3))
        encoded = wam().encode(first.image)
        for motion, names in ((move, ("mono", "depth")), (pose(rng.normal(0, 4, 3)), ("rotation",))):
            second = world().render(truth(index) @ motion, INTRINSICS, SIZE)
            found = wam().match(encoded, wam().encode(second.image))
            points = found.points0, found.points1
            depths = [
                DepthImage(v.depth_m, SIZE, DepthConfig()).at(p)
                for v, p in zip((first, second), points, strict=True)
            ]
            for name in names:
                if estimate := estimate_pose(*points, CAMERA, CAMERA, *(depths if name == "depth" else ())):
                    ratios[name].append(nees(estimate, motion))
    for name, values in ratios.items():
        assert len(values) >= 25 and 0.5 < np.mean(values) < 2, name
