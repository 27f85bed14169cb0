"""The whole system, misled and set right again. A frame is 0.2 s, and 0.1 m of a lap."""

from dataclasses import replace

import numpy as np
import pytest
from flights import apart, frame, index_of, wam
from hazards import ahead, errors_m, passing, room, seen_from, session, with_board
from room_recordings import pose, truth

from wam_ros.core.errors import WamError
from wam_ros.exports.map_messages import current_map
from wam_ros.geometry.rigid import invert
from wam_ros.matching import create_matcher
from wam_ros.runner.slam import Slam
from wam_ros.scenes.paths import look_along

CLEAR_FRAMES = 15  # 3 s


def lap(indices):
    return [(truth(index), frame(index)) for index in indices]


def boarded(shots, place):
    return [(true, with_board(seen, invert(true) @ place)) for true, seen in shots]


def mapped(path, shots):
    with session({"map.save": str(path)}) as slam:
        errors_m(slam, shots)
    return {"map.load": str(path), "map.localise_only": True}


@pytest.fixture(scope="module")
def in_map(tmp_path_factory):
    """A board stands before frame 10."""
    shots = boarded(lap(range(26)), ahead(truth(10), 1.7))
    return mapped(tmp_path_factory.mktemp("map") / "room.wam", shots + lap(range(26, 50)))


@pytest.fixture
def unnoticed(monkeypatch):
    """The front end takes what moves for the room, as when that had stood there for long."""
    monkeypatch.setattr("wam_ros.frontend.occlusion._LEAST_SHARE", np.inf)
    monkeypatch.setattr("wam_ros.mapping.known_movers._found", lambda *_: None)


@pytest.mark.parametrize(
    ("name", "delay", "crossing", "pause"),
    [("wam", 1, (0.6, 0.8, 0.1), 0), ("sift", 0, (0.6, 0.8, 0.1), 25), ("sift", 1, (1.2, 4.0, 0.3), 0)],
)
def test_a_passer_by_never_drags_a_parked_robot(name, delay, crossing, pause):
    """The second stops for 5 s with the view covered, and the third is a bus."""
    matcher = create_matcher(name, size=320, threads=1, thorough=False)
    shots = passing(lap([12] * 20), *crossing)
    shots = lap([11, 12, 12, 12]) + shots[:8] + [shots[8]] * pause + shots[8:] + lap([12] * CLEAR_FRAMES)
    with Slam("rgbd", base_from_camera=truth(11), matcher=matcher, worker_delay=delay) as slam:
        errors = errors_m(slam, shots)
        assert len(slam.trajectories()) == 1
    assert np.nanmax(errors) < 0.03 and np.isfinite(errors[-3:]).all()


@pytest.mark.parametrize("place", [12, 21])
def test_a_bus_that_covers_half_of_the_view_from_one_frame_to_the_next_begins_no_segment(place):
    before = lap([*range(place - 3, place), place, place, place])
    shots = before + passing(lap([place] * 8), 1.2, 4.0, 0.9) + lap([place] * 3)
    with Slam("rgbd", base_from_camera=shots[0][0], matcher=create_matcher("sift")) as slam:
        errors = errors_m(slam, shots)
        assert slam.frontend.status().segments == 1
    assert np.nanmax(errors) < 0.03 and np.isfinite(errors[-3:]).all()


def test_a_robot_that_a_passer_by_has_dragged_comes_back_while_it_stands(in_map, unnoticed):
    with session(in_map) as slam:
        crossing = passing(lap([30] * 19), 0.6, 0.8, 0.1)
        errors = errors_m(slam, lap([29, 30]) + crossing + lap([30] * (CLEAR_FRAMES + 3) + [31, 32, 33]))
    assert np.nanmax(errors) > 0.3 and errors[-6:].max() < 0.1


def test_a_bus_that_fills_the_view_does_not_split_the_map(unnoticed):
    with session() as slam:
        bus = passing(lap([12] * 20), 1.2, 4.0, 0.3)
        shots = lap(range(12)) + bus + lap([*range(12, 16), *range(15, -1, -1)])
        errors = errors_m(slam, shots)
        (path, *_) = slam.trajectories()
    assert np.nanmax(errors) > 1 and errors[-10:].max() < 0.1
    final = [
        apart(placed, shots[index_of(at)][0])[0]
        for at, placed in zip(path.stamps_ns, path.poses, strict=True)
    ]
    assert len(final) >= 30 and np.count_nonzero(np.array(final) > 0.1) <= 3  # those on the bus are left out


def test_a_part_that_only_followed_a_bus_does_not_take_the_maps_frame():
    """The bus is there all at once, so its keyframes begin a part, which outgrows the first."""
    with session() as slam:
        bus = passing(lap([12] * 20), 1.2, 4.0, 0.3)[7:]
        errors = errors_m(slam, lap(range(13)) + bus + lap([12] * CLEAR_FRAMES))
    assert np.isnan(errors[13:21]).all() and np.nanmax(errors) < 0.1 and errors[-1] < 0.1


