"""How a better direction of gravity enters odometry."""

import math

import numpy as np
import pytest

from wam_ros.geometry.rigid import from_vector
from wam_ros.tracking.levelling import Levelling

STEP_S = 0.05


def tilts_deg(wrong_deg, sigma_deg, seconds):
    levelling = Levelling()
    up = from_vector(np.radians([wrong_deg, 0, 0, 0, 0, 0]))[:3, :3] @ levelling.up
    tilts = []
    for _ in range(round(seconds / STEP_S)):
        levelling.tilt(up, math.radians(sigma_deg), np.zeros(3), STEP_S)
        tilts.append(np.degrees(np.arccos(min(levelling.odom_from_map[:3, :3] @ up @ levelling.up, 1))))
    return np.array([wrong_deg, *tilts])


def test_a_change_enters_within_a_second_while_up_is_unsure():
    assert tilts_deg(3, sigma_deg=1.0, seconds=1)[-1] < 0.3


def test_most_of_a_change_waits_for_the_second_in_which_a_fault_shows_once_up_is_known():
    assert tilts_deg(3, sigma_deg=0.1, seconds=1)[-1] > 2


def test_even_a_large_change_turns_odometry_by_a_tenth_of_a_radian_a_second():
    rates = -np.diff(tilts_deg(30, sigma_deg=2.0, seconds=3)) / STEP_S
    assert rates == pytest.approx(np.degrees(0.1), rel=0.02)
