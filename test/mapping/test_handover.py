import numpy as np
import pytest

from wam_ros.core.events import Scale
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.geometry.rigid import from_vector, invert, to_vector
from wam_ros.mapping.handover import at_carried_length

COUNT = 40


def depths(share):
    return InverseDepths(np.full(COUNT, 0.5), np.full(COUNT, 0.5 * share))


def estimate_of(pose):
    inliers = np.ones(COUNT, bool)
    return PoseEstimate(
        pose, np.eye(6) * 1e-6, Scale.RELATIVE, "essential", inliers, depths(0.1), depths(0.1)
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_step_without_depths_takes_the_carried_length_and_its_variance(seed):
    true = from_vector(np.random.default_rng(seed).normal(0, 0.4, 6))
    short, length = true.copy(), np.linalg.norm(true[:3, 3])
    short[:3, 3] /= 2
    covariance = np.eye(6) * (0.01 * length) ** 2
    found, variance = at_carried_length(estimate_of(short), InverseDepths.unknown(COUNT), true, covariance)
    np.testing.assert_allclose(to_vector(invert(true) @ found.camera0_from_camera1), 0, atol=1e-9)
    np.testing.assert_allclose(found.depths1.value, 0.25)
    along = true[:3, 3] @ true[:3, :3] / length
    assert variance == pytest.approx(0.01**2)
    assert along @ found.covariance[3:, 3:] @ along == pytest.approx((0.01 * length) ** 2)


def test_good_depths_overrule_wheels_that_slip():
    seen = estimate_of(from_vector(np.array([0, 0, 0, 0, 0, 0.3])))
    slipped = from_vector(np.array([0, 0, 0, 0, 0, 0.6]))
    assert at_carried_length(seen, depths(0.02), slipped, np.eye(6) * 1e-8)[0] is seen
