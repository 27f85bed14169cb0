import cv2
import numpy as np
import pytest

from wam_ros.geometry.camera import project
from wam_ros.geometry.self_calibration import estimate_lens

SIZE = 640, 360


def matched(focal, distortion, turn_rad, count=12):
    """Noisy views of random points through OpenCV's own lens model, with a tenth of the matches wrong."""
    rng, matrix = np.random.default_rng(0), np.array([[focal, 0, 319.5], [0, focal, 179.5], [0, 0, 1]])
    for _ in range(count):
        rays = rng.uniform(-0.5, 0.5, (200, 2)) * SIZE / focal
        points = np.column_stack([rays, np.ones(200)]) * rng.uniform(2, 6, (200, 1))
        motions = (np.zeros(3), np.zeros(3)), (rng.normal(0, turn_rad, 3), rng.normal(0, 0.2, 3))
        first, second = (
            cv2.projectPoints(points, *m, matrix, np.array(distortion))[0][:, 0] for m in motions
        )
        second[:20] = rng.uniform(0, SIZE, (20, 2))
        inside = ((second > 0) & (second < SIZE)).all(1)
        yield first[inside], second[inside] + rng.normal(0, 0.3, (inside.sum(), 2))


@pytest.mark.parametrize(("focal", "k1", "k2"), [(380.0, -0.25, 0.07), (500.0, 0.05, 0.0), (900.0, 0.0, 0.0)])
def test_the_lens_is_found(focal, k1, k2):
    lens = estimate_lens(list(matched(focal, (k1, k2, 0, 0), 0.12)), SIZE)
    assert lens.calibration.fx == pytest.approx(focal, rel=0.02) and lens.focal_sigma < 0.02
    x = 250 / focal
    true_px = 319.5 + 250 * (1 + k1 * x**2 + k2 * x**4)
    assert project(lens.calibration, np.array([[x, 0]]))[0, 0] == pytest.approx(true_px, abs=4)


def test_a_camera_that_never_turns_or_matches_nothing_keeps_the_guess():
    rng = np.random.default_rng(0)
    for pairs in (list(matched(380.0, (0.0,) * 4, 0.0)), [tuple(rng.uniform(0, 360, (2, 99, 2)))] * 5, []):
        lens = estimate_lens(pairs, SIZE)
        assert lens.focal_sigma is None and lens.calibration.fx == pytest.approx(512)
