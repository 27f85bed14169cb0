from dataclasses import replace

import numpy as np
import pytest

from wam_ros.backend.hypothesis import Hypothesis, Look
from wam_ros.loops.odds import CONVINCING

SHARES = (0.0, 0.004, 0.03, 0.2, 0.9)


def random_hypothesis(rng):
    keys = np.flatnonzero(rng.random(8) < 0.6).tolist()
    looks = {
        key: Look(rng.choice(SHARES), rng.integers(4), rng.random() < 0.7, rng.choice([*SHARES, 1.0]))
        for key in keys
    }
    return Hypothesis(looks=looks, prior=rng.normal(0, 4), span=rng.uniform(0, 2), probation=1.0)


def test_of_two_rivals_only_one_can_lead():
    rng = np.random.default_rng(0)
    for _ in range(500):
        one, other = random_hypothesis(rng), random_hypothesis(rng)
        assert one.lead(other) == pytest.approx(-other.lead(one))


def test_a_lone_twin_that_differs_is_not_taken_until_it_has_gone_on_matching():
    """Four keyframes of a robot that has hardly moved see a tenth of the view changed."""
    twin = Hypothesis(looks={key: Look(0.1, key, True) for key in range(4)}, prior=0.0, probation=0.8)
    assert twin.odds < CONVINCING < replace(twin, span=1.0).odds
    assert replace(twin, span=1.0, is_among_twins=True).odds < CONVINCING


def test_a_flawless_twin_falls_where_it_ends_but_a_place_outlasts_one_change():
    def odds(*later):
        looks = [Look(0.0, 0, True), *(Look(share, at, False) for at, share in enumerate(later, 1))]
        return Hypothesis(looks=dict(enumerate(looks)), prior=0.0).odds

    assert odds(0.9, 0.9, 0.9) < 0 < CONVINCING < odds(0.9, 0.0, 0.0)


def stretch(shares):
    """Each of its views has a twin that is as good."""
    return Hypothesis(looks={key: Look(share, key, True, 0.0) for key, share in enumerate(shares)}, prior=0.0)


def test_a_flawless_stretch_stands_out_among_look_alikes_that_each_differ_here_and_there():
    true, other, third = map(stretch, ([0.0] * 12, [0.0, 0.02] * 6, [0.02, 0.0, 0.015] * 4))
    assert true.odds < CONVINCING < min(true.stands_out(other), true.stands_out(third))
    assert other.stands_out(third) == third.stands_out(other) == other.stands_out(true) == 0


def test_one_view_alone_does_not_make_a_stretch_stand_out():
    assert stretch([0.0] * 12).stands_out(stretch([0.0] * 11 + [0.3])) == 0
