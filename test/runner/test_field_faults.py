"""What real robots record, replayed from a bag through the whole pipeline and compared with the truth."""

import cv2
import numpy as np
import pytest
import room_recordings as room
from bag_builder import FRAME, MESSAGES
from room_recordings import K, stamp, truth, view

from wam_ros.core.config import Config
from wam_ros.core.events import Scale
from wam_ros.geometry.rigid import angle_deg
from wam_ros.io.source import SourceOptions
from wam_ros.io.sources import open_source
from wam_ros.matching.classical import SiftMatcher
from wam_ros.runner.replay import Replay
from wam_ros.sensors.intake import Intake

COUNT = 6


@pytest.fixture
def replay(tmp_path):
    def run(records, **settings):
        config = Config().with_values({name.replace("__", "."): value for name, value in settings.items()})
        source = open_source(MESSAGES.write(tmp_path / "bag", records), config)
        with Replay(source, config, matcher=SiftMatcher(), backend=False) as result:
            result.run()
            result.status, result.said = result.frontend.status(), "\n".join(result.notices.values())
        return result

    return run


def exposure(index, image=None, depth=None, stamp_ns=None, frame=FRAME, **info):
    stamp_ns = stamp(index) if stamp_ns is None else stamp_ns
    image, depth = (
        view(index).image if image is None else image,
        view(index).depth_m if depth is None else depth,
    )
    return [
        ("/color/camera_info", MESSAGES.info(stamp_ns, frame, **info)),
        ("/color/image_raw", MESSAGES.image(stamp_ns, image, frame=frame)),
        ("/depth/image_raw", MESSAGES.image(stamp_ns, depth, frame=frame)),
    ]


def flight(make=exposure, indices=range(COUNT)):
    return [record for index in indices for record in make(index)]


def assert_follows(path, first=0, last=COUNT - 1):
    """Within half a degree after a flight's 30°, and the 3 cm that this makes at the walls' distance."""
    assert (path.stamps_ns[0], path.stamps_ns[-1]) == (stamp(first), stamp(last))
    error = np.linalg.solve(
        np.linalg.solve(truth(first), truth(last)), np.linalg.solve(path.poses[0], path.poses[-1])
    )
    assert np.linalg.norm(error[:3, 3]) < 0.03 and angle_deg(error) < 0.5


@pytest.mark.parametrize(
    ("model", "d"),
    [
        ("", ()),
        ("plumb_bob", (-0.2, 0.05, 0.002, -0.001, 0)),
        ("rational_polynomial", (0.3, 0.02, 0.001, 0, 0, 0.5, 0.03, 0)),
        ("equidistant", (0.1, 0.02, 0, 0)),
    ],
)
def test_lens_models(replay, model, d):
    def make(index):
        return exposure(index, *(room.through_lens(truth(index), model, d) if d else ()), model=model, d=d)

    result = replay(flight(make))
    assert_follows(result.odometry())
    assert not result.said


def test_a_rectified_topic_that_carries_the_raw_k_and_d(replay):
    raw = dict(k=K * [[1.2], [1.2], [1]], d=(-0.3, 0.1, 0, 0, 0), p=np.column_stack([K, np.zeros(3)]))
    assert_follows(replay(flight(lambda index: exposure(index, **raw)), input__rectified=True).odometry())


def test_one_late_camera_info_serves_the_whole_bag(replay):
    records = flight(lambda index: exposure(index)[1:])
    assert_follows(replay([*records, ("/color/camera_info", MESSAGES.info(0))]).odometry())


@pytest.mark.parametrize(
    ("info", "cause"),
    [({"k": 0 * K}, "K is zero"), ({"size": (640, 480)}, "640x480"), ({"model": "fov"}, "'fov'")],
)
def test_a_bad_camera_info_gives_no_pose_until_a_good_one_comes(replay, info, cause):
    result = replay(flight(lambda index: exposure(index, **(info if index < 2 else {}))))
    assert "/color/camera_info: " in result.said and cause in result.said
    assert_follows(result.odometry(), first=2)


