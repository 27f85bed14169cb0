"""What a thorough matcher adds to a quick one."""

import cv2
import numpy as np
import pytest
from room_views import room_pair

from wam_ros import Matcher
from wam_ros.matching import growth, motion_blur, relatedness
from wam_ros.matching.consensus import consensus
from wam_ros.matching.rough import Rough


@pytest.fixture(scope="module")
def thorough():
    return Matcher(device="cpu")


@pytest.fixture(scope="module")
def quick():
    return Matcher(device="cpu", thorough=False)


def errors_px(matches, partners):
    return np.linalg.norm(partners(matches.points0) - matches.points1, axis=1)


def test_an_easy_pair_gives_the_same_matches_from_one_look(thorough, quick, monkeypatch):
    looks, match = [], thorough._engine.pair
    monkeypatch.setattr(thorough._engine, "pair", lambda *both: looks.append(1) or match(*both))
    found = thorough(*room_pair()[:2])
    np.testing.assert_equal(vars(found), vars(quick(*room_pair()[:2])))
    assert len(looks) == 1 and found.sharp.all()


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_quarter_turn_is_found(thorough, quarters):
    image0, image1, partners = room_pair()
    matches = thorough(image0, np.rot90(image1, quarters))
    x, y = partners(matches.points0).T
    true = np.column_stack({1: (y, 639 - x), 2: (639 - x, 479 - y), 3: (479 - y, x)}[quarters])
    assert len(matches) > 400 and np.median(np.linalg.norm(true - matches.points1, axis=1)) < 0.25


def test_a_small_overlap_gains_matches_beside_the_networks(quick, monkeypatch):
    image0, image1, partners = room_pair()
    window = np.full_like(image1, 128)
    window[170:310, 230:410] = image1[170:310, 230:410]
    many = errors_px(quick(image0, window), partners) < 0.5
    monkeypatch.setattr(growth, "grown", lambda *_: np.zeros((2, 0, 2), np.float32))
    few = errors_px(quick(image0, window), partners) < 0.5
    assert many.sum() > max(1.5 * few.sum(), 60) and many.mean() > 0.9 * few.mean()


@pytest.mark.parametrize(("zoom", "negative"), [(3.5, False), (1, True)])
def test_a_close_up_or_a_negative_is_found(thorough, quick, zoom, negative):
    image0, image1, partners = room_pair()
    change = cv2.getRotationMatrix2D((320, 240), 0, zoom)
    changed = cv2.warpAffine(255 - image1 if negative else image1, change, (640, 480))
    few, many = (
        np.sum(
            errors_px(matcher(image0, changed), lambda at: partners(at) @ change[:, :2].T + change[:, 2]) < 4
        )
        for matcher in (quick, thorough)
    )
    assert many > max(3 * few, 80)


def test_looks_that_agree_are_averaged_and_lone_matches_dropped():
    rng = np.random.default_rng(0)
    grid = np.stack(np.meshgrid(*[np.arange(0.0, 200, 12)] * 2), -1).reshape(-1, 2)

    def look():
        points1 = grid + 30 + rng.normal(0, 0.7, grid.shape)
        points1[::5] = rng.uniform(0, 400, points1[::5].shape)
        count = len(grid)
        return Rough(
            np.stack([grid, points1], 1), np.ones(count), np.tile(np.eye(2), (count, 1, 1)), np.ones(count)
        )

    joined = consensus([look() for _ in range(4)])
    assert len(joined) == len(grid) - len(grid[::5])
    assert np.std(joined.points[:, 1] - joined.points[:, 0]) < 0.45


def test_with_too_few_sharp_matches_the_rest_are_kept_and_marked(thorough, quick, monkeypatch):
    image0, image1, partners = room_pair()
    noisy = np.clip(image1 + np.random.default_rng(0).normal(0, 60, (480, 640, 1)), 0, 255).astype(np.uint8)
    monkeypatch.setattr("wam_ros.matching.matcher._ENOUGH_SHARP", 2000)
    matches = thorough(image0, noisy)
    errors = errors_px(matches, partners)
    assert np.sum(~matches.sharp) > 30 and quick(image0, noisy).sharp.all()
    assert np.median(errors[matches.sharp]) < np.median(errors[~matches.sharp]) < 4


@pytest.mark.parametrize("side", [0, 1])
def test_a_motion_blur_is_measured_in_the_sharper_images_frame(side):
    grey = cv2.cvtColor(room_pair()[0], cv2.COLOR_RGB2GRAY)
    points = np.random.default_rng(0).uniform(60, 420, (100, 2))
    both = np.stack([points, np.column_stack([points[:, 1], 639 - points[:, 0]])], 1)
    greys, affines = [grey, np.ascontiguousarray(np.rot90(grey))], np.tile([[0, 1.0], [-1, 0]], (100, 1, 1))
    assert motion_blur.relative_blur(tuple(greys), both, affines) is None
    greys[1 - side] = cv2.blur(greys[1 - side], (13, 1))
    streak = motion_blur.relative_blur(tuple(greys), both, affines)
    assert streak.side == side and np.abs(streak.vector_px) == pytest.approx((0, 13), abs=1.5)


def test_a_blurred_image_is_matched_more_exactly(thorough, quick):
    image0, image1, partners = room_pair()
    blurred = cv2.blur(image1, (15, 1))
    rough, exact = (np.median(errors_px(matcher(image0, blurred), partners)) for matcher in (quick, thorough))
    assert exact < rough / 2


def test_clusters_that_each_move_alike_are_related_only_if_one_geometry_explains_them():
    rng = np.random.default_rng(0)
    points0 = (rng.uniform(30, 400, (20, 1, 2)) + rng.uniform(-20, 20, (20, 12, 2))).reshape(-1, 2)

    def related(shifts):
        points = np.stack([points0, points0 + shifts.repeat(12, 0)], 1).astype(np.float32)
        return relatedness.is_related(
            Rough(points, np.full(240, 0.15), np.zeros((240, 2, 2)), np.full(240, 11)), 20
        )

    assert related(rng.uniform(5, 60, (20, 1)) * (1, 0)) and not related(rng.uniform(-200, 200, (20, 2)))
