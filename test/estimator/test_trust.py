"""A faulty sensor is left out and named, from its first sample or later, and is used again once sound."""

import re

import numpy as np
import pytest
from sightings import (
    IMU_FROM_CAMERA,
    MAP_FROM_WORLD,
    START_NS,
    UPRIGHT,
    changed,
    drive,
    flight,
    fly,
    imu_of,
    rest,
    together,
    wheels_of,
)

from wam_ros.core.motion import ImuNoise, ImuSample
from wam_ros.geometry.rigid import from_vector, invert, make_pose
from wam_ros.scenes.motion_sensors import imu_samples
from wam_ros.scenes.simulation import BASE_FROM_CAMERA
from wam_ros.sensors.motion_sensors import MotionSensors

MIRROR = np.diag([1.0, -1, 1, 1])
IMU_FAULTS = {
    "degrees": ("gyroscope", r"are 5\d.\d times", {"angular_velocity": np.degrees}),
    "negated rate": ("gyroscope", "wrong sign", {"angular_velocity": np.negative}),
    "swapped rates": ("gyroscope", "x and y axes swapped", {"angular_velocity": lambda w: w[[1, 0, 2]]}),
    "stuck rate": ("gyroscope", "repeat one value", {"angular_velocity": lambda _: np.full(3, 0.01)}),
    "in g": ("accelerometer", "in g", {"acceleration": lambda a: a / 9.81}),
    "negated force": ("accelerometer", "wrong sign", {"acceleration": np.negative}),
    "swapped forces": ("accelerometer", "x and z axes swapped", {"acceleration": lambda a: a[[2, 1, 0]]}),
    "dead axis": ("accelerometer", "repeat one value in y", {"acceleration": lambda a: a * (1, 0, 1)}),
    "stuck force": ("accelerometer", "repeat one value", {"acceleration": lambda _: np.array([0, 0, 9.8])}),
}
WHEEL_FAULTS = {
    "stuck": ("repeat one value", lambda _: np.eye(4)),
    "turned the wrong way": ("turns have the wrong sign", lambda pose: MIRROR @ pose @ MIRROR),
    "backwards": ("distances have the wrong sign", lambda pose: make_pose(pose[:3, :3], -pose[:3, 3])),
    "in feet": (r"distances are 3.\d* times", lambda pose: make_pose(pose[:3, :3], pose[:3, 3] / 0.3048)),
}


@pytest.mark.parametrize("since_s", [0, 4])
@pytest.mark.parametrize("fault", IMU_FAULTS)
def test_a_faulty_half_of_an_imu_is_named_left_out_and_taken_back(fault, since_s):
    sensor, cause, change = IMU_FAULTS[fault]
    flown = fly(flight, changed(imu_of(flight), since_s, 8, **change), seconds=13)
    assert re.search(f"the {sensor}'s .*{cause}", flown.said), flown.said
    assert not any(sensor in used for used in flown.used(since_s + 3.5, 8))
    assert {"gyroscope", "accelerometer"} <= flown.last.estimate.sensors and not flown.last.notices
    assert flown.tilt_deg() < 1


@pytest.mark.parametrize("since_s", [0, 4])
@pytest.mark.parametrize("fault", WHEEL_FAULTS)
def test_faulty_wheels_are_named_left_out_and_taken_back_and_the_imu_is_kept(fault, since_s):
    cause, change = WHEEL_FAULTS[fault]
    wheels = changed(wheels_of(drive), since_s, 8, odom_from_base=change)
    flown = fly(drive, together(imu_of(drive), wheels), seconds=12)
    assert re.search(f"the wheels' .*{cause}", flown.said), flown.said
    assert set(flown.used(since_s + 1.5, 8)) == {frozenset(["gyroscope", "accelerometer"])}
    assert "wheels" in flown.last.estimate.sensors and "IMU" not in flown.said


def test_wheels_that_change_their_scale_do_not_change_one_cameras():
    wheels = changed(
        wheels_of(drive), 4, odom_from_base=lambda pose: make_pose(pose[:3, :3], 2 * pose[:3, 3])
    )
    flown = fly(drive, wheels, units=0.5)
    assert re.search(r"distances are (1\.9|2)", flown.said) and not any(flown.used(5.5))