def test_small_depth_in_millimetres_with_holes(replay):
    def make(index):
        depth = room.millimetres(
            room.world().render(truth(index), (125, 126, 78.75, 60.25), (160, 120)).depth_m
        )
        depth[40:60], depth[:, 100:115] = 0, 0
        return exposure(index, depth=depth)

    assert_follows(replay(flight(make)).odometry())


def test_depth_in_another_frame(replay):
    mount, k = room.pose((1, 3, 0), (0.08, 0, 0)), np.array([[200.0, 0, 160], [0, 200, 120], [0, 0, 1]])

    def make(index):
        depth_m = room.world().render(truth(index) @ mount, (200, 200, 160, 120), room.SIZE).depth_m
        return [*exposure(index)[:2], ("/depth/image_raw", MESSAGES.image(stamp(index), depth_m, frame="ir"))]

    rig = [
        ("/tf_static", MESSAGES.tf(FRAME, "ir", mount)),
        ("/depth/camera_info", MESSAGES.info(0, "ir", k=k)),
    ]
    assert_follows(replay(rig + flight(make)).odometry())


def test_stereo_that_is_not_rectified(replay):
    mount = room.pose((1, -2, 1), (0.2, 0.01, -0.005))

    def make(index):
        right = room.world().render(truth(index) @ mount, room.INTRINSICS, room.SIZE).image
        return [
            ("/left/image_raw", MESSAGES.image(stamp(index), view(index).image)),
            ("/right/image_raw", MESSAGES.image(stamp(index), right, frame="right")),
        ]

    infos = [("/left/camera_info", MESSAGES.info()), ("/right/camera_info", MESSAGES.info(0, "right"))]
    assert_follows(
        replay([("/tf_static", MESSAGES.tf(FRAME, "right", mount)), *infos, *flight(make)]).odometry()
    )


def test_repeated_zero_and_malformed_messages_are_passed_over(replay):
    broken = exposure(3, stamp_ns=stamp(2) + 10**8)
    broken[1][1].data = broken[1][1].data[:1000]
    faults = exposure(2) + exposure(2, stamp_ns=0) + broken
    result = replay(flight(indices=range(3)) + faults + flight(indices=range(3, COUNT)))
    assert_follows(result.odometry())
    assert (result.status.repeated, result.status.segments, len(result.odometry())) == (1, 1, COUNT)
    assert "/color/image_raw: the stamp is 0" in result.said and "too short: 1000 bytes" in result.said


def test_a_jump_back_starts_a_new_segment(replay):
    result = replay(flight(indices=[10, 11, 12, *range(COUNT)]))
    assert "jumped back" in result.said
    longer, shorter = result.maps
    assert_follows(longer)
    assert_follows(shorter, 10, 12)


def test_a_change_of_resolution_starts_a_new_segment(replay):
    def larger(index):
        k = np.array([[1.5, 0, 0.25], [0, 1.5, 0.25], [0, 0, 1]]) @ K
        return exposure(index, cv2.resize(view(index).image, (480, 360)), size=(480, 360), k=k)

    before, after = replay(flight() + flight(larger, range(COUNT, COUNT + 3))).maps
    assert_follows(before)
    assert_follows(after, COUNT, COUNT + 2)


@pytest.mark.parametrize("level", [0, 255])
def test_a_covered_lens_gives_no_pose_and_tracking_resumes(replay, level):
    covered = np.full((240, 320), level, np.uint8)
    result = replay(flight(lambda index: exposure(index, covered if index in (2, 3) else None)))
    assert result.odometry().stamps_ns.tolist() == [stamp(index) for index in (0, 1, 4, 5)]
    assert result.status.lost == 2 and "blank" in result.said


def test_a_still_camera_neither_drifts_nor_takes_keyframes(replay):
    def make(index):
        noise = np.random.default_rng(index).normal(0, 2, (240, 320))
        return exposure(
            0, np.clip(view(0).image[..., 1] + noise, 0, 255).astype(np.uint8), stamp_ns=stamp(index)
        )

    result = replay(flight(make, range(0, 900, 30)))
    assert result.status.keyframes == 1 and np.ptp(result.odometry().positions, axis=0).max() < 0.004


