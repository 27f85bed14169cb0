"""Maps are level and in metres, by an IMU, wheels or the floor."""

from dataclasses import replace

import numpy as np
import pytest
from flights import apart, ate, configured, index_of, lap
from room_recordings import pose, stamp, truth

from wam_ros.backend.backend import Backend
from wam_ros.backend.localisation import Localiser
from wam_ros.core.errors import WamError
from wam_ros.core.events import Alignment, FramePose, GraphEvent, Keyframe, Kind, RelativePose, Scale
from wam_ros.formats.map_summary import summarise_map
from wam_ros.geometry.rigid import from_vector, invert
from wam_ros.io.robot_frames import RobotFrames
from wam_ros.scenes.paths import look_along

UNIT_M = 2.5


def street(index):
    return look_along(np.array([0.5 * index, np.sin(index / 20), 1.3]), np.array([1.0, 0.0, -0.3]))


def drive(count, *, metric=False, drift=0.0, error=0.0, where=street):
    """Each step pitches by `drift`, and one camera's unit grows by as much. The alignments claim 1% and
    0.6°, and wander together by `error` times that."""
    events, odometry = [], np.eye(4)
    for index in range(count):
        unit = 1.0 if metric else UNIT_M * (1 + drift) ** index
        if index:
            step = invert(where(index - 1)) @ where(index) @ from_vector(np.array([drift, 0, 0, 0, 0, 0]))
            step[:3, 3] /= unit
            odometry = odometry @ step
            events.append(
                RelativePose(
                    stamp(5 * index), "camera", stamp(5 * index - 5), index, index + 1, Kind.SEQUENTIAL,
                    Scale.METRIC if metric else Scale.RELATIVE, step, 1e-6 * np.eye(6),
                    log_scale_variance=0.0 if metric else 1e-5,
                )
            )  # fmt: skip
        wander = 0.01 * error * np.sin(index / 9)
        up = from_vector(np.array([wander, 0, 0, 0, 0, 0]))[:3, :3] @ where(index)[2, :3]
        events += [
            Keyframe(stamp(5 * index), "camera", index + 1, 1, metric, odometry, None),
            Alignment(stamp(5 * index), "camera", index + 1, up, 0.01, unit * np.exp(wander), 0.01),
        ]
    return events


def fed(backend, events):
    for event in events:
        backend.add(event)
        if isinstance(event, Alignment):
            backend.update()
    return backend


def path_of(backend):
    return [(stamp(key - 1), backend.pose(key)) for key in backend.maps()[0]]


def tilts_deg(path, where=street):
    cosines = [placed[2, :3] @ where(index_of(stamp_ns))[2, :3] for stamp_ns, placed in path]
    return np.degrees(np.arccos(np.minimum(cosines, 1)))


@pytest.mark.parametrize("metric", [False, True])
def test_wandering_estimates_level_and_scale_a_precise_map_without_bending_it(metric):
    with fed(Backend(configured()), drive(113, metric=metric, error=1.0)) as backend:
        for _ in range(2):
            path = path_of(backend)
            assert ate(path, "sim3", street) < 1e-4 and ate(path, "se3", street) < 0.02
            assert tilts_deg(path).max() < 0.1 and backend.in_metres(1)
            backend.finish()


@pytest.mark.parametrize("metric", [False, True])
def test_drift_in_tilt_and_scale_is_taken_out(metric):
    events = drive(300, metric=metric, drift=0.001, error=1.0)
    with fed(Backend(configured()), [e for e in events if isinstance(e, GraphEvent)]) as backend:
        backend.finish()
        alone = ate(path_of(backend), "sim3", street)
    with fed(Backend(configured()), events) as backend:
        live = path_of(backend)
        backend.finish()
        for path in (live, path_of(backend)):
            assert ate(path, "se3", street) < alone / 3 and tilts_deg(path).max() < 4  # of 17°


def test_an_overturned_estimate_takes_the_earlier_ones_with_it():
    """Only the latest keyframes get a second one, as when the accelerometer proves to be miswired."""
    events = drive(20)
    wrong = [
        replace(e, up=np.array([1.0, 0, 0]), metres_per_unit=9.0) if isinstance(e, Alignment) else e
        for e in events
    ]
    with fed(
        Backend(configured()), wrong + [e for e in events if isinstance(e, Alignment)][:-4:-1]
    ) as backend:
        backend.finish()
        assert ate(path_of(backend), "se3", street) < 1e-3 and tilts_deg(path_of(backend)).max() < 0.01


def test_late_estimates_replace_early_ones_and_a_loaded_map_keeps_its_frame(tmp_path):
    events, saved = drive(20), tmp_path / "a.wam"
    right = [event for event in events if isinstance(event, Alignment)]
    wrong = [replace(event, up=np.array([1.0, 0, 0]), metres_per_unit=9.0) for event in right]
    with fed(Backend(configured()), [e for e in events if e not in right]) as backend:
        backend.update()
        assert not backend.in_metres(1)
        path = path_of(fed(backend, wrong + right))
        assert ate(path, "se3", street) < 0.2
        backend.finish()
        path = path_of(backend)
        assert ate(path, "se3", street) < 1e-3 and tilts_deg(path).max() < 0.01
        backend.save(saved)
    assert summarise_map(saved)["parts"][0]["metric"]
    with fed(Backend(configured(settings={"map.load": str(saved)})), wrong) as backend:
        backend.finish()
        assert backend.in_metres(1) and max(apart(backend.pose(20), path[-1][1])) < 0.01


def test_one_cameras_frames_are_placed_in_metres():
    with fed(Backend(configured()), drive(10)) as backend:
        localiser, odom_from_world = Localiser(backend), pose((0, 0, 40), (1, 2, 0))
        relative = invert(street(9)) @ street(10)
        relative[:3, 3] /= UNIT_M
        frame = FramePose(stamp(50), "camera", 1, 10, relative, np.eye(6), odom_from_world @ street(10))
        placed = localiser.note(frame)
        localiser.update()
        assert localiser.metric and placed.covariance[3, 3] == pytest.approx(UNIT_M**2)
        assert apart(placed.map_from_camera, backend.pose(1) @ invert(street(0)) @ street(10))[0] < 1e-3
        assert apart(localiser.map_from_odom @ odom_from_world @ street(0), backend.pose(1))[0] < 1e-3
        assert localiser.map_from_odom[2, 2] == pytest.approx(1)


@pytest.mark.parametrize("change", [{"up": np.zeros(3)}, {"up_sigma": np.nan}, {"metres_per_unit": -1.0}])
def test_a_corrupt_alignment_is_refused(change):
    with Backend(configured()) as backend, pytest.raises(WamError, match="alignment of keyframe 1"):
        backend.add(replace(drive(1)[-1], **change))


@pytest.mark.parametrize("mounted", [False, True])
def test_the_floor_levels_the_map_of_a_camera_without_a_mount(mounted):
    """The camera starts 8.5° down. A mount that says otherwise is believed."""
    robot = RobotFrames("base_link")
    robot.mount = look_along(np.array([0, 0, 1.35]), np.array([1.0, 0, 0])) if mounted else None
    with Backend(configured()) as backend:
        for event in (event for event in lap("rgbd").events if isinstance(event, GraphEvent)):
            backend.add(robot.graph_event(event))
            backend.update()
        path = [(backend.keyframe(key).stamp_ns, backend.pose(key)) for key in backend.maps()[0]]
        assert tilts_deg(path, truth).max() == pytest.approx(8.5 if mounted else 0, abs=0.7)
