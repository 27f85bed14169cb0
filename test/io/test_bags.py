import numpy as np
import pytest
import room_recordings as room
from bag_builder import FRAME, MESSAGES, ros1_messages
from room_recordings import stamp
from shared_data import DATA, needs_data

from wam_ros.core.errors import WamError
from wam_ros.core.events import Notice
from wam_ros.io.bag import Bag
from wam_ros.io.image_messages import message_pixels
from wam_ros.io.source import SourceOptions
from wam_ros.io.sources import open_source

GREY = np.zeros((240, 320), np.uint8)
DEPTH = np.ones((240, 320), np.uint16)


def write(tmp_path, storage, count, compression=None):
    messages = ros1_messages() if storage == "bag" else MESSAGES
    return messages.write(
        tmp_path / ("a.bag" if storage == "bag" else "a"), messages.rgbd(count), storage, compression
    )


def whole_frames(source):
    """How many frames there are, once they are known to be the right ones."""
    frames = list(source.frames())
    for index, frame in enumerate(frames):
        assert (frame.stamp_ns, frame.frame_id) == (stamp(index), FRAME)
        assert np.array_equal(frame.image, room.view(index).image)
        assert frame.calibration.intrinsics == room.INTRINSICS
        np.testing.assert_allclose(frame.depth_m, np.nan_to_num(room.view(index).depth_m), atol=6e-4)
    return len(frames)


def said(source):
    return "\n".join(source.describe(item) for item in source.read() if isinstance(item, Notice))


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        ("bag", None),
        ("bag", "LZ4"),
        ("sqlite3", None),
        ("sqlite3", "FILE"),
        ("sqlite3", "MESSAGE"),
        ("mcap", None),
        ("mcap", "STORAGE"),
    ],
)
def test_every_storage(tmp_path, storage, compression):
    source = open_source(write(tmp_path, storage, 3, compression))
    assert (source.mode, source.frame_count, whole_frames(source), said(source)) == ("rgbd", 3, 3, "")


@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_without_metadata(tmp_path, storage):
    bag = write(tmp_path, storage, 2)
    (bag / "metadata.yaml").unlink()
    assert whole_frames(open_source(bag)) == whole_frames(open_source(next(bag.iterdir()))) == 2
    assert "metadata.yaml is missing" in said(open_source(bag))


@pytest.mark.parametrize(
    ("storage", "compression"),
    [("bag", None), ("bag", "LZ4"), ("sqlite3", None), ("mcap", None), ("mcap", "STORAGE")],
)
def test_a_cut_off_bag_gives_what_is_whole(tmp_path, storage, compression):
    bag = write(tmp_path, storage, 10, compression)
    file = max(bag.iterdir(), key=lambda file: file.stat().st_size) if bag.is_dir() else bag
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    source = open_source(bag)
    assert 5 <= whole_frames(source) <= 7
    assert "damaged" in said(source)


def test_a_split_ros1_bag(tmp_path):
    records = ros1_messages().rgbd(2)
    ros1_messages().write(tmp_path / "run_2.bag", records[:3])
    ros1_messages().write(tmp_path / "run_10.bag", records[3:])
    assert whole_frames(open_source(tmp_path)) == 2


def bag_of(tmp_path, images, infos=()):
    """`images` maps topics to (pixels, frame)."""
    records = [
        (topic, MESSAGES.image(stamp(0), pixels, frame=frame)) for topic, (pixels, frame) in images.items()
    ]
    return MESSAGES.write(tmp_path / "bag", records + [(topic, MESSAGES.info()) for topic in infos])


