"""A parked robot, whose worker takes any time over a keyframe, as it does on a busy computer."""

from dataclasses import replace

import numpy as np
import pytest
from flights import apart, configured, frame
from hazards import ahead, passing, with_board
from room_recordings import stamp, truth

from wam_ros.core.events import Lost, Odometry
from wam_ros.frontend.pipeline import Frontend
from wam_ros.geometry.rigid import invert
from wam_ros.matching import create_matcher


def lap(indices):
    board = ahead(truth(10), 1.7)
    return [(truth(index), with_board(frame(index), invert(truth(index)) @ board)) for index in indices]


def answer(frontend, shown):
    """The camera waits for it, while the worker's time goes on."""
    events = frontend.process(shown)
    while not (own := [e for e in events if isinstance(e, Odometry | Lost) and e.stamp_ns == shown.stamp_ns]):
        frontend._worker.tick()
        events += frontend.poll()
    return own[0]


@pytest.mark.parametrize("seed", range(7, 15))
def test_a_passer_by_and_then_a_bus_begin_no_segment(seed):
    parked, random = lap([21]), np.random.default_rng(seed)
    shots = lap(range(7, 22)) + parked * 5 + passing(parked * 21, 0.6, 0.8, 0.1) + parked * 5
    shots += passing(parked * 21, 1.2, 4.0, 0.3) + parked * 3
    with Frontend(configured(), create_matcher("sift")) as frontend:
        for at, (_, seen) in enumerate(shots):
            frontend._worker._delay = int(random.integers(21))
            last = answer(frontend, replace(seen, stamp_ns=stamp(at)))
        assert frontend.status().segments == 1
    assert apart(last.odom_from_camera, invert(truth(7)) @ truth(21))[0] < 0.1
