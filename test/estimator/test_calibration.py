"""What the window finds of its sensors, against what was simulated."""

import re
from dataclasses import replace

import numpy as np
import pytest
from sightings import (
    BIASES,
    IMU_FROM_CAMERA,
    changed,
    drive,
    flight,
    fly,
    glide,
    imu_of,
    rest,
    together,
    wheels_of,
)

from wam_ros.estimator.motion_state import SENSORS
from wam_ros.geometry.rigid import from_vector, invert, to_vector

IMU = frozenset(SENSORS[:2])


def surge(time_s):
    return drive(time_s + 0.6 * np.sin(1.3 * time_s))


@pytest.mark.parametrize("units", [0.05, 3.0])
def test_three_seconds_of_flight_give_one_camera_its_scale_and_up(units):
    flown = fly(flight, imu_of(flight), seconds=3.6, units=units)
    assert flown.last.units == pytest.approx(units, rel=0.04) and flown.tilt_deg() < 1


@pytest.mark.parametrize("path", [glide, rest])
def test_a_steady_motion_gives_up_and_no_scale(path):
    flown = fly(path, imu_of(path), seconds=6, units=0.5)
    assert flown.last.log_units_sigma == np.inf and flown.tilt_deg() < 1 and not flown.said


@pytest.mark.parametrize("units", [None, 0.4])
@pytest.mark.parametrize(("degrees", "late_s"), [(0, 0.0), (10, -0.045), (5, 0.06), (0, -0.2)])
def test_the_mount_the_time_offset_and_the_biases_are_found_within_their_sigmas(units, degrees, late_s):
    """The limits are what a user of Kalibr expects: half a degree, and a millisecond or two."""
    wrong = IMU_FROM_CAMERA @ from_vector(np.append(np.radians(degrees), [0, 0, 0.005 * degrees, 0, 0]))
    samples = changed(imu_of(flight), stamp_ns=lambda stamp: stamp + round(late_s * 1e9))
    flown = fly(flight, samples, imu=wrong, units=units)
    found = flown.last.calibration
    errors = {
        "imu_from_camera": to_vector(invert(IMU_FROM_CAMERA) @ found["imu_from_camera"].value),
        "imu_time_offset_s": found["imu_time_offset_s"].value - late_s,
        "gyroscope_bias_rad_s": found["gyroscope_bias_rad_s"].value - BIASES[:3],
        "accelerometer_bias_m_s2": found["accelerometer_bias_m_s2"].value - BIASES[3:],
    }
    assert all((np.abs(error) < 4 * found[name].sigma).all() for name, error in errors.items())
    turn, shift = np.linalg.norm(errors["imu_from_camera"].reshape(2, 3), axis=1)
    assert turn < np.radians(0.5) and shift < 0.015 and abs(errors["imu_time_offset_s"]) < 0.002
    assert flown.tilt_deg() < 0.5 and set(flown.used(4)) == {IMU}


def test_a_motors_hum_says_nothing_of_the_time_offset():
    humming = [
        replace(own, angular_velocity=own.angular_velocity + 0.1 * np.sin(1.93 * index + np.arange(3)))
        for index, own in enumerate(imu_of(rest))
    ]
    assert fly(rest, humming, seconds=6).last.calibration["imu_time_offset_s"].sigma > 0.03


def test_what_the_motion_does_not_show_keeps_a_wide_sigma():
    found = fly(rest, imu_of(rest), seconds=4).last.calibration
    assert (
        found["imu_from_camera"].sigma[:3].min() > np.radians(3) and found["imu_time_offset_s"].sigma > 0.03
    )


def test_the_wheels_gains_are_found():
    found = fly(drive, wheels_of(drive, scale=1.08, turn_scale=0.93)).last.calibration
    assert found["wheel_travel_gain"].value == pytest.approx(1.08, abs=0.02)
    assert found["wheel_turn_gain"].value == pytest.approx(0.93, abs=0.02)


@pytest.mark.parametrize("late_s", [-0.06, 0.08, 0.3])
def test_the_wheels_delay_is_found_and_costs_one_camera_no_scale(late_s):
    wheels = changed(wheels_of(surge), stamp_ns=lambda stamp: stamp + round(late_s * 1e9))
    last = fly(surge, wheels, units=0.4, base=True).last
    assert last.calibration["wheel_time_offset_s"].value == pytest.approx(late_s, abs=0.03)
    assert last.units == pytest.approx(0.4, rel=0.03)


