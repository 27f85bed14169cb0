import cv2
import numpy as np
import pytest
from room_views import room_pair

from wam_ros import Matcher
from wam_ros.core.errors import WamError
from wam_ros.matching import create_matcher, insight
from wam_ros.model.presets import preset_named
from wam_ros.model.weight_arrays import BUNDLED
from wam_ros.model.weight_files import load_weights
from wam_ros.training.small_recipe import fresh_weights


@pytest.fixture(scope="module")
def matcher():
    return Matcher(device="cpu")


def errors_px(matches, partners):
    return np.linalg.norm(partners(matches.points0) - matches.points1, axis=1)


@pytest.mark.parametrize(
    ("name", "least", "median_px"), [("wam", 400, 0.25), ("sift", 100, 0.5), ("orb", 100, 2)]
)
def test_matches_are_where_the_scene_puts_them(name, least, median_px):
    image0, image1, partners = room_pair()
    matches = create_matcher(name, device="cpu")(image0, image1)
    assert len(matches) > least and np.median(errors_px(matches, partners)) < median_px
    assert matches.points0.dtype == matches.points1.dtype == matches.confidence.dtype == np.float32


def test_polish_sharpens(matcher):
    image0, image1, partners = room_pair()
    rough, sharp = (
        np.median(errors_px(m(image0, image1), partners)) for m in (Matcher(polish=False), matcher)
    )
    assert sharp < rough / 2 < 1


@pytest.mark.parametrize("polish", [False, True])
def test_points_are_in_each_images_own_pixels(polish):
    large = room_pair((1001, 763))[0]
    small = cv2.resize(cv2.cvtColor(large, cv2.COLOR_RGB2GRAY), (430, 301), interpolation=cv2.INTER_AREA)
    matches = Matcher(polish=polish)(large, small)
    offsets = matches.points1 - ((matches.points0 + 0.5) * (430 / 1001, 301 / 763) - 0.5)
    assert len(matches) > 300 and np.abs(np.median(offsets, 0)).max() < 0.1


def test_encodings_can_be_reused(matcher):
    image0, image1, _ = room_pair()
    a, b, direct = matcher.encode(image0), matcher.encode(image1), matcher(image0, image1)
    matcher.match(b, a)
    np.testing.assert_equal(vars(matcher.match(a, b)), vars(direct))
    with pytest.raises(WamError, match="this Matcher's encode"):
        Matcher().match(a, b)


@pytest.mark.parametrize(("roll_deg", "zoom"), [(45, 1), (-60, 1), (0, 0.5)])
def test_a_turned_or_zoomed_image_is_matched_to_a_fraction_of_a_pixel(matcher, roll_deg, zoom):
    image0, image1, partners = room_pair()
    change = cv2.getRotationMatrix2D((320, 240), roll_deg, zoom)
    matches = matcher(image0, cv2.warpAffine(image1, change, (640, 480)))
    errors = errors_px(matches, lambda points: partners(points) @ change[:, :2].T + change[:, 2])
    assert len(matches) > 200 and np.median(errors) < 0.5


def test_unrelated_and_blank_images_give_next_to_nothing():
    rough, room, other = Matcher(polish=False), room_pair()[0], room_pair(seed=8)[0]
    assert len(rough(room, other)) < len(rough(*room_pair()[:2])) / 10
    assert len(Matcher()(room, np.zeros_like(room))) == 0


@pytest.mark.parametrize("shape", [(1, 1), (3, 900, 3), (41, 40, 1)])
def test_tiny_and_thin_images_are_matched_without_error(matcher, shape):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    matches = matcher(image, image[::-1])
    assert matches.points0.shape == matches.points1.shape == (len(matches), 2)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        ("a.png", "not str"),
        (np.zeros((9, 9)), "float64"),
        (np.zeros((3, 50, 50), np.uint8), r"\(3, 50, 50\)"),
    ],
)
def test_a_bad_image_is_refused_with_its_cause(matcher, image, cause):
    with pytest.raises(WamError, match=cause):
        matcher.encode(image)


@pytest.mark.parametrize(
    "option",
    [
        dict(size=3),
        dict(device="cuda:99"),
        dict(kernel="x"),
        dict(precision="x"),
        dict(min_evidence=-1),
        dict(runtime="x"),
    ],
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(WamError, match=next(iter(option))):
        Matcher(**option)


def test_only_cross_attention_lets_a_cell_see_the_other_image():
    images = room_pair((328, 232))[:2]
    own, other = insight.receptive_field(load_weights(BUNDLED), images, 328)
    assert np.abs(np.subtract(np.unravel_index(own.argmax(), own.shape), (14, 20))).max() <= 2
    assert other.min() > 0
    assert not insight.receptive_field(fresh_weights(preset_named("small", ("anchor_attention",))), images)[
        1
    ].any()
