from dataclasses import replace

import numpy as np
import pytest
from builds import every_build  # noqa: F401
from bundles import DEPTH_NOISE, FOCAL, NOISE_PX, problem
from room_recordings import pose

from wam_ros.estimator.bundle import Bundle, Noise, explains
from wam_ros.estimator.depth_model import DEPTH_CAMERA
from wam_ros.estimator.equations import DOF, LENS, SHARED
from wam_ros.estimator.factors import Between, Prior
from wam_ros.estimator.lens_error import as_seen, corrected
from wam_ros.estimator.tables import Cameras
from wam_ros.geometry.rigid import angle_deg, from_vector, invert


def solved(case, *, metric=True, factors=(), lensed=None):
    seen = case.observations
    seen = seen if metric else replace(seen, inverse_depth=np.full(len(seen), np.nan))
    factors = [Prior.on_shared(np.array([0.01, 0.05, 0.05])), *factors]
    bundle = Bundle(case.landmarks, seen, np.arange(len(case.rough)) > 0, factors, lensed=lensed)
    return bundle.solve(
        Cameras.unskewed(case.rough), Noise(1 / FOCAL, 0.01), 20,
        least_noise=Noise(1e-5, 1e-5), free_offset=DEPTH_CAMERA.shows_offset(seen.inverse_depth),
    )  # fmt: skip


def positions(solution):
    return solution.cameras.pose[:, :3, 3]


@pytest.mark.parametrize(("cameras", "limit_m"), [(6, 0.002), (54, 0.01)])  # dense, and sparse
def test_recovers_metric_poses_and_the_noise(cameras, limit_m):
    case = problem(cameras)
    solution = solved(case)
    assert np.abs(positions(solution) - case.true[:, :3, 3]).max() < limit_m
    assert solution.noise.ray * FOCAL == pytest.approx(NOISE_PX, rel=0.35)
    assert solution.noise.inverse_depth == pytest.approx(DEPTH_NOISE, rel=0.35)


def test_recovers_one_cameras_poses_up_to_scale():
    case = problem(6)
    found = positions(solved(case, metric=False))
    assert np.abs(found * case.true[-1, 0, 3] / found[-1, 0] - case.true[:, :3, 3]).max() < 0.004


def test_a_disparity_offset_does_not_change_the_scale():
    case = problem(12, depths=(2, 60), offset=-0.01)  # 4% at the median depth
    assert positions(solved(case))[-1, 0] == pytest.approx(case.true[-1, 0, 3], rel=0.003)


def test_a_scene_of_one_depth_keeps_its_measured_scale():
    case = problem(12, depths=(3, 3.01))
    assert positions(solved(case))[-1, 0] == pytest.approx(case.true[-1, 0, 3], rel=0.002)


@pytest.mark.parametrize("cameras", [20, 54])  # dense, and sparse
def test_a_lenss_error_is_found_and_no_longer_bends_one_cameras_path(cameras):
    case, error = problem(cameras, turns=6), np.array([0.02, -0.03])
    landmarks, seen = (
        replace(own, ray=as_seen(own.ray, error)) for own in (case.landmarks, case.observations)
    )
    np.testing.assert_allclose(corrected(seen.ray, error), case.observations.ray, atol=1e-5)
    bent = replace(case, landmarks=landmarks, observations=seen)
    mended, stated = (solved(bent, metric=False, lensed=np.full(cameras, flag)) for flag in (True, False))
    np.testing.assert_allclose(mended.shared[LENS], error, atol=0.003)
    turns = [angle_deg(invert(case.true[-1]) @ own.cameras.pose[-1]) for own in (mended, stated)]
    assert turns[0] < turns[1] / 3


@pytest.mark.parametrize("is_radial", [True, False])
def test_a_lenss_estimate_counts_only_if_it_explains_the_residuals(is_radial):
    def bend(rays):
        ripple = 2 * NOISE_PX / FOCAL * np.sin(9 * rays)
        return as_seen(rays, np.array([0.02, -0.03])) if is_radial else rays + ripple

    case = problem(20, turns=6)
    landmarks = replace(case.landmarks, ray=bend(case.landmarks.ray))
    seen = replace(case.observations, ray=bend(case.observations.ray))
    seen = replace(seen, inverse_depth=np.full(len(seen), np.nan))
    free, prior = np.arange(20) > 0, [Prior.on_shared(np.array([0.01, 0.05, 0.05]))]
    bundles = [Bundle(landmarks, seen, free, prior, lensed=np.full(20, flag)) for flag in (True, False)]
    mended, stated = (
        own.solve(Cameras.unskewed(case.true), Noise(NOISE_PX / FOCAL, 1), 20) for own in bundles
    )
    gain = stated.equations.cost[0] - mended.equations.cost[0]
    assert gain > 20  # so the estimate would pass for significant among independent errors
    assert explains(mended.lens_gain, bundles[0].fixed_pattern(mended)) == is_radial


