"""Points that many posed frames see, from SIFT features (Lowe, IJCV 2004).

WAM's matches belong to one pair of images each. A feature belongs to one image, so its matches chain.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from wam_ros.geometry.camera import focal_px, unproject
from wam_ros.geometry.scene_adjustment import SHARP_SIDE_PX, Scene, triangulated

_FEATURES, _CONTRAST = 2000, 0.01  # the strongest are kept, so a low threshold only helps a bare view
_SIFT_BIAS_PX = 0.25  # from the doubling of the image with which OpenCV begins
_RATIO, _EPIPOLAR_PX, _FEWEST_MATCHES = 0.85, 1.5, 20
_LEAST_LIKENESS = 0.88  # as a cosine. Unrelated features have about 0.6, and one pair in 300 has this.
_GAPS = 1, 2, 3, 5, 8  # between views that are matched because they follow each other
_REVISITS, _REVISIT_DEG = 2, 35.0  # of each view, and the most that their directions may differ


@dataclass(frozen=True, eq=False)
class Features:
    pixels: np.ndarray  # (N, 2)
    looks: np.ndarray  # (N, 128) uint8


def find_features(image: np.ndarray, mask: np.ndarray | None) -> Features:
    shrink = max(max(image.shape) / SHARP_SIDE_PX, 1.0)
    size = round(image.shape[1] / shrink), round(image.shape[0] / shrink)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
    grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    if mask is not None:
        mask = cv2.resize((mask != 0).astype(np.uint8), size, interpolation=cv2.INTER_NEAREST)
    found, looks = cv2.SIFT.create(_FEATURES, contrastThreshold=_CONTRAST).detectAndCompute(grey, mask)
    if not found:
        return Features(np.zeros((0, 2)), np.zeros((0, 128), np.uint8))
    pixels = (np.array([own.pt for own in found]) + 0.5 - _SIFT_BIAS_PX) * image.shape[1::-1] / size - 0.5
    return Features(pixels, looks.astype(np.uint8))


def with_tracks(scene: Scene, features: Sequence[Features]) -> Scene:
    """The views of a scene, with the points that their features give."""
    count = len(features)
    pairs = [(first, first + gap) for first in range(count) for gap in _GAPS if first + gap < count]
    firsts = _firsts(features)

    def linked(pairs: Iterable[tuple[int, int]]) -> list[np.ndarray]:
        return [
            _matches(scene, features[one], features[other]) + firsts[[one, other]] for one, other in pairs
        ]

    links = linked(pairs)
    return _joined(scene, features, links + linked(_revisits(_joined(scene, features, links))))


def completed(scene: Scene, features: Sequence[Features]) -> Scene:
    """Once the scene is adjusted: with every feature that lies where a point projects, and looks like it.

    That lengthens tracks, and joins those of one point that a poor view or a loop has parted.
    """
    from scipy.spatial import cKDTree

    if not len(scene.points):
        return scene
    firsts, trees = _firsts(features), [cKDTree(own.pixels) for own in features]
    seen = np.split(scene.pixels, np.searchsorted(scene.view, np.arange(1, len(features))))
    own = np.concatenate(
        [tree.query(at)[1] + first for tree, at, first in zip(trees, seen, firsts, strict=False)]
    )
    looks = np.concatenate([each.looks for each in features])
    order, lengths = np.argsort(scene.point, kind="stable"), np.bincount(scene.point)
    anchors = own[order[np.cumsum(lengths) - (lengths + 1) // 2]]  # the feature in the middle of each track
    links, wanted = [np.column_stack([anchors[scene.point], own])], _root_sift(looks[anchors])
    reach_px = _EPIPOLAR_PX * max(max(scene.lens.size) / SHARP_SIDE_PX, 1.0)
    for view, tree in enumerate(trees):
        points, pixels = scene.seen_from(view)
        distances, near = tree.query(pixels, k=2, distance_upper_bound=reach_px)
        rows, columns = np.nonzero(np.isfinite(distances))
        points, found = points[rows], near[rows, columns] + firsts[view]
        is_alike = np.einsum("ni,ni->n", wanted[points], _root_sift(looks[found])) > _LEAST_LIKENESS
        links.append(np.column_stack([anchors[points], found])[is_alike])
    return _joined(scene, features, links)


def _firsts(features: Sequence[Features]) -> np.ndarray:
    """Where each view's begin, when all features are numbered through."""
    return np.cumsum([0, *(len(own.pixels) for own in features)])


