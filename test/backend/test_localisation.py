import numpy as np
import pytest
from flights import apart, configured, frame, frames_from, index_of, lap, run
from room_recordings import truth

from wam_ros.backend.backend import Backend
from wam_ros.backend.localisation import Localiser
from wam_ros.core.events import FramePose, LocalisationState, Odometry
from wam_ros.geometry.rigid import from_vector, invert
from wam_ros.scenes import World


@pytest.fixture(scope="module")
def in_saved_map(tmp_path_factory):
    path = tmp_path_factory.mktemp("map") / "room.wam"
    with Backend(configured()) as backend:
        lap("rgbd").feed(backend)
        backend.save(path)
    return {"map.load": str(path), "map.localise_only": True}


def follow(flown, settings=(), wheels=None):
    """For each frame: its index, the state, its pose in the map, and the one that map → odom gives it."""
    seen = []
    with Backend(configured(settings=settings)) as backend:
        localiser = Localiser(backend)
        for event in flown.events:
            if not isinstance(event, Odometry):
                backend.add(event)
                continue
            backend.update()
            placed = localiser.note(
                FramePose(
                    event.stamp_ns, event.frame_id, event.segment, event.keyframe,
                    event.keyframe_from_camera, event.keyframe_covariance, event.odom_from_camera,
                )
            )  # fmt: skip
            at = index_of(event.stamp_ns)
            localiser.update(lambda each: wheels and wheels(index_of(each.stamp_ns)))
            odometry, correction = wheels(at) if wheels else event.odom_from_camera, localiser.map_from_odom
            by_tf = None if correction is None else correction @ odometry
            seen.append((at, localiser.status().state, placed and placed.map_from_camera, by_tf))
    return seen


def in_map(index):
    return invert(truth(0)) @ truth(index)


def test_nothing_is_published_in_the_wrong_building(in_saved_map):
    seen = follow(run(frames_from(map(truth, range(8)), World.room(11)), settings=in_saved_map), in_saved_map)
    assert seen[-1][1] == LocalisationState.SEARCHING
    assert all(pose is None and by_tf is None for _, _, pose, by_tf in seen)


def test_a_known_place_is_followed_without_new_keyframes(in_saved_map):
    flown = run(map(frame, range(20, 50)), settings=in_saved_map)
    assert flown.status.keyframes <= 2
    for at, state, pose, by_tf in follow(flown, in_saved_map)[1:]:
        assert state == LocalisationState.LOCALISED
        assert apart(pose, in_map(at))[0] < 0.03 and apart(by_tf, in_map(at))[0] < 0.03


def test_the_wheels_carry_the_robot_while_vision_is_lost():
    shown, start = [*range(8), *range(30, 34)], from_vector(np.array([0, 0.8, 0, 3.0, 0, -2.0]))
    flown = run([frame(index, at=at) for at, index in enumerate(shown)])
    at, state, pose, by_tf = follow(flown, wheels=lambda at: start @ in_map(shown[at]))[-1]
    assert flown.status.segments == 2 and state == LocalisationState.LOST and pose is None
    metres, degrees = apart(by_tf, in_map(shown[at]))
    assert metres < 0.03 and degrees < 1