def test_wheels_in_millimetres_are_named_to_one_camera():
    wheels = changed(wheels_of(drive), odom_from_base=lambda pose: make_pose(pose[:3, :3], 1e3 * pose[:3, 3]))
    flown = fly(drive, wheels, units=0.5, seconds=3)
    assert "other units" in flown.said and flown.last.log_units_sigma == np.inf


def test_a_step_in_the_accelerometers_gain_is_no_ride_in_a_lift():
    flown = fly(drive, changed(imu_of(drive), 4, acceleration=lambda a: 1.15 * a), seconds=18)
    assert "accelerometer" in flown.said and not any(each.rides for each in flown.footings.values())
    assert flown.last.calibration["accelerometer_gain"].value == pytest.approx(1.15, abs=0.02)


def test_stuck_wheels_stay_out_while_the_robot_stands():
    def halting(time_s):
        return drive(3 * np.tanh(time_s / 3) if time_s < 3 else 3 * np.tanh(1))

    flown = fly(halting, changed(wheels_of(drive), odom_from_base=lambda _: np.eye(4)), seconds=7, base=True)
    assert not any(flown.used()) and flown.last.notices


def test_a_mount_that_is_a_quarter_turn_off_is_named():
    flown = fly(
        flight,
        imu_of(flight),
        imu=from_vector(np.array([0, 0, np.pi / 2, 0, 0, 0])) @ IMU_FROM_CAMERA,
        seconds=4,
    )
    assert "x and y axes swapped" in flown.said and not any(flown.used())


@pytest.mark.parametrize("units", [None, 0.5])
@pytest.mark.parametrize("wiring", [[[0, 1, 0], [1, 0, 0], [0, 0, 1]], np.diag([-1, 1, 1])])
def test_miswired_level_axes_that_rest_could_not_show_leave_no_tilt(wiring, units):
    def late(time_s):
        return drive(
            np.logaddexp(0, 2 * (time_s - 3)) / 2 + 0.3 * np.sin(2 * time_s) * (1 + np.tanh(2 * time_s - 8))
        )

    exact = imu_samples(
        lambda at: late(at) @ invert(BASE_FROM_CAMERA), 13, start_ns=START_NS, noise=ImuNoise()
    )
    flown = fly(
        late,
        changed(exact, acceleration=lambda a: np.dot(wiring, a)),
        imu=BASE_FROM_CAMERA,
        units=units,
        seconds=12,
    )
    assert re.search("accelerometer's .*(swapped|wrong sign)", flown.said) and flown.tilt_deg() < 2


def test_a_negated_accelerometer_at_rest_never_turns_the_map_over():
    flown = fly(rest, changed(imu_of(rest), acceleration=np.negative), seconds=3)
    assert all(each.up is None for each in flown.footings.values()) and "accelerometer" in flown.said


def test_a_camera_that_really_hangs_upside_down_is_levelled_once_it_moves():
    def hanging(time_s):
        return flight(time_s) @ invert(from_vector(np.array([0, 0, np.pi, 0, 0, 0])))

    flown = fly(hanging, imu_of(hanging), seconds=5)
    assert flown.tilt_deg() < 1 and not flown.last.notices


@pytest.mark.parametrize(
    ("samples", "named"),
    [
        (
            lambda: changed(imu_of(drive), stamp_ns=lambda ns: ns - 900 * 10**9),
            r"IMU's stamps are (899|900).\d s behind",
        ),
        (
            lambda: changed(wheels_of(drive), stamp_ns=lambda ns: ns + 5 * 10**9),
            r"wheels' stamps are [45].\d s ahead",
        ),
        (lambda: imu_of(drive)[::150], "over 0.5 s apart"),
    ],
)
def test_samples_that_cannot_be_used_are_named_and_give_no_metres(samples, named):
    flown = fly(drive, samples(), units=0.5, seconds=5)
    assert re.search(named, flown.said), flown.said
    assert flown.last.log_units_sigma == np.inf and not flown.last.calibration


@pytest.mark.parametrize("seed", range(3))
def test_sound_sensors_are_never_blamed(seed):
    samples = together(imu_of(drive, seed), wheels_of(drive, seed=seed, scale=1.02))
    flown = fly(drive, samples, units=[None, 0.5, 4.0][seed], seed=seed, dark=(8, 9))
    assert not flown.said and len(flown.last.estimate.sensors) == 3