def test_one_camera_that_only_rotates_is_flagged(replay):
    def make(index):
        turned = room.world().render(truth(0) @ room.pose((0, 7 * index, 0)), room.INTRINSICS, room.SIZE)
        return exposure(index, turned.image)[:2]

    result = replay(flight(make))
    assert {pose.scale for pose in result.relative_poses} == {Scale.ROTATION_ONLY}
    assert angle_deg(np.linalg.solve(*result.odometry().poses[[0, -1]])) == pytest.approx(35, abs=0.5)


@pytest.mark.parametrize("axes", ["optical", "body"])
def test_a_body_frame_is_selectable_and_never_silently_turned(replay, axes):
    mount = ("/tf_static", MESSAGES.tf("base_link", "camera_link", room.pose(translation=(0.1, 0, 0.3))))
    result = replay([mount, *exposure(0, frame="camera_link")], input__frame_axes=axes)
    if axes == "body":
        np.testing.assert_allclose(
            result.odometry().poses[0][:3, 2:].T, [(1, 0, 0), (0.1, 0, 0.3)], atol=1e-9
        )
    assert ("input.frame_axes" in result.said) == (axes == "optical") == (not result.posed)


def stereo_flight(tx, make_right=lambda index: view(index, True).image, swapped=False):
    def pair(index):
        images = [view(index).image, make_right(index)][:: -1 if swapped else 1]
        return [
            record
            for side, image, shift in zip(("left", "right"), images, (0, tx), strict=True)
            for record in [
                (f"/{side}/camera_info", MESSAGES.info(stamp(index), side, tx=shift)),
                (f"/{side}/image_rect", MESSAGES.image(stamp(index), image, frame=side)),
            ]
        ]

    return flight(pair)


TX = -K[0, 0] * room.BASELINE_M


def test_a_baseline_of_the_wrong_sign_is_corrected_and_said(replay):
    result = replay(stereo_flight(-TX))
    assert_follows(result.odometry())
    assert "/right/image_rect" in result.said and "x=0.15 m" in result.said and "wrong sign" in result.said


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (dict(tx=TX), ""),
        (dict(tx=TX, swapped=True), "x=-0.15 m"),
        (dict(tx=TX, make_right=lambda i: np.roll(view(i, True).image, 9, axis=0)), "px off their epipolar"),
        (dict(tx=1000 * TX), "baseline of 150 m is implausible"),
    ],
    ids=["clean", "swapped", "rows differ", "millimetres"],
)
def test_stereo_geometry_is_checked_against_the_images(tmp_path, options, words):
    intake, source = (
        Intake(Config(mode="stereo")),
        open_source(MESSAGES.write(tmp_path / "bag", stereo_flight(**options))),
    )
    admissions = list(map(intake.check, source.frames()))
    said = [notice.message for admission in admissions for notice in admission.notices]
    assert {admission.frame is not None for admission in admissions} == {words in ("", "x=-0.15 m")}
    assert len(said) == COUNT * bool(words) and all(words in message for message in said)


def test_one_torn_pair_at_the_start_does_not_swap_the_cameras_for_good(tmp_path):
    def right(index):
        return np.roll(view(index, True).image, 60 * (index == 0), axis=1)

    source = open_source(MESSAGES.write(tmp_path / "bag", stereo_flight(tx=TX, make_right=right)))
    first, second, *rest = map(Intake(Config(mode="stereo")).check, source.frames())
    assert [notice.key for notice in first.notices] == ["stereo_geometry"]
    assert second.restart and rest and not any(own.notices for own in rest)


def test_a_right_image_is_decoded_only_when_it_is_needed_and_damage_to_it_is_then_named(tmp_path):
    root = room.write_kitti_folder(tmp_path, COUNT)
    for file in sorted(root.glob("image_1/*"))[1:]:
        data = bytearray(file.read_bytes())
        data[200:300] = bytes(100)
        file.write_bytes(data)
    intake, source = Intake(Config(mode="stereo")), open_source(root, options=SourceOptions(defer_right=True))
    frames = list(source.frames())
    first, second, third = map(intake.check, frames[:3])
    assert not (
        first.notices or second.notices or third.notices or first.frame.lacks_depth or intake.late_notices()
    )
    assert second.frame.lacks_depth
    (notice,) = intake.late_notices()
    assert "000001.png" in notice.message and "damaged" in notice.message