def test_several_cameras_are_listed_until_one_is_chosen(tmp_path):
    images = {"/front/image_raw": (GREY, "a"), "/rear/image_raw": (GREY + 1, "b")}
    bag = bag_of(tmp_path, images, ["/front/camera_info", "/rear/camera_info"])
    with pytest.raises(WamError, match=r"several cameras.*--image-topic: /front/image_raw, /rear/image_raw"):
        open_source(bag)
    source = open_source(bag, options=SourceOptions(topics={"image": "rear/image_raw"}))
    assert source.topics == {"image": "/rear/image_raw", "camera_info": "/rear/camera_info"}
    assert next(source.frames()).image.all()
    with pytest.raises(WamError, match="--image-topic /side: no such messages; the bag has /front"):
        open_source(bag, options=SourceOptions(topics={"image": "/side"}))


def test_a_bag_without_images_lists_what_it_has(tmp_path):
    with pytest.raises(WamError, match="no Image or CompressedImage messages; the bag has /camera_info"):
        open_source(bag_of(tmp_path, {}, ["/camera_info"]))


def test_aligned_depth_is_preferred(tmp_path):
    images = {
        "/camera/color/image_raw": (GREY, "color"),
        "/camera/depth/image_rect_raw": (DEPTH, "depth"),
        "/camera/aligned_depth_to_color/image_raw": (DEPTH, "color"),
    }
    source = open_source(bag_of(tmp_path, images, ["/camera/color/camera_info"]))
    assert (source.mode, source.topics["depth"]) == ("rgbd", "/camera/aligned_depth_to_color/image_raw")


def test_depth_that_cannot_be_registered_is_left_out_with_the_remedy(tmp_path):
    images = {"/color/image_raw": (GREY, "color"), "/depth/image_rect_raw": (DEPTH, "depth")}
    source = open_source(bag_of(tmp_path, images, ["/color/camera_info"]))
    assert source.mode == "mono" and "input.depth_registered" in said(source)


@pytest.mark.parametrize(
    ("left", "right"), [("/left", "/right"), ("/cam0", "/cam1"), ("/d/infra1", "/d/infra2")]
)
def test_stereo_pairs_are_found_by_name(tmp_path, left, right):
    images = {f"{left}/image_raw": (GREY, "l"), f"{right}/image_raw": (GREY, "r")}
    source = open_source(bag_of(tmp_path, images, [f"{left}/camera_info", f"{right}/camera_info"]))
    assert (source.mode, source.topics["right/camera_info"]) == ("stereo", f"{right}/camera_info")


def test_ground_truth_from_a_topic(tmp_path):
    poses = [("/mocap", MESSAGES.pose(stamp(index), room.truth(index))) for index in range(2)]
    bag = MESSAGES.write(tmp_path / "bag", MESSAGES.rgbd(2) + poses)
    found = open_source(bag, options=SourceOptions(ground_truth="/mocap")).ground_truth
    np.testing.assert_allclose(found.at(stamp(1)), room.truth(1), atol=1e-12)
    with pytest.raises(WamError, match=r"/gps: neither a file nor a topic of poses.*/mocap"):
        open_source(bag, options=SourceOptions(ground_truth="/gps"))


@needs_data
def test_a_raspberry_pi_bag():
    (frame,) = open_source(DATA / "formats/raspicam_ros1.bag").frames()
    assert frame.image.shape == (960, 1280, 3) and frame.calibration.size == (1280, 960)
    assert (frame.calibration.fx, frame.calibration.distortion[0]) == pytest.approx((1014.3431, 0.1570058))


@needs_data
def test_compressed_bags_of_a_real_robot_equal_its_raw_bag():
    raw, compared = Bag(DATA / "formats/spot_raw_ros1.bag"), 0
    for name in ("spot_compressed_ros1.bag", "spot_compressed_depth_ros1.bag"):
        bag = Bag(DATA / "formats" / name)
        for topic, message in bag.messages(bag.topics):
            expected = message_pixels(raw.first(topic.rpartition("/")[0]))
            difference = message_pixels(message).astype(int) - expected
            assert np.abs(difference).mean() <= (0 if "depth" in topic else 6)  # JPEG's loss
            assert np.abs(difference.mean(axis=(0, 1))).max() < 1  # no channel is swapped
            compared += 1
        bag.close()
    raw.close()
    assert compared == 5