def test_a_rolling_shutter_is_found_and_a_global_one_is_not():
    skews = np.random.default_rng(0).normal(0, 0.008, (8, 3)) * (np.arange(8) > 0)[:, None]
    case = problem(8, skews=skews)
    solution = solved(case)
    assert np.abs(solution.cameras.skew - skews).max() < 0.002
    assert np.abs(positions(solution) - case.true[:, :3, 3]).max() < 0.003
    assert np.abs(solved(problem(8)).cameras.skew).max() < 2e-4


def test_a_link_holds_a_camera_without_tracks_and_a_wrong_one_gives_way():
    case, extra, information = problem(6), pose((0, 10, 0), (0.3, 0, 0)), 1e4 * np.eye(6)
    links = [
        Between(np.array([5, 6]), extra, information),
        Between(np.array([0, 4]), pose((20, 0, 0), (0, 3, 0)), 100 * information),
    ]
    found = positions(
        solved(replace(case, rough=np.array([*case.rough, case.rough[5] @ extra])), factors=links)
    )
    assert np.abs(found - np.array([*case.true, case.true[5] @ extra])[:, :3, 3]).max() < 0.003


def test_tracks_under_a_rolling_shutter_do_not_pull_on_all_their_cameras_together():
    """Or they would carry off a part of the map that only a weak link holds, as after darkness."""
    skews = np.random.default_rng(0).normal(0, 0.005, (6, 3))
    case = problem(6, skews=skews)
    bundle = Bundle(case.landmarks, case.observations, np.ones(6, bool))
    found = bundle.linearise(
        Cameras(case.rough, skews), np.zeros(SHARED), Noise(1 / FOCAL, 0.01), case.landmarks.inverse_depth
    )
    pulls = found.equations.gradient[:-SHARED].reshape(-1, DOF)[:, 3:6]
    together = np.einsum("nij,nj->i", case.rough[:, :3, :3], pulls)
    assert np.abs(together).max() < 1e-6 * np.abs(pulls).max()


@pytest.mark.parametrize("seed", range(3))
def test_the_kernels_gradient_and_hessian_are_its_costs_derivatives(seed):
    case, noise = problem(4, wrong=0, each=20, seed=seed), Noise(20 / FOCAL, 0.1, 0.01)
    bundle = Bundle(case.landmarks, case.observations, np.ones(4, bool), lensed=np.arange(4) != seed + 2)
    start = bundle.linearise(
        Cameras.unskewed(case.true), np.zeros(SHARED), noise, case.landmarks.inverse_depth
    ).depths.value

    def at(change):
        motions = change[:-SHARED].reshape(-1, DOF)
        cameras = Cameras(case.true @ [from_vector(motion) for motion in motions], motions[:, 6:])
        return bundle.linearise(cameras, change[-SHARED:], noise, start).equations

    steps, here = 1e-6 * np.eye(4 * DOF + SHARED), at(np.zeros(4 * DOF + SHARED))
    slopes = [(at(step).cost - at(-step).cost)[0] / 4e-6 for step in steps]
    curvatures = [(at(step).gradient - at(-step).gradient) / 2e-6 for step in steps]
    np.testing.assert_allclose(here.gradient, slopes, atol=1e-3 * np.abs(slopes).max())
    np.testing.assert_allclose(here.dense(), curvatures, atol=2e-3 * np.abs(curvatures).max())


def test_landmarks_give_together_what_they_give_one_by_one():
    """These tracks have gaps and repeats, and some lie behind a camera."""
    case, rng = problem(5, each=9, seed=1), np.random.default_rng(0)
    rows = np.arange(len(case.observations)).repeat(rng.choice(3, len(case.observations), p=(0.3, 0.6, 0.1)))
    rows = rng.permutation(rows)
    observations = case.observations[rows[np.argsort(case.observations.landmark[rows], kind="stable")]]
    cameras = Cameras(case.true.copy(), rng.normal(0, 0.01, (5, 3)))
    cameras.pose[3] = cameras.pose[3] @ from_vector([0, 1.5, 0, 0, 0, 0])

    def linearised(landmarks, observations):
        bundle = Bundle(landmarks, observations, np.arange(5) != 1, lensed=np.arange(5) != 2)
        noise = Noise(NOISE_PX / FOCAL, DEPTH_NOISE, np.inf)
        return bundle.linearise(cameras, np.array([0.01, 0.02, -0.01]), noise, landmarks.inverse_depth)

    whole, parts = linearised(case.landmarks, observations), []
    for row in range(len(case.landmarks)):
        own = observations[observations.landmark == row]
        parts.append(linearised(case.landmarks[row : row + 1], replace(own, landmark=0 * own.landmark)))
    assert 0 < np.isinf(whole.errors[:, 0]).sum() < len(observations) / 2
    for name in ("errors", "scores"):
        true = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_allclose(getattr(whole, name), true, rtol=1e-7, atol=1e-7)
    for name in ("blocks", "shared_rows", "gradient", "cost"):
        true = sum(getattr(part.equations, name) for part in parts)
        np.testing.assert_allclose(getattr(whole.equations, name), true, atol=1e-9 * np.abs(true).max())
