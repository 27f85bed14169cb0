from types import SimpleNamespace

import numpy as np
import pytest
from flights import apart, wam
from local_maps import checked
from room_recordings import pose, truth

from wam_ros.core.map_config import LoopConfig
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.rigid import invert
from wam_ros.geometry.similarity import Measurement
from wam_ros.loops.detector import LoopDetector, verify_loop
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.mapping.pairs import make_pair
from wam_ros.scenes import World

PLACES = range(0, 60, 6)
AGAIN = truth(24) @ pose((3, 8, 0), (0.2, 0, 0.1))


def keyframe(key, where, scene=None):
    (frame,) = checked([where], scene)
    return MapKeyframe(key, frame, encoding=wam().encode(frame.image))


def verified(old, new):
    return verify_loop(make_pair(old, new, wam().match(old.encoding, new.encoding)), 50)


@pytest.fixture(scope="module")
def mapped():
    return {index: keyframe(index, truth(index)) for index in PLACES}


def test_a_lost_camera_is_offered_the_place_that_it_sees(mapped):
    graph, new = KeyframeGraph(), keyframe(99, AGAIN)
    detector = LoopDetector(graph, 1 << 24)
    for key, old in mapped.items():
        graph.add(key, np.eye(4))
        detector.places.add(key, old.encoding)
    graph.add(99, np.eye(4))
    assert 24 in detector.candidates(new, new.encoding, set(), LoopConfig(), None)[:2]
    assert 24 not in detector.candidates(new, new.encoding, {24}, LoopConfig(), None)


def test_the_same_place_gives_its_pose(mapped):
    loop = verified(mapped[24], keyframe(99, AGAIN))
    metres, degrees = apart(invert(truth(24)) @ AGAIN, loop.estimate.camera0_from_camera1)
    assert metres < 0.01 and degrees < 0.2


def test_another_room_gives_no_loop(mapped):
    new = keyframe(99, AGAIN, World.room(5))
    assert not any(verified(old, new) for old in mapped.values())


def offered(poses, loops=(), misled=0.0, twin_m=8.0):
    """The candidates of each keyframe, for views that look the more alike the nearer they were taken."""
    rng, graph, found = np.random.default_rng(0), KeyframeGraph(), []
    detector = LoopDetector(graph, 1 << 24)
    positions = np.array([own[:3, 3] for own in poses])

    def shortlist(key, allowed, count):
        keys = np.array(detector.places.keys, int)[allowed]
        apart_m = np.linalg.norm(positions[keys] - positions[key], axis=1) + rng.uniform(0, 1, len(keys))
        apart_m[(keys < key - 20) & (rng.random(len(keys)) < misled)] = (
            twin_m  # by default too unlike to be striking
        )
        return {keys[at]: 1 / apart_m[at] for at in np.argsort(apart_m)[:count]}

    detector.places = SimpleNamespace(keys=[], shortlist=shortlist, ranked=lambda _, listed, count: listed)
    for key, own in enumerate(poses):
        graph.add(key, np.eye(4))
        if key:  # with a bend of 0.1° for each metre
            step = invert(poses[key - 1]) @ own @ pose((0, 0.2, 0))
            graph.link(key - 1, key, Measurement(step, np.eye(7)))
        for old in (old for old, new in loops if new == key):
            graph.link(old, key, Measurement(invert(poses[old]) @ own, np.eye(7)))
        new = SimpleNamespace(id=key, typical_inverse_depth=0.2, frame=SimpleNamespace(metric=True))
        found.append(detector.candidates(new, key, set(range(key - 3, key + 1)), LoopConfig(), None))
        for old in found[-1]:
            detector.note_unmatched(old)
        detector.places.keys.append(key)
    return found


def test_a_drive_matches_nothing_until_it_comes_back_to_its_start():
    """Once round a circle of 200 m, whose end odometry misses by over twice the scene's distance."""
    step = pose((0, 3.6, 0), (0, 0, 2.0))
    found = offered([np.linalg.matrix_power(step, at) for at in range(103)])
    assert not any(found[:85])
    assert all(at - 100 in found[at] for at in range(100, 103))


def test_a_survey_that_closes_loops_is_not_offered_far_lanes_that_look_alike():
    """Lanes of 100 m, of which the drift along the whole way would soon hide any error."""
    places = [(5.0 * (at if lane % 2 else 19 - at), 4.0 * lane, 0) for lane in range(12) for at in range(20)]
    loops = [(key - 2 * (key % 20) - 1, key) for key in range(20, len(places)) if key % 20]
    closed, unclosed = (
        sum(
            np.linalg.norm(np.subtract(places[key], places[old])) > 20
            for key, olds in enumerate(offered([pose(translation=own) for own in places], links, misled=0.02))
            for old in olds
        )
        for links in (loops, ())
    )
    assert unclosed > 50 and closed < 0.05 * unclosed


def test_a_drive_on_which_far_places_all_look_alike_and_never_match_soon_stops_trying_them():
    found = offered([pose(translation=(0, 0, 2.0 * at)) for at in range(200)], misled=0.1, twin_m=1.0)
    assert 0 < sum(map(len, found)) < 40
