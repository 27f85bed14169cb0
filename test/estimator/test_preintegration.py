import gtsam
import numpy as np
import pytest

from wam_ros.estimator.preintegration import preintegrate
from wam_ros.sensors.imu_log import ImuPieces

VARIANCES = np.array([1e-3, 1e-2]) ** 2


def lively(seed):
    rng = np.random.default_rng(seed)
    readings = rng.normal(0, [1, 1, 1, 3, 3, 3]) + rng.normal(0, 0.3, (100, 6)) + (0, 0, 0, 0, 0, 9.81)
    pieces = ImuPieces(rng.uniform(0.002, 0.008, 100), readings, np.tile(VARIANCES, (100, 1)))
    return pieces, rng.normal(0, 0.05, 6)


def by_gtsam(pieces, bias):
    """GTSAM's rule is of first order, so it gets each piece in many small steps."""
    parameters = gtsam.PreintegrationParams.MakeSharedU(9.81)
    parameters.setGyroscopeCovariance(np.eye(3) * VARIANCES[0])
    parameters.setAccelerometerCovariance(np.eye(3) * VARIANCES[1])
    parameters.setIntegrationCovariance(np.zeros((3, 3)))
    summed = gtsam.PreintegratedImuMeasurements(parameters, gtsam.imuBias.ConstantBias())
    for seconds, reading in zip(pieces.seconds, pieces.readings - bias, strict=True):
        for _ in range(50):
            summed.integrateMeasurement(reading[3:], reading[:3], seconds / 50)
    return summed


@pytest.mark.parametrize("seed", range(4))
def test_the_motion_and_its_covariance_are_gtsams(seed):
    pieces, bias = lively(seed)
    ours, theirs = preintegrate(pieces, bias), by_gtsam(pieces, bias)
    assert ours.seconds == pytest.approx(theirs.deltaTij())
    np.testing.assert_allclose(ours.rotation, theirs.deltaRij().matrix(), atol=5e-5)
    np.testing.assert_allclose(ours.velocity, theirs.deltaVij(), atol=1e-3)
    np.testing.assert_allclose(ours.position, theirs.deltaPij(), atol=4e-4)

    # GTSAM's errors are those of the rotation's logarithm, then the position's, then the velocity's.
    change = np.eye(9)[[0, 1, 2, 6, 7, 8, 3, 4, 5]]
    change[:3, :3] = gtsam.Rot3.ExpmapDerivative(gtsam.Rot3.Logmap(theirs.deltaRij()))
    expected = change @ theirs.preintMeasCov() @ change.T
    sigmas = np.sqrt(expected.diagonal())
    np.testing.assert_allclose((ours.covariance - expected) / np.outer(sigmas, sigmas), 0, atol=0.01)


@pytest.mark.parametrize("seed", range(2))
def test_the_bias_jacobian_foretells_integrating_again(seed):
    pieces, bias = lively(seed)
    before = preintegrate(pieces, bias)
    for axis, change in enumerate(np.eye(6) * 1e-5):
        after = preintegrate(pieces, bias + change)
        turn = gtsam.Rot3.Logmap(gtsam.Rot3(before.rotation.T @ after.rotation))
        moved = np.concatenate([turn, after.velocity - before.velocity, after.position - before.position])
        np.testing.assert_allclose(moved / 1e-5, before.by_bias[:, axis], atol=2e-4)
