from dataclasses import replace

import gtsam
import numpy as np
import pytest
from bundles import FOCAL, NOISE_PX, problem

from wam_ros.estimator.quadratic import Quadratic
from wam_ros.estimator.window import SlidingWindow
from wam_ros.geometry.rigid import invert, to_vector

CAMERAS = 12


def slid(case, size, *, metric=True):
    """The window after it has passed over every camera."""
    window, seen = SlidingWindow(FOCAL, 0.3), case.observations
    seen = seen if metric else replace(seen, inverse_depth=np.full(len(seen), np.nan))
    window.add_first_keyframe(0, case.true[0])
    for camera in range(1, len(case.true)):
        if len(window.keyframes) == size:
            window.marginalise_oldest()
        window.add_keyframe(
            camera, window.poses[camera - 1] @ invert(case.true[camera - 1]) @ case.rough[camera]
        )
        fresh = case.landmarks[case.landmarks.host == camera - 1]
        window.add_landmarks(fresh)
        window.observe(seen[(seen.camera == camera - 1) & np.isin(seen.landmark, fresh.id)])
        window.observe(seen[(seen.camera == camera) & np.isin(seen.landmark, window.landmarks.id)])
        window.optimise(3 / FOCAL)
        if not metric and camera == 1:
            window.hold_scale(0, 1)
    return window


def gtsams_optimum(case, baseline):
    """One camera's batch problem from the raw observations, with 3D points and the same unit."""
    graph, start, lens = gtsam.NonlinearFactorGraph(), gtsam.Values(), gtsam.Cal3_S2()
    seen, landmarks, sigma = case.observations, case.landmarks, gtsam.noiseModel.Isotropic.Sigma
    for camera, pose in enumerate(case.true):
        start.insert(camera, gtsam.Pose3(pose))
    for landmark, camera, ray, measured in zip(
        seen.landmark, seen.camera, seen.ray, seen.inverse_depth, strict=True
    ):
        is_host, key = camera == landmarks.host[landmark], 1000 + int(landmark)
        noise = sigma(2, NOISE_PX / FOCAL * (0.01 if is_host else 1))  # a host's pixel defines its landmark
        graph.add(gtsam.GenericProjectionFactorCal3_S2(ray, noise, int(camera), key, lens))
        if is_host:
            start.insert(key, case.true[camera][:3] @ np.append(np.append(ray, 1) / measured, 1))
    graph.add(gtsam.PriorFactorPose3(0, gtsam.Pose3(case.true[0]), sigma(6, 1e-6)))
    graph.add(gtsam.RangeFactorPose3(0, 1, baseline, sigma(1, 1e-4)))
    result = gtsam.LevenbergMarquardtOptimizer(graph, start).optimize()
    return [result.atPose3(camera).matrix() for camera in range(len(case.true))]


def test_marginalising_ends_at_gtsams_batch_optimum():
    """Ours has a robust kernel and skews, so it is not the same: but far nearer than the truth is."""
    ours, theirs = [], []
    for seed in range(3):
        case = problem(CAMERAS, wrong=0, each=40, seed=seed)
        pose = slid(case, 5, metric=False).poses[CAMERAS - 1]
        optimum = gtsams_optimum(case, np.linalg.norm(case.true[1, :3, 3]))[-1]
        for errors, other in ((ours, pose), (theirs, case.true[-1])):
            # The direction of the whole way and the orientation do not depend on the unit.
            ways = [each[:3, 3] / np.linalg.norm(each[:3, 3]) for each in (other, optimum)]
            errors.append(np.append(to_vector(invert(other) @ optimum)[:3], ways[0] - ways[1]))
    assert np.linalg.norm(ours) < 0.5 * np.linalg.norm(theirs)


def test_marginalising_changes_nothing_against_keeping_every_keyframe():
    case = problem(CAMERAS)
    short, whole = slid(case, 5), slid(case, CAMERAS)
    assert len(short.keyframes) == 5 and len(short.observations) < len(whole.observations) / 2
    np.testing.assert_allclose(short.poses[CAMERAS - 1], whole.poses[CAMERAS - 1], atol=3e-4)
    np.testing.assert_allclose(short.poses[CAMERAS - 1], case.true[-1], atol=3e-3)


def test_the_covariance_is_the_real_scatter():
    misfits = []
    for seed in range(12):
        case = problem(7, seed=seed)
        window = slid(case, 5)
        error = to_vector(
            invert(invert(window.poses[5]) @ window.poses[6]) @ invert(case.true[5]) @ case.true[6]
        )
        misfits.append(error @ np.linalg.solve(window.relative_covariance(5, 6), error) / 6)
    assert 0.25 < np.mean(misfits) < 2


def test_wrong_observations_are_dropped_and_depths_are_handed_on():
    case = problem(6)
    window, seen = slid(case, 6), case.observations
    assert len(window.observations) == pytest.approx(len(seen) * (1 - 0.05 * 0.7), rel=0.015)
    last = seen[seen.camera == 5]
    depths = window.depths_in({5: last.landmark})[5]
    assert np.median(np.abs(depths.value - last.inverse_depth)) < 1e-3 and depths.sharp.all()


def test_loosening_along_a_step_adds_its_variance_and_keeps_the_mean():
    rng = np.random.default_rng(0)
    root, step, mean = rng.normal(size=(5, 5)), rng.normal(size=5), rng.normal(size=5)
    hessian = root @ root.T
    loosened = Quadratic({"x": np.zeros(5)}, hessian, -hessian @ mean).loosened_along(step)
    np.testing.assert_allclose(np.linalg.inv(loosened.hessian), np.linalg.inv(hessian) + np.outer(step, step))
    np.testing.assert_allclose(np.linalg.solve(loosened.hessian, -loosened.gradient), mean)


def test_keyframes_beyond_a_blind_stretch_are_held_once_the_earlier_ones_have_left():
    """Nothing else would fix where they are as a whole, and errors of linearising would move them."""
    case = problem(CAMERAS)
    seen = case.observations
    is_across = (case.landmarks.host[seen.landmark] < 5) & (seen.camera >= 5)
    window = slid(replace(case, observations=seen[~is_across]), 5)
    window.add_anchor(-1, case.true[0], np.zeros(3), lensed=False)
    assert np.sqrt(window.relative_covariance(-1, CAMERAS - 1).diagonal()).max() < 0.01
