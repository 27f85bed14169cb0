"""The initialiser and the filter on true poses with noise, without images."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from wam_ros.core.motion import ImuCalibration, ImuNoise, ImuSample, Mounts
from wam_ros.fusion.imu_checks import ImuFaultError
from wam_ros.fusion.initialiser import Sighting, initialise
from wam_ros.fusion.motion_sensors import MotionSensors
from wam_ros.fusion.state import BIAS, POSE, TIME_OFFSET, VELOCITY, WHEEL_GAINS
from wam_ros.geometry.rigid import from_vector, invert, make_pose, to_vector
from wam_ros.geometry.similarity import rigid_part, with_scale
from wam_ros.scenes.motion_sensors import imu_samples, wheel_samples
from wam_ros.scenes.paths import drive_pose
from wam_ros.scenes.simulation import BASE_FROM_CAMERA

IMU_FROM_CAMERA = from_vector(np.array([0.3, -1.2, 0.8, 0.05, -0.08, 0.03]))
MAP_FROM_WORLD = from_vector(np.array([0.7, 0.2, -0.4, 1, 2, 3]))
BIASES = np.array([0.02, -0.04, 0.06, 0.08, -0.05, 0.1])
SIGMAS = np.repeat([5e-4, 1e-3], 3)


def flight(time_s):
    return from_vector(np.sin(time_s * np.array([1.1, 1.7, 0.8, 1.9, 1.3, 2.3]) + np.arange(6)) * 0.4)


def glide(time_s):
    return make_pose(np.eye(3), (0.5 * time_s, 0, 0))


def drive(time_s):
    return drive_pose(time_s) @ BASE_FROM_CAMERA


@cache
def imu_of(path):
    return list(
        imu_samples(
            lambda time_s: path(time_s) @ invert(IMU_FROM_CAMERA), 11, noise=ImuNoise(5e-4, 5e-3, 0, 0),
            gyroscope_bias=BIASES[:3], accelerometer_bias=BIASES[3:],
        )
    )  # fmt: skip


def sensors_with(samples, imu_from_camera=IMU_FROM_CAMERA):
    sensors = MotionSensors()
    sensors.mounts = Mounts(BASE_FROM_CAMERA, ImuCalibration(imu_from_camera))
    assert not [notice for sample in samples for notice in sensors.add(sample)]
    return sensors


def sightings(path, start_s, end_s, step_s=0.15, units=1.0, late_s=0.0):
    rng, sigmas = np.random.default_rng(0), SIGMAS * np.repeat([1, units], 3)
    return [
        Sighting(
            round((time_s - late_s) * 1e9),
            rigid_part(with_scale(MAP_FROM_WORLD, units) @ path(time_s)) @ from_vector(rng.normal(0, sigmas)),
            np.diag(sigmas**2),
        )
        for time_s in np.arange(start_s, end_s, step_s)
    ]


def filtered(sensors, poses, *, metric=True, use_imu=True):
    """The last state, and each pose's misfit before it was taken in."""
    state, misfits = initialise(poses[:45:3], sensors, metric=metric, use_imu=use_imu).state, []
    for before, now in pairwise(poses):
        state = sensors.carry(state, before.stamp_ns, now.stamp_ns, use_imu=use_imu).best_for(
            now.pose, now.covariance
        )
        misfits.append(state.misfit(now.pose, now.covariance))
        state = state.corrected(now.pose, now.covariance, 0.05)[0]
    return state, np.array(misfits)


def tilt_deg(up):
    return np.degrees(np.arccos(up @ MAP_FROM_WORLD[:3, 2]))


@pytest.mark.parametrize("start_s", [0.5, 3.0, 7.0])
@pytest.mark.parametrize("units", [0.05, 3.0])
def test_two_seconds_of_flight_give_one_camera_its_scale_and_up(start_s, units):
    poses = sightings(flight, start_s, start_s + 2, units=units)
    start = initialise(poses, sensors_with(imu_of(flight)), metric=False, use_imu=True)
    assert start.state.units == pytest.approx(units, rel=0.04) and tilt_deg(start.up) < 1


def test_a_steady_glide_gives_up_and_no_scale():
    start = initialise(sightings(glide, 1, 6), sensors_with(imu_of(glide)), metric=False, use_imu=True)
    assert start.state is None and tilt_deg(start.up) < 1


def test_the_filter_finds_biases_time_offset_scale_and_velocity_and_is_as_sure_as_it_should_be():
    poses = sightings(flight, 0.5, 10.01, 0.05, units=0.4, late_s=0.03)
    state, misfits = filtered(sensors_with(imu_of(flight)), poses, metric=False)
    expected = (BIASES.reshape(2, 3) @ IMU_FROM_CAMERA[:3, :3]).ravel()
    assert (np.abs(state.values[BIAS] - expected) < np.repeat([1e-3, 0.02], 3)).all()
    assert state.values[TIME_OFFSET] == pytest.approx(0.03, abs=1e-3)
    assert state.units == pytest.approx(0.4, rel=0.005) and tilt_deg(state.up) < 0.2
    np.testing.assert_allclose(state.twist, to_vector(invert(flight(10)) @ flight(10.0001)) * 1e4, atol=0.025)
    assert 3 < misfits[20:].mean() < 7  # χ² of six degrees of freedom, less for the errors of a map