@pytest.mark.parametrize("gain", [0.85, 1.15])
def test_a_gross_gain_of_the_accelerometer_is_found_once_it_tilts(gain):
    last = fly(flight, changed(imu_of(flight), acceleration=lambda a: gain * a), units=0.4).last
    assert last.calibration["accelerometer_gain"].value == pytest.approx(gain, abs=0.02)
    assert last.units == pytest.approx(0.4, rel=0.04)


@pytest.mark.parametrize("gains", [(1.02, 0.98, 1.01), (1.08, 1.08, 1.08), (1, 1, 0.85)])
def test_the_gyroscopes_gains_are_found_and_cost_one_camera_no_scale(gains):
    flown = fly(flight, changed(imu_of(flight), angular_velocity=lambda rate: rate * gains), units=0.4)
    np.testing.assert_allclose(flown.last.calibration["gyroscope_gain"].value, gains, atol=0.005)
    assert flown.last.units == pytest.approx(0.4, rel=0.04) and set(flown.used(4)) == {IMU}


@pytest.mark.parametrize("bias", [-0.8, 0.4, 0.8])
def test_a_bias_along_gravity_that_data_sheets_allow_is_not_taken_for_a_gain(bias):
    up = IMU_FROM_CAMERA[:3, :3] @ drive(0)[2, :3]
    samples = changed(imu_of(surge), acceleration=lambda a: a + bias * up)
    assert fly(surge, samples, units=0.4).last.units == pytest.approx(0.4, rel=0.04)


def test_a_shaken_imu_gives_no_scale_that_it_does_not_know():
    noise = np.random.default_rng(0)
    flown = fly(surge, changed(imu_of(surge), acceleration=lambda a: a + noise.normal(0, 3, 3)), units=0.4)
    assert all(abs(np.log(each.units / 0.4)) < 3.5 * each.log_units_sigma for each in flown.footings.values())
    assert flown.last.estimate.sensors >= IMU and not flown.said


def test_wheels_of_half_the_size_are_named_and_take_nothing_from_the_depth():
    flown = fly(drive, wheels_of(drive, scale=0.5))
    assert re.search(r"wheels' distances are 0\.[45]", flown.said) and flown.last.units == pytest.approx(
        1, abs=0.01
    )


def test_wheels_give_one_camera_its_metres_though_they_slip():
    flown = fly(drive, wheels_of(drive, slips=[(1, 1.5, 1.0), (6, 7, 1.0)]), units=0.3)
    assert flown.last.units == pytest.approx(0.3, rel=0.02) and "wheels" in flown.last.estimate.sensors


def test_gravity_overrules_wheels_of_the_wrong_size():
    flown = fly(drive, together(imu_of(drive), wheels_of(drive, scale=2.0)), units=0.3, seconds=13)
    assert flown.last.units == pytest.approx(0.3, rel=0.05) and "wheels' distances are 2" in flown.said


def apart(samples):
    """As a RealSense gives them: two streams, one of them slow."""
    gyroscope = [replace(each, acceleration=None) for each in samples]
    return together(gyroscope, [replace(each, angular_velocity=None) for each in samples[::3]])


STREAMS = {
    "apart": apart,
    "disordered": lambda samples: [samples[index ^ 5] for index in range(len(samples))],
    "repeated": lambda samples: [each for each in samples for _ in range(2)],
    "gaps": lambda samples: [own for at, own in enumerate(samples) if at % 150 > 30 and not 1000 < at < 1300],
}


@pytest.mark.parametrize("stream", STREAMS)
def test_an_untidy_stream_is_used(stream):
    flown = fly(flight, STREAMS[stream](imu_of(flight)))
    assert flown.tilt_deg() < 0.4 and set(flown.used(2)) == {IMU}


def test_a_saturated_gyroscope_is_weighed_down_and_kept():
    def spin(time_s):
        return flight(time_s) @ from_vector(np.array([0, 1.5 * np.tanh(4 * (time_s - 6)), 0, 0, 0, 0]))

    flown = fly(spin, changed(imu_of(spin), angular_velocity=lambda rate: rate.clip(-2, 2)), seconds=8)
    assert flown.tilt_deg() < 1 and not flown.said