def test_a_map_saved_while_a_bus_fills_the_view_is_the_rooms(tmp_path):
    with session({"map.save": str(tmp_path / "room.wam")}) as slam:
        errors_m(slam, lap(range(13)) + passing(lap([12] * 20), 1.2, 4.0, 0.3)[7:16])
        first, bus = slam.backend.maps()
        assert len(bus) > len(first) and max(first) < min(bus) and current_map(slam.backend) == first
    with session({"map.load": str(tmp_path / "room.wam"), "map.localise_only": True}) as slam:
        assert errors_m(slam, lap(range(3, 8)))[-1] < 0.1


def test_a_map_of_a_near_wall_keeps_its_frame_against_a_later_and_smaller_part():
    wall = ahead(truth(10), 1.2)
    along = [truth(10) @ pose(translation=(0.15 * step, 0, 0)) for step in range(16)]
    shots = [(true, with_board(frame(10), invert(true) @ wall, 8.0)) for true in along]
    with session() as slam:
        errors_m(slam, shots + lap(range(35, 42)))
        first, later = slam.backend.maps()
        assert len(first) > len(later) > 1 and max(first) < min(later)


def test_a_robot_that_starts_before_a_moved_board_is_never_placed_by_it(in_map):
    with session(in_map) as slam:
        errors = errors_m(slam, boarded(lap([38, 38, *range(38, 50)]), ahead(truth(38), 1.7)))
    assert np.isnan(errors[:2]).all() and np.nanmax(errors) < 0.1 and errors[-3:].max() < 0.1


def test_two_rooms_that_share_a_poster_stay_two_maps(in_map):
    other = [(truth(index), seen_from(truth(index), room(5))) for index in range(7, 14)]
    with session(in_map) as slam:
        errors = errors_m(slam, boarded(other, ahead(truth(10), 1.7)))
        slam.trajectories()
        assert len(slam.backend.maps()) == 2 and any(not edge.accepted for edge in slam.backend.edges())
    assert np.isnan(errors).all()


@pytest.mark.parametrize(("view", "jump_m"), [("room", 1.0), ("room", 2.0), ("floor", 1.0), ("floor", 1.4)])
def test_a_jump_in_a_tiled_room_is_bridged_rightly_or_is_a_loss(view, jump_m):
    """The tiles repeat every 2 m."""
    start = truth(5) if view == "room" else look_along(np.array([-1, -1, 1.3]), np.array([0.3, 0, -1]))
    poses = [start @ pose(translation=(-0.03 * at - jump_m * (at > 1), 0, 0)) for at in range(4)]
    with Slam("rgbd", base_from_camera=start, matcher=wam()) as slam:
        errors = errors_m(slam, [(where, seen_from(where, room(3, True))) for where in poses])
    assert errors[1] < 0.02 and not (errors[2:] > 0.1).any()


@pytest.mark.parametrize(("given", "shown"), [(10, "board"), (40, "room")])
def test_a_given_pose_settles_a_doubt_and_a_wrong_one_is_outvoted(in_map, given, shown):
    """The first is 0.4 m and 10° off. The second is on the other side of the room, and comes when the robot
    had found itself already."""
    shots = boarded(lap([10] * 4), ahead(truth(10), 1.7)) if shown == "board" else lap(range(18, 38))
    with session(in_map) as slam:
        before = errors_m(slam, shots[:2])
        slam.set_pose(truth(given) @ pose((0, 10, 0), (0.4, 0, 0)), 0.1, 6)
        after = errors_m(slam, shots[2:], first=2)
    assert np.isnan(before).all() if shown == "board" else before.max() < 0.1 and after[0] > 1
    assert after[-1] < 0.02


def test_a_pose_given_before_the_first_frame_places_a_robot_that_sees_only_a_board(in_map):
    with session(in_map) as slam:
        with pytest.raises(WamError, match="rigid"):
            slam.set_pose(np.ones((4, 4)))
        slam.set_pose(truth(10) @ pose(translation=(0.3, 0, 0)))
        errors = errors_m(slam, boarded(lap([10] * 3), ahead(truth(10), 1.7)))
    assert errors[0] < 0.31 and errors[-1] < 0.02


def test_one_camera_alone_is_refused_a_pose_and_goes_on_tracking(in_map):
    with Slam("mono", in_map, matcher=wam()) as slam:
        with pytest.raises(WamError, match="IMU or wheels"):
            slam.set_pose(truth(3))
        assert [slam.track(replace(frame(index), depth_m=None)) for index in range(3, 9)][-1] is not None


def test_a_jump_by_one_whole_tile_is_healed_when_the_room_comes_into_view():
    """The camera looks down, jumps by the floor's period of 2 m, which it cannot see, and looks up again."""

    def tilted(y, down):
        return look_along(np.array([0.0, y, 0.9]), np.array([np.cos(down), 0, -np.sin(down)]))

    tilts = np.linspace(0, 1.4, 8)
    poses = [tilted(y, 0) for y in np.linspace(-1, 1, 9)] + [tilted(1, down) for down in tilts]
    poses += [tilted(-1, down) for down in tilts[::-1]] + [tilted(y, 0) for y in np.linspace(-1, 0, 6)]
    with Slam("rgbd", base_from_camera=poses[0], matcher=wam()) as slam:
        errors = errors_m(slam, [(where, seen_from(where, room(3, True))) for where in poses])
    assert errors[17] > 1 and errors[-1] < 0.1
