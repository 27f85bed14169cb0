from dataclasses import replace

import numpy as np
import pytest
from builds import every_build  # noqa: F401
from local_maps import checked, map_of
from room_recordings import pose, truth

from wam_ros.geometry.camera import homogeneous, project, unproject
from wam_ros.geometry.rigid import invert, transform
from wam_ros.mapping.local_map import Patches
from wam_ros.tracking.frame_pose import Sighted, _errors, depths_from
from wam_ros.tracking.search import choose_patches, find_patches

MOTION = pose((1, 4, 6), (0.05, 0.01, 0.1))


@pytest.fixture(scope="module")
def scene():
    first, second = checked([truth(10), truth(10) @ MOTION])
    mask = np.full(second.grey.shape, 255, np.uint8)
    mask[:, : mask.shape[1] // 4] = 0
    return map_of(first), first, replace(second, mask=mask)


def points_of(rays, inverse_depth):
    return transform(invert(MOTION), homogeneous(rays) / inverse_depth[:, None])


def pixels_of(frame, rays, inverse_depth):
    points = points_of(rays, inverse_depth)
    return project(frame.calibration, points[:, :2] / points[:, 2:])


def plain_choice(patches, frame, changes, followed, count):
    """The rows, for keyframes that all stand at the origin."""
    pixels = pixels_of(frame, patches.rays[:, 0], patches.inverse_depth)
    worth = patches.worth / (0.3 + changes[patches.keyframe]) ** 2
    worth *= 3.0 ** (patches.established.astype(int) + np.isin(patches.landmark, followed))
    usable = frame.sees(pixels, 8) & np.isin(patches.keyframe, np.argsort(changes)[:4])
    cells, by_cell, by_landmark = frame.cells(pixels, 1.5 * count), {}, {}
    for row in np.argsort(-worth, kind="stable"):
        if usable[row] and by_cell.setdefault(cells[row], row) == row:
            by_landmark.setdefault(patches.landmark[row], row)
    return sorted(list(by_landmark.values())[:count])


@pytest.mark.parametrize("count", [20, 200])
def test_the_best_patch_of_each_cell_is_chosen_from_the_nearest_keyframes(scene, count):
    (local_map, _, frame), rng = scene, np.random.default_rng(0)
    own, changes = local_map.patches, np.array([0.4, 0.1, 0.9, 0.2, 0.3])
    patches = Patches.joined(
        replace(
            own, keyframe=own.keyframe + place, landmark=rng.permutation(own.landmark),
            worth=rng.uniform(1, 9, len(own)), established=rng.random(len(own)) < 0.3,
        )
        for place in range(5)
    )  # fmt: skip
    local_map = replace(local_map, patches=patches, poses=np.tile(np.eye(4), (5, 1, 1)))
    followed = replace(Sighted.none(), landmark=own.landmark[::5].copy())
    chosen = choose_patches(local_map, frame, MOTION, changes, followed, count)
    expected = plain_choice(patches, frame, changes, followed.landmark, count)
    assert len(expected) > count / 3
    np.testing.assert_array_equal(chosen.worth, patches.worth[expected])


def test_patches_are_found_where_the_true_motion_puts_them_and_not_under_a_mask(scene):
    local_map, first, frame = scene
    patches, expected = local_map.patches[local_map.patches.sharp], MOTION @ pose((0.5, -1, 0))
    found = find_patches(local_map, patches, (first, frame), (np.eye(4), expected), Sighted.none())
    true = pixels_of(frame, found.keyframe_ray, found.inverse_depth)
    assert len(found) > 0.8 * frame.sees(pixels_of(frame, patches.rays[:, 0], patches.inverse_depth), 8).sum()
    assert np.median(np.hypot(*(found.pixels - true).T)) < 0.2
    assert frame.sees(found.pixels, 8).all()
    np.testing.assert_allclose(found.ray, unproject(frame.calibration, found.pixels))

    errors = np.hypot(*(unproject(frame.calibration, true) - found.ray).T)
    np.testing.assert_allclose(_errors(local_map, found, MOTION), errors, atol=1e-9)
    distances = points_of(found.keyframe_ray, found.inverse_depth)[:, 2]
    np.testing.assert_allclose(depths_from(local_map, found, MOTION), distances)
