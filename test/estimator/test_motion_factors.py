"""Each factor is zero on a true motion, and its Jacobian foretells what moving its variables does."""

import numpy as np
import pytest
from builds import every_build  # noqa: F401
from sightings import IMU_FROM_CAMERA, START_NS, flight

from wam_ros.core.motion import ImuCalibration, Mounts
from wam_ros.estimator.motion_factors import COLUMNS, Kind, Readings, camera_factor, drift_factor, linearise
from wam_ros.estimator.motion_state import Sighting
from wam_ros.estimator.quadratic import moved, with_pose
from wam_ros.geometry.rigid import from_vector, invert
from wam_ros.scenes.motion_sensors import imu_samples, wheel_samples
from wam_ros.scenes.paths import drive_pose
from wam_ros.scenes.simulation import BASE_FROM_CAMERA
from wam_ros.sensors.motion_sensors import MotionSensors

TIMES_S, UNITS, LATE_S, BIAS = (0.3, 0.6), 0.4, 0.004, np.array([0.01, -0.02, 0.03, 0.1, 0.05, -0.1])
GAINS = np.log([1.02, 0.95, 1.05])  # of the accelerometer, and of the wheels' turn and travel
WHEELS_LATE_S, RATE_GAINS = 0.02, np.array([1.02, 0.97, 1.01])
TRUE = with_pose(IMU_FROM_CAMERA, LATE_S, BIAS, GAINS, WHEELS_LATE_S, np.log(RATE_GAINS))
BEHIND = from_vector(np.array([0, 3.0, 0, 0.1, 0, -0.4]))


def drive(time_s):
    return drive_pose(time_s) @ BASE_FROM_CAMERA


def true_nodes(path):
    def imu_at(time_s):
        return (path(time_s - LATE_S) @ invert(IMU_FROM_CAMERA))[:3, 3]  # when the readings begin and end

    return np.array(
        [with_pose(path(at), (imu_at(at + 1e-4) - imu_at(at - 1e-4)) / 2e-4, np.log(UNITS)) for at in TIMES_S]
    )


def case(kind):
    """The readings are summed under a calibration that is a little off, as in the window."""
    path, sensors = drive if kind == Kind.WHEELS else flight, MotionSensors()
    sensors.mounts = Mounts(BASE_FROM_CAMERA, ImuCalibration(IMU_FROM_CAMERA))
    if kind == Kind.CAMERA:
        motion = invert(path(TIMES_S[0])) @ path(TIMES_S[1]) @ BEHIND
        motion[:3, 3] *= UNITS
        ends = tuple(Sighting(0, np.eye(4), np.eye(6), 1.0, mount) for mount in (np.eye(4), BEHIND))
        return camera_factor(motion, ends, np.eye(6) * 1e-8), true_nodes(path)
    if kind == Kind.DRIFT:
        return drift_factor(1e-5), true_nodes(path)
    if kind == Kind.WHEELS:
        turn, travel = np.exp(GAINS[1:])
        samples = wheel_samples(
            lambda at: drive_pose(at - WHEELS_LATE_S), 1, start_ns=START_NS, scale=travel, turn_scale=turn
        )
    else:
        exact = imu_samples(lambda at: path(at - LATE_S) @ invert(IMU_FROM_CAMERA), 1, start_ns=START_NS)
        samples = (
            type(own)(
                own.stamp_ns,
                (own.angular_velocity + BIAS[:3]) * RATE_GAINS,
                own.acceleration * np.exp(GAINS[0]) + BIAS[3:],
            )
            for own in exact
        )
    assert not [notice for sample in samples for notice in sensors.add(sample)]
    stamps = tuple(START_NS + round(at * 1e9) for at in TIMES_S)
    (factor,) = Readings.between(
        sensors, stamps, with_pose(IMU_FROM_CAMERA, 0.0, 0.8 * BIAS, np.zeros(7))
    ).factors
    return factor, true_nodes(path)


def errors_at(factor, nodes, calibration):
    errors, jacobians = linearise([factor], np.array([(0, 1)]), nodes, calibration)
    return errors[0], jacobians[0]


@pytest.mark.parametrize("kind", Kind)
def test_the_truth_leaves_a_tenth_of_the_noise_and_an_error_shows(kind):
    factor, nodes = case(kind)
    assert np.abs(errors_at(factor, nodes, TRUE)[0]).max() < 0.15
    nodes[1] = moved(nodes[1], np.full(10, 0.05))
    assert np.abs(errors_at(factor, nodes, TRUE)[0]).max() > 3


@pytest.mark.parametrize("kind", Kind)
def test_the_jacobian_foretells_a_change_of_every_variable(kind):
    (factor, nodes), rng = case(kind), np.random.default_rng(0)
    nodes = np.array([moved(node, rng.normal(0, 0.02, 10)) for node in nodes])
    errors, jacobian = errors_at(factor, nodes, TRUE)
    for change in np.eye(COLUMNS) * 1e-5:
        after = np.array([moved(nodes[0], change[:10]), moved(nodes[1], change[10:20])])
        found = errors_at(factor, after, moved(TRUE, change[20:]))[0] - errors
        np.testing.assert_allclose(found, jacobian @ change, atol=1e-8 * np.abs(jacobian).max())
