import cv2
import numpy as np
import pytest
import room_recordings as room

from wam_ros.core.errors import WamError
from wam_ros.evaluation.degradations import Degradation
from wam_ros.evaluation.pair_errors import FAILED_POSE_DEG, auc, corner_error_px, pose_error_deg
from wam_ros.evaluation.pairs import HomographyPair, PosePair
from wam_ros.evaluation.scoring import Scores, score_pairs
from wam_ros.matching.classical import SiftMatcher
from wam_ros.matching.interface import Matches


def test_auc_by_hand():
    # Recall rises to 1/4 at 2 and to 2/4 at 6, and stays there.
    assert auc([6, 90, 2, 11], 10) == pytest.approx(100 * (2 * 0.125 + 4 * 0.375 + 4 * 0.5) / 10)
    assert (auc([0, 0], 5), auc([90], 5)) == (100, 0)


def test_sets_weigh_the_same_and_seeds_are_averaged():
    scores = Scores(np.array(["a", "b", "b", "b"]), np.array([[0, 90], [0, 0], [0, 0], [0, 0]]), np.zeros(4))
    assert (scores.auc(10, "a"), scores.auc(10)) == (50, 75)


def exact_matches(motion, distortion):
    points = np.random.default_rng(0).uniform((-1, -1, 2), (1, 1, 5), (100, 3))
    moved = points @ motion[:3, :3].T + motion[:3, 3]
    pixels = (
        cv2.projectPoints(p, np.zeros(3), np.zeros(3), room.K, distortion)[0][:, 0] for p in (points, moved)
    )
    return Matches(*pixels, np.ones(100))


@pytest.mark.parametrize(
    ("claimed", "error_deg"),
    [
        (room.pose((0, 5, 0), (0.4, 0, 0)), 0),
        (room.pose((0, 5, 0), (-2, 0, 0)), 0),
        (room.pose((0, 8, 0), (0.4, 0, 0)), 3),
        (room.pose((0, 8, 0), (0.4, 0.4, 0)), 45),
    ],
)
def test_pose_error_is_the_larger_angle_whatever_the_sign(claimed, error_deg):
    lens = np.array([-0.2, 0.05, 0, 0, 0])
    pair = PosePair("", None, None, room.INTRINSICS, room.INTRINSICS, claimed, lens, lens)
    matches = exact_matches(room.pose((0, 5, 0), (0.4, 0, 0)), lens)
    assert pose_error_deg(pair, matches) == pytest.approx(error_deg, abs=0.01)
    assert (
        pose_error_deg(pair, Matches(matches.points0[:4], matches.points1[:4], np.ones(4))) == FAILED_POSE_DEG
    )


def test_corner_error():
    assert corner_error_px(np.array([[1, 0, 3], [0, 1, 4], [0, 0, 1.0]]), np.eye(3), (48, 64)) == 5


def test_blur_spreads_a_point_over_its_length():
    image = np.zeros((41, 41), np.float32)
    image[20, 20] = 1
    streak = Degradation.parse("blur").apply(image, seed=3)
    offsets = np.indices(image.shape) - 20
    assert streak.sum() == pytest.approx(1) and (offsets * streak).sum(axis=(1, 2)) == pytest.approx(
        0, abs=0.01
    )
    assert np.sqrt(12 * ((offsets**2).sum(axis=0) * streak).sum()) == pytest.approx(15, abs=0.3)


def test_darkness_has_its_gain_and_noise():
    dark = Degradation.parse("dark").apply(np.full((200, 200, 3), 200, np.uint8), seed=0).mean(axis=2)
    assert (dark.mean(), dark.std()) == pytest.approx((20, 3), abs=0.1)


def test_rolled_matches_are_scored_in_the_clean_image():
    pair = HomographyPair("room", room.view(0).image, room.view(0).image, np.eye(3))
    assert score_pairs(SiftMatcher(), [pair], 2, Degradation.parse("roll")).errors.max() < 1  # px


@pytest.mark.parametrize("text", ["turn", "turn:180", "turn:-90"])
def test_a_turn_keeps_every_pixel_and_is_undone_exactly(text):
    image, turn = np.arange(35, dtype=np.uint8).reshape(5, 7), Degradation.parse(text)
    turned = turn.apply(image, seed=0)
    points = np.argwhere(turned >= 0)[:, ::-1].astype(np.float32)
    x, y = turn.restore(Matches(points, points, np.ones(35)), turned.shape).points1.astype(int).T
    assert turned[0, 0] == {"turn": 6, "turn:180": 34, "turn:-90": 28}[text]
    assert np.array_equal(image[y, x], turned.ravel())


@pytest.mark.parametrize("text", ["fog", "blur:x", "dark:2", "turn:45"])
def test_a_bad_degradation_is_named(text):
    with pytest.raises(WamError, match=text):
        Degradation.parse(text)
