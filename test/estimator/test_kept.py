"""One camera's scale outlasts a fault of the sensor that measured it."""

import numpy as np
import pytest
from sightings import START_NS, changed, drive, flight, fly, imu_of, seconds_of, together, wheels_of

from wam_ros.estimator.footing import KNOWN_SCALE
from wam_ros.geometry.rigid import from_vector, invert, make_pose
from wam_ros.scenes.simulation import BASE_FROM_CAMERA

UNITS, FAULT_S = 0.4, 6.0


def units_since(flown, since_s):
    return np.array([own.units for at, own in flown.footings.items() if at > since_s])


@pytest.mark.parametrize(
    "change",
    [lambda force: force[[1, 0, 2]], lambda force: force + np.array([1.0, 0, 0.5])],
    ids=["axes", "bias"],
)
def test_an_accelerometer_that_goes_wrong_leaves_the_scale_as_it_was(change):
    flown = fly(drive, changed(imu_of(drive), FAULT_S, acceleration=change), seconds=13, units=UNITS)
    np.testing.assert_allclose(units_since(flown, FAULT_S + 2), UNITS, rtol=2 * KNOWN_SCALE)


def test_the_scale_stays_and_grows_less_sure_once_the_wheels_are_silent():
    flown = fly(
        drive, [own for own in wheels_of(drive) if seconds_of(own) < FAULT_S], seconds=13, units=UNITS
    )
    np.testing.assert_allclose(units_since(flown, FAULT_S), UNITS, rtol=KNOWN_SCALE)
    sigmas = [own.log_units_sigma for at, own in flown.footings.items() if at > FAULT_S + 3]
    assert np.isfinite(sigmas).all() and (np.diff(sigmas) > 0).all()


@pytest.mark.parametrize("gain", [0.8, 1.2])
def test_wheels_whose_gain_changes_by_less_than_a_step_shows_leave_the_scale_as_it_was(gain):
    before, after = wheels_of(drive), wheels_of(drive, scale=gain)
    at = next(index for index, own in enumerate(before) if seconds_of(own) >= FAULT_S)
    joint = before[at].odom_from_base @ invert(after[at].odom_from_base)
    wheels = before[:at] + changed(after[at:], odom_from_base=joint.dot)
    flown = fly(drive, wheels, seconds=13, units=UNITS)
    np.testing.assert_allclose(units_since(flown, FAULT_S + 3), UNITS, rtol=KNOWN_SCALE)
    assert flown.last.calibration["wheel_travel_gain"].value == pytest.approx(gain, rel=KNOWN_SCALE)


@pytest.mark.parametrize("speed", [0.3, 0.8])
def test_wheels_that_spin_as_the_robot_sets_off_do_not_set_its_scale_for_good(speed):
    def straight(time_s):
        return make_pose(np.eye(3), (0.4 * time_s, 0, 0)) @ BASE_FROM_CAMERA

    flown = fly(straight, wheels_of(straight, slips=[(0, 2.5, speed)]), units=UNITS, base=True)
    assert flown.last.units == pytest.approx(UNITS, rel=KNOWN_SCALE) and not flown.last.notices


def test_an_imu_and_wheels_that_fail_together_outvote_a_camera_that_has_lost_its_unit():
    def dragged(time_s):
        """For a second, and then it goes on in a smaller unit."""
        if time_s < FAULT_S:
            return drive(time_s)
        way = invert(drive(FAULT_S)) @ drive(time_s)
        drag = from_vector(np.array([0, 0.15 * min(time_s - FAULT_S, 1), 0, 0, 0, 0]))
        return drive(FAULT_S) @ drag @ make_pose(way[:3, :3], 0.3 * way[:3, 3])

    flown = fly(dragged, together(imu_of(drive), wheels_of(drive)), seconds=13, units=UNITS, base=True)
    assert flown.last.units == pytest.approx(0.3 * UNITS, rel=KNOWN_SCALE)
    assert not flown.last.notices and FAULT_S < (flown.last.scale_since_ns - START_NS) / 1e9 < FAULT_S + 2


def test_spikes_in_an_imus_readings_leave_the_scale_right():
    rng = np.random.default_rng(0)
    spiked = changed(
        imu_of(flight),
        acceleration=lambda own: own + 150 * (rng.random() < 0.005),
        angular_velocity=lambda own: own + 20 * (rng.random() < 0.005),
    )
    flown = fly(flight, spiked, units=UNITS)
    np.testing.assert_allclose(units_since(flown, 3), UNITS, rtol=KNOWN_SCALE)
    assert not flown.said