def test_a_second_without_the_camera_ends_within_the_stated_uncertainty():
    sensors, poses = sensors_with(imu_of(flight)), sightings(flight, 0.5, 8.01, 0.05)
    state = sensors.carry(filtered(sensors, poses)[0], 8 * 10**9, 9 * 10**9, use_imu=True).state
    assert np.linalg.norm((state.pose - MAP_FROM_WORLD @ flight(9))[:3, 3]) < 0.02
    assert state.misfit(MAP_FROM_WORLD @ flight(9), np.zeros((6, 6))) < 17
    assert np.sqrt(state.covariance[POSE, POSE].diagonal()[3:]).max() < 0.02


def apart(samples):
    """As a RealSense gives them: two streams, one of them slow."""
    halves = [replace(each, acceleration=None) for each in samples]
    halves += [replace(each, angular_velocity=None) for each in samples[::3]]
    return sorted(halves, key=lambda each: each.stamp_ns)


FAULTS = {
    "apart": apart,
    "disordered": lambda samples: [samples[index ^ 5] for index in range(len(samples))],
    "repeated": lambda samples: [each for each in samples for _ in range(2)],
    "gaps": lambda samples: [
        each for index, each in enumerate(samples) if index % 150 > 30 and not 1000 < index < 1300
    ],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_stream_is_survived(fault):
    state, misfits = filtered(sensors_with(FAULTS[fault](imu_of(flight))), sightings(flight, 0.5, 10, 0.05))
    assert tilt_deg(state.up) < 0.4 and misfits.max() < 28


def test_a_saturated_gyroscope_is_not_believed():
    def spin(time_s):
        return flight(time_s) @ from_vector(np.array([0, 0, 1.5 * np.tanh(4 * (time_s - 6)), 0, 0, 0]))

    samples = [replace(each, angular_velocity=each.angular_velocity.clip(-2, 2)) for each in imu_of(spin)]
    state, misfits = filtered(sensors_with(samples), sightings(spin, 0.5, 8, 0.05))
    assert tilt_deg(state.up) < 1 and misfits.max() < 28


@pytest.mark.parametrize("reading", [[np.nan, 0, 0], [1e30, 0, 0], [1.0, 2.0]])
def test_an_impossible_reading_is_named(reading):
    (notice,) = MotionSensors().add(ImuSample(1, np.array(reading), None))
    assert notice.stream == "imu"


@pytest.mark.parametrize(
    ("gains", "turn", "named"),
    [
        ((57.3, 1), 0, "in degrees"),
        ((1, 1 / 9.81), 0, "in g"),
        ((1, 1), np.pi / 2, r"mount were (8|9)\d° off"),
    ],
)
def test_wrong_units_and_a_wrong_mount_are_named(gains, turn, named):
    samples = [
        ImuSample(s.stamp_ns, s.angular_velocity * gains[0], s.acceleration * gains[1])
        for s in imu_of(flight)
    ]
    sensors = sensors_with(samples, IMU_FROM_CAMERA @ from_vector(np.array([turn, 0, 0, 0, 0, 0])))
    with pytest.raises(ImuFaultError, match=named):
        initialise(sightings(flight, 1, 4), sensors, metric=True, use_imu=True)


def test_wheels_give_one_camera_its_metres_though_they_slip():
    sensors = sensors_with(wheel_samples(drive_pose, 11, turn_scale=1.04, slips=[(1, 1.5, 1.0), (6, 7, 1.0)]))
    state, _ = filtered(sensors, sightings(drive, 0.5, 10, 0.05, units=0.3), metric=False, use_imu=False)
    assert state.units == pytest.approx(0.3, rel=0.02)
    assert np.exp(state.values[WHEEL_GAINS][0]) == pytest.approx(1.04, abs=0.015)


def test_an_imu_tells_that_the_wheels_slip():
    sensors = sensors_with([*imu_of(drive), *wheel_samples(drive_pose, 11, slips=[(6, 7, 1.0)])])
    state = filtered(sensors, sightings(drive, 0.5, 5.51, 0.05))[0]
    sound = sensors.carry(state, 5_500_000_000, 6 * 10**9, use_imu=True)
    spinning = sensors.carry(sound.state, 6 * 10**9, 6_200_000_000, use_imu=True)
    assert sound.by_wheels and not sound.slipping and spinning.slipping
    speed = np.linalg.norm((drive(6.201) - drive(6.2))[:3, 3]) * 1e3
    assert np.linalg.norm(spinning.state.values[VELOCITY]) == pytest.approx(speed, abs=0.06)
