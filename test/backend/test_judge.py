"""Bare poses along a straight aisle whose bays repeat every ten keyframes. Without pictures, every loop looks
perfect, so odometry alone has to refute the wrong ones."""

from dataclasses import replace

import numpy as np
import pytest

from wam_ros.backend.backend import Backend
from wam_ros.core.config import Config
from wam_ros.core.events import Alignment, Keyframe, Kind, RelativePose, Scale
from wam_ros.geometry.rigid import from_vector, invert, make_pose

BAY, STEP_M = 10, 0.4
SIGMAS = np.repeat([0.001, 0.003], 3)
UP = np.array([0.0, -1.0, 0.0])


def ahead(metres, up=0.0):
    return make_pose(np.eye(3), np.array([0, 0, metres]) + up * UP)


def link(first, second, relative, kind, *, metric=True, inliers=150, ids=int):
    return RelativePose(
        second * 10**9 // 2, "camera", first * 10**9 // 2, ids(first), ids(second), kind,
        Scale.METRIC if metric else Scale.RELATIVE, relative, np.diag(SIGMAS**2),
        1.0, 0.0 if metric else 0.01**2, 200, inliers,
    )  # fmt: skip


def drive(truth, loops, *, seed=0, blind=(), metric=True, ids=int):
    """`loops` are pairs of indices, each of which claims that its two keyframes have one pose."""
    rng, events, odometry = np.random.default_rng(seed), [], np.eye(4)
    for at in range(1, len(truth)):
        step = invert(truth[at - 1]) @ truth[at] @ from_vector(rng.normal(0, SIGMAS))
        odometry, style = odometry @ step if at > 1 else odometry, {"metric": metric, "ids": ids}
        events.append(Keyframe(at * 10**9 // 2, "camera", ids(at), ids(1), metric, odometry, None))
        if at > 1:
            events.append(link(at - 1, at, step, Kind.SEQUENTIAL, inliers=150 * (at not in blind), **style))
        events += [link(old, new, np.eye(4), Kind.LOOP, **style) for old, new in loops if new == at]
    return events


def aisle(count=60):
    return [ahead(STEP_M * (at - 1)) for at in range(count + 1)]


def one_bay_back(count=60):
    return [(at - BAY, at) for at in range(BAY + 1, count + 1)]


def feed(backend, events):
    for event in events:
        if isinstance(event, Keyframe):
            backend.update()
        backend.add(event)
    backend.update()
    backend.update()


def worst_m(backend, truth, ids=int):
    return max(np.linalg.norm((backend.pose(ids(at)) - truth[at])[:3, 3]) for at in range(1, len(truth)))


@pytest.mark.parametrize(
    "style", [{}, {"metric": False}, {"ids": lambda at: 3 * at + 7}, {"blind": (15, 16, 33)}],
    ids=["depth", "one camera", "a rig's ids", "dark stretches"],
)  # fmt: skip
def test_no_number_of_loops_folds_sound_odometry(style):
    truth, ids = aisle(), style.get("ids", int)
    with Backend(Config()) as backend:
        feed(backend, drive(truth, one_bay_back(), **style))
        assert worst_m(backend, truth, ids) < 0.3
        backend.finish()
        assert worst_m(backend, truth, ids) < 0.3 and len(backend.look_alikes()) == len(one_bay_back())


def test_the_true_loop_closes_a_lap_among_look_alikes():
    """Ten bays round a circle, each of which matches the one before. Only the last is the first again."""
    turn = from_vector(np.array([0, 2 * np.pi / 100, 0, 0, 0, 1.0]))
    truth = [np.linalg.matrix_power(turn, at - 1) for at in range(106)]
    true_loops = [(at - 100, at) for at in range(101, 106)]
    with Backend(Config()) as backend:
        feed(backend, drive(truth, one_bay_back(105) + true_loops))
        loops = [edge for edge in backend.edges() if edge.kind == Kind.LOOP and edge.accepted]
        assert [(edge.keyframe0, edge.keyframe1) for edge in loops] == true_loops
        assert np.linalg.norm((backend.pose(101) - backend.pose(1))[:3, 3]) < 0.02


@pytest.mark.parametrize(("imu", "joined"), [(True, False), (False, True)])
def test_an_imu_keeps_apart_two_floors_that_a_dark_lift_connects(imu, joined):
    """Without an IMU, the same messages are those of wheels that slipped on the spot."""
    truth = [ahead(STEP_M * (min(at, 20 - at + 1) - 1), 3.4 * (at > 10)) for at in range(21)]
    events = drive(truth, [(21 - at, at) for at in range(12, 21)], blind=(11,))
    ups = [Alignment(0, "camera", at, UP, 0.01, 1.0, 0.0) for at in range(1, 21)]
    with Backend(Config()) as backend:
        feed(backend, [*ups * imu, *events])
        backend.finish()
        assert (np.linalg.norm((backend.pose(20) - backend.pose(1))[:3, 3]) < 0.1) == joined


def test_a_map_that_was_saved_folded_opens_as_it_is_and_unfolds(tmp_path, monkeypatch):
    """As an earlier release left it: every loop accepted, and one step composed over a wrong loop."""
    truth = aisle(40)
    events = [
        replace(event, camera0_from_camera1=ahead(STEP_M * (1 - BAY)), inliers=0)
        if isinstance(event, RelativePose) and (event.keyframe0, event.keyframe1) == (29, 30)
        else event
        for event in drive(truth, one_bay_back(40))
    ]
    with monkeypatch.context() as patch, Backend(Config()) as credulous:
        patch.setattr("wam_ros.backend.rooms.fit", lambda *_: 20.0)
        feed(credulous, events)
        credulous.save(tmp_path / "folded.wam")
        folded = {key: credulous.pose(key) for key in credulous.maps()[0]}
    with Backend(Config().with_values({"map.load": str(tmp_path / "folded.wam")})) as backend:
        assert all(np.allclose(backend.pose(key), pose) for key, pose in folded.items())
        assert worst_m(backend, truth) > BAY * STEP_M / 2
        backend.finish()
        assert worst_m(backend, truth) < 0.3 and len(backend.maps()) == 1


def test_odometry_that_was_levelled_after_the_first_keyframes_does_not_bend_the_map():
    """The camera looks 40° down. It goes out, comes back through the known places, and goes on."""
    truth = [ahead(own) for own in (0, 0, 0.4, -0.4, -0.8, -1.2)]
    levelling, events = from_vector(np.radians([-40, 0, 0, 0, 0, 0])), []
    for event in drive(truth, [], blind=(3,)):
        is_late = isinstance(event, Keyframe) and event.id >= 3
        events.append(
            replace(event, odom_from_camera=levelling @ event.odom_from_camera) if is_late else event
        )
    events.insert(5, link(1, 3, truth[3], Kind.LOOP))
    ups = [Alignment(0, "camera", at, UP @ levelling[:3, :3], 0.01, 1.0, 0.0) for at in range(1, 6)]
    with Backend(Config()) as backend:
        feed(backend, [*events, *ups])
        backend.finish()
        assert np.linalg.norm((invert(backend.pose(1)) @ backend.pose(5) - truth[5])[:3, 3]) < 0.03


def test_a_join_is_taken_back_when_a_rival_turns_out_as_good():
    """After a loss in the third bay, the loops into the first two arrive one after the other."""
    *events, rival = (
        event
        for event in drive(aisle(25), [(15, 25), (5, 25)])
        if not (isinstance(event, RelativePose) and (event.keyframe0, event.keyframe1) == (24, 25))
    )
    with Backend(Config()) as backend:
        feed(backend, events)
        assert len(backend.maps()) == 1
        feed(backend, [rival])
        assert len(backend.maps()) == 2


@pytest.mark.parametrize("at", [8, 16, 24])
@pytest.mark.parametrize("metric", [True, False])
def test_one_wrong_loop_never_displaces_a_stretch_of_right_ones(at, metric):
    """The aisle is driven twice, with a loss between. Each verdict on a right loop is told once."""
    truth = aisle(30) + aisle(30)[1:]
    loops = [(new - 30 - 5 * (new == 30 + at), new) for new in range(31, 61)]
    events = [
        event
        for event in drive(truth, loops, metric=metric)
        if not (isinstance(event, RelativePose) and (event.keyframe0, event.keyframe1) == (30, 31))
    ]
    verdicts = []
    with Backend(Config()) as backend:
        for event in events:
            feed(backend, [event])
            verdicts += backend.verdicts()
    assert [own.keyframe1 for own in verdicts if not own.accepted] == [30 + at]
    assert len(verdicts) == len(loops)