@pytest.mark.parametrize("reading", [[np.nan, 0, 0], [1e30, 0, 0], [1.0, 2.0]])
def test_an_impossible_reading_is_named(reading):
    (notice,) = MotionSensors().add(ImuSample(1, np.array(reading), None))
    assert notice.stream == "imu"


def turned_by(*degrees):
    return from_vector(np.radians([*degrees, 0, 0, 0]))[:3, :3].dot


@pytest.mark.parametrize("since_s", [3.0, 5.0])
@pytest.mark.parametrize(
    "changes",
    [
        {"angular_velocity": turned_by(0, 8, 5), "acceleration": turned_by(0, 8, 5)},
        {"acceleration": turned_by(15, 0, 0)},
    ],
    ids=["a knock", "the accelerometer alone"],
)
def test_an_imu_that_comes_back_changed_neither_tilts_the_map_nor_spoils_its_scale(changes, since_s):
    """On a level floor, its own readings cannot tell the change from a slope."""
    flown = fly(drive, changed(imu_of(drive), since_s, **changes), units=0.5, seconds=13)
    later = [own for at, own in flown.footings.items() if at > since_s + 1]
    assert all(abs(np.log(own.units / 0.5)) < 3 * own.log_units_sigma for own in later)
    assert all(own.up is None or own.up @ MAP_FROM_WORLD[:3, 2] > np.cos(np.radians(2)) for own in later)
    assert len(flown.used()[-1]) == 2


@pytest.mark.parametrize("degrees", [(0, 8, 5), (6, -5, 4)])
def test_an_imu_that_is_knocked_at_rest_does_not_tilt_the_map(degrees):
    knock = dict.fromkeys(("angular_velocity", "acceleration"), turned_by(*degrees))
    flown = fly(rest, changed(imu_of(rest), 3, **knock), seconds=9)
    assert flown.tilt_deg() < 1 and len(flown.used()[-1]) == 2


def test_an_accelerometer_that_changes_while_it_is_first_examined_gives_no_wild_guess_at_up():
    def weave(time_s):
        return drive(time_s) @ from_vector(np.array([0, -0.25 * np.sin(0.9 * time_s), 0, 0, 0, 0]))

    flown = fly(weave, changed(imu_of(weave), 1.5, acceleration=turned_by(15, 0, 0)), units=0.5, seconds=6)
    ups = np.array([own.up for own in flown.footings.values() if own.up is not None])
    assert (ups @ MAP_FROM_WORLD[:3, 2]).min() > np.cos(np.radians(15))


def test_an_accelerometer_that_is_dead_from_the_start_takes_no_scale_from_the_wheels():
    dead = changed(imu_of(drive), acceleration=lambda _: imu_of(drive)[0].acceleration)
    flown = fly(drive, together(dead, wheels_of(drive)), units=0.5)
    assert not any("accelerometer" in own for own in flown.used()) and "wheels" not in flown.said
    assert flown.last.units == pytest.approx(0.5, rel=0.03)


def test_an_accelerometer_that_was_wrong_from_the_start_and_recovers_levels_the_map():
    flown = fly(rest, changed(imu_of(rest), 0, 4, acceleration=turned_by(15, 0, 0)), seconds=14)
    assert flown.tilt_deg() < 1 and len(flown.used()[-1]) == 2


def test_an_accelerometer_that_has_died_on_a_level_floor_stays_out():
    """Its one value is nearly what gravity would give there."""
    dead = changed(imu_of(drive), 4.0, acceleration=lambda _: imu_of(drive)[800].acceleration)
    flown = fly(drive, dead, units=0.5, seconds=13)
    assert not any("accelerometer" in own for own in flown.used(7)) and "accelerometer" in flown.said


def test_speed_alone_makes_one_cameras_scale_no_surer():
    """An IMU feels the same at any steady speed."""

    def least_sigma(speed):
        def path(time_s):
            return make_pose(np.eye(3), (speed * time_s, 0.05 * np.sin(time_s), 0)) @ UPRIGHT

        flown = fly(path, imu_of(path), units=0.5)
        return min(own.log_units_sigma for own in flown.footings.values())

    assert least_sigma(0.5) < least_sigma(15) < np.inf
