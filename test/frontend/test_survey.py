"""One camera over flat ground, in lanes that close loops with each other all along."""

from itertools import islice

import numpy as np
from flights import run

from wam_ros.core.events import Kind, RelativePose
from wam_ros.evaluation.survey import frames
from wam_ros.geometry.rigid import angle_deg
from wam_ros.geometry.similarity import rigid_part
from wam_ros.matching import create_matcher

LANE = 52  # frames


def test_later_lanes_are_measured_as_well_as_the_first():
    """The camera never turns, so any rotation is an error."""
    matcher = create_matcher("wam", size=256, threads=1, thorough=False)
    edges = [
        own
        for own in run(islice(frames(), 20 * LANE), "mono", matcher=matcher).of(RelativePose)
        if own.inliers
    ]
    first, *_, last = np.array_split([angle_deg(rigid_part(own.camera0_from_camera1)) for own in edges], 4)
    assert sum(own.kind == Kind.LOOP for own in edges) > 100 and np.median(last) < 1.5 * np.median(first)
