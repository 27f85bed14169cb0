import numpy as np
import pytest

from wam_ros.geometry.similarity import with_scale
from wam_ros.mapping.unit import FirstUnit

PLAIN = np.eye(4)


def test_a_loop_restores_the_first_unit_and_new_keyframes_hand_it_on():
    unit = FirstUnit()
    for key in range(10):
        unit.add(key, PLAIN)
        unit.take_nearby(dict.fromkeys(range(max(key - 2, 0), key + 1), PLAIN))
    assert unit.stretch == 1
    # The loop shows that keyframe 1's unit is 1.25 of the present one.
    unit.take_nearby({9: PLAIN, 1: with_scale(PLAIN, 1.25)})
    assert unit.stretch == pytest.approx(0.8)
    unit.add(10, PLAIN)
    unit.take_nearby({10: PLAIN, 9: PLAIN})
    assert unit.stretch == pytest.approx(0.8)


def test_another_segments_keyframes_have_no_say():
    unit = FirstUnit()
    unit.add(0, PLAIN)
    unit.begin_segment()
    unit.add(1, PLAIN)
    unit.take_nearby({1: PLAIN, 0: with_scale(PLAIN, 3)})
    assert unit.stretch == 1