def _matches(scene: Scene, first: Features, second: Features) -> np.ndarray:
    """(M, 2) indices of the distinct nearest neighbours that one rigid motion explains."""
    none = np.zeros((0, 2), int)
    if min(len(first.pixels), len(second.pixels)) < _FEWEST_MATCHES:
        return none
    likeness, rows = _root_sift(first.looks) @ _root_sift(second.looks).T, np.arange(len(first.pixels))
    best = likeness.argmax(axis=1)
    nearest = likeness[rows, best]
    is_mutual = likeness.max(axis=0)[best] <= nearest
    likeness[rows, best] = 0
    rows = rows[is_mutual & (1 - nearest < _RATIO**2 * (1 - likeness.max(axis=1)))]
    ends = [
        unproject(scene.lens, own) * focal_px(scene.lens)
        for own in (first.pixels[rows], second.pixels[best[rows]])
    ]
    has_rays = np.isfinite(np.hstack(ends)).all(axis=1)
    if has_rays.sum() < _FEWEST_MATCHES:
        return none
    limit_px = _EPIPOLAR_PX * max(max(scene.lens.size) / SHARP_SIDE_PX, 1.0)
    matrix, fits = cv2.findFundamentalMat(
        ends[0][has_rays], ends[1][has_rays], cv2.FM_RANSAC, limit_px, 0.999, 500
    )
    if matrix is None or fits.sum() < _FEWEST_MATCHES:
        return none
    rows = rows[has_rays][fits.ravel() > 0]
    return np.column_stack([rows, best[rows]])


def _root_sift(looks: np.ndarray) -> np.ndarray:
    """Unit vectors (Arandjelović and Zisserman, CVPR 2012)."""
    return np.sqrt(looks / np.maximum(looks.sum(axis=1, keepdims=True, dtype=np.float32), np.float32(1)))


def _revisits(scene: Scene) -> Iterator[tuple[int, int]]:
    """Each view with the earlier ones that look at the same spot from most nearly the same place."""
    starts = np.searchsorted(scene.view, np.arange(1, len(scene.poses)))
    depths = np.array(
        [np.median(own) if len(own) else np.nan for own in np.split(scene.in_cameras()[:, 2], starts)]
    )
    centres, axes = scene.poses[:, :3, 3], scene.poses[:, :3, 2]
    for view in np.flatnonzero(depths > 0).tolist():
        earlier = slice(max(view - 2 * _GAPS[-1], 0))
        offsets = (centres[earlier] - centres[view]) / depths[view]
        apart = np.linalg.norm(offsets, axis=1) + np.linalg.norm(offsets + axes[earlier] - axes[view], axis=1)
        apart[axes[earlier] @ axes[view] < np.cos(np.radians(_REVISIT_DEG))] = np.inf
        for _ in range(_REVISITS):
            if apart.min(initial=np.inf) < 1:
                yield (other := int(apart.argmin())), view
                apart[max(other - _GAPS[-1], 0) : other + _GAPS[-1]] = np.inf  # those say the same


def _joined(scene: Scene, features: Sequence[Features], links: list[np.ndarray]) -> Scene:
    """A chain that passes one view twice has a false link, and loses both of those observations."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    view = np.repeat(np.arange(len(features)), np.diff(_firsts(features)))
    pixels = np.concatenate([own.pixels for own in features])
    # SIFT gives a spot a feature for each of its main directions.
    spots, spot = np.unique(np.column_stack([view, pixels]), axis=0, return_inverse=True)
    ends = spot.ravel()[np.concatenate([np.zeros((0, 2), int), *links])]
    graph = coo_matrix((np.ones(len(ends), bool), tuple(ends.T)), shape=(len(spots) + 1,) * 2)
    count, point = connected_components(graph, directed=False)
    view, point = spots[:, 0].astype(int), point[:-1]
    _, which, repeats = np.unique(view * count + point, return_inverse=True, return_counts=True)
    scene = replace(scene, points=np.zeros((count, 3)), view=view, point=point, pixels=spots[:, 1:])
    return triangulated(scene.keeping(repeats[which] == 1))
