"""A snapshot of the keyframes around the camera, for the tracker. Nothing in it changes once it is made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from wam_ros.core.events import Estimated
from wam_ros.core.table import Table, best_in_each, count
from wam_ros.estimator.lens_error import corrected
from wam_ros.geometry.camera import unproject
from wam_ros.geometry.nearest import nearest
from wam_ros.geometry.similarity import rigid_part, scale_of
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.mapping.provisional import Reach
from wam_ros.sensors.checked_frame import CheckedFrame
from wam_ros.sensors.patch_image import PatchImage

PATCH_STEP_PX = 5.0

_WITHOUT_DEPTH = 0.3  # the worth of a landmark that has no depth yet, which holds only one axis
_VAGUE = 0.4  # times the typical inverse depth: a larger sigma says less than the neighbours do
_MARGIN_PX = 6
_CORNERS = PATCH_STEP_PX * np.array([(0, 0), (1, 0), (0, 1)])


@dataclass(frozen=True, eq=False)
class Patches(Table):
    """Landmarks, each as it looks in one keyframe."""

    landmark: np.ndarray  # (N,) int64
    keyframe: np.ndarray  # (N,): its place in the local map
    pixels: np.ndarray  # (N, 2) float32
    rays: np.ndarray  # (N, 3, 2): of the pixel, and of those PATCH_STEP_PX to its right and below it
    inverse_depth: np.ndarray  # (N,)
    sigma: np.ndarray  # (N,), finite
    sharp: np.ndarray  # (N,) bool: whether the depth is more than a guess
    established: np.ndarray  # (N,) bool: whether it has stayed in place from one keyframe to another
    worth: np.ndarray  # (N,)


@dataclass(frozen=True, eq=False)
class LocalMap:
    """In the odometry frame and its units. The first keyframe is the one that the map is centred on."""

    segment: int
    keyframes: list[int]
    similarities: np.ndarray  # (K, 4, 4) odom_from_camera, with each keyframe's units turned into odometry's
    poses: np.ndarray  # (K, 4, 4), the same without the scale
    skews: np.ndarray  # (K, 3)
    covariances: np.ndarray  # (K, 7, 7) of the similarities, accumulated since the segment began
    images: list[PatchImage]
    patches: Patches
    typical_inverse_depth: float
    depth_offset: float
    headers: list[tuple[int, str]]  # each keyframe's stamp and optical frame
    lens_errors: np.ndarray  # (K, 2), as in estimator/lens_error.py
    focal_sigma: float = math.inf  # as a share of the centre keyframe's focal length, if that is estimated
    # To calibrate the camera in a new map, or to find a place in one that it is apart from, as after a loss.
    needs_keyframes: bool = False
    reach: Reach | None = None  # while its depths are provisional
    flanks: dict[str, "Flank"] = field(default_factory=dict)  # a rig's other cameras, by their optical frames
    stretch: float = 1.0  # from the map's unit to the one that one camera's segment began with

    def true_rays(self, patches: Patches) -> np.ndarray:
        """(N, 2). The patches' own are by the stated lens, as their pixels are."""
        return self._corrected(patches.rays[:, 0].copy(), patches.keyframe)

    def true_rays_in(self, frame: CheckedFrame, rays: np.ndarray) -> np.ndarray:
        return self._corrected(rays, 0) if frame.frame_id == self.headers[0][1] else rays

    def _corrected(self, rays: np.ndarray, places: np.ndarray | int) -> np.ndarray:
        return corrected(rays, self.lens_errors[places]) if self.lens_errors.any() else rays

    def similarity(self, key: int) -> np.ndarray:
        return self.similarities[self.keyframes.index(key)]


@dataclass(frozen=True, eq=False)
class Flank:
    map: LocalMap  # that it is tracked against
    frame: CheckedFrame  # its newest view
    pose: np.ndarray  # of that view
    mount: Estimated  # its pose on the camera that leads


def has_depths(sharp: np.ndarray) -> bool:
    """Whether enough of some landmarks have one for a pose to rest on them."""
    return 4 * count(sharp) > len(sharp)


def local_map(
    segment: int,
    keyframes: Sequence[MapKeyframe],
    patches: Sequence[Patches],
    similarities: np.ndarray,
    covariances: np.ndarray,
    depth_offset: float,
) -> LocalMap:
    scales = [scale_of(similarity) for similarity in similarities]
    placed = Patches.joined(
        replace(
            own,
            keyframe=own.keyframe + place,
            inverse_depth=own.inverse_depth / scale,
            sigma=own.sigma / scale,
        )
        for place, (own, scale) in enumerate(zip(patches, scales, strict=True))
    )
    units = np.array([np.repeat([1.0, scale, 1.0], [3, 3, 1]) for scale in scales])
    return LocalMap(
        segment, [keyframe.id for keyframe in keyframes],
        similarities, np.array([rigid_part(similarity) for similarity in similarities]),
        np.array([keyframe.skew for keyframe in keyframes]), covariances * units[:, None] * units[..., None],
        [keyframe.frame.smooth for keyframe in keyframes],
        placed, keyframes[0].typical_inverse_depth / scales[0], depth_offset,
        [(keyframe.frame.stamp_ns, keyframe.frame.frame_id) for keyframe in keyframes],
        np.zeros((len(keyframes), 2)),
    )  # fmt: skip


@dataclass(frozen=True, eq=False)
class Sites(Table):
    """What the tracker needs to know of a keyframe's features that never changes."""

    usable: np.ndarray  # (N,) bool
    strength: np.ndarray  # (N,)
    rays: np.ndarray  # (N, 3, 2), as in Patches


def sites_of(keyframe: MapKeyframe, known: Sites | None) -> Sites:
    """Features are only ever added at the end, so the `known` sites stay."""
    frame, pixels = keyframe.frame, keyframe.features.pixels[len(known) if known else 0 :]
    if known and not len(pixels):
        return known
    rays = unproject(frame.calibration, pixels[:, None] + _CORNERS).reshape(-1, 3, 2)
    usable = frame.sees(pixels, _MARGIN_PX * frame.step) & np.isfinite(rays.sum(axis=(1, 2)))
    new = Sites(usable, keyframe.strength_at(pixels), rays)
    return Sites.joined([known, new]) if known else new


def patches_of(keyframe: MapKeyframe, sites: Sites, cells: int) -> Patches:
    """The keyframe's best feature in each cell of a grid."""
    features, sharp = keyframe.features, keyframe.features.sharp
    worth = sites.strength * np.where(sharp, 1.0, _WITHOUT_DEPTH)
    best = np.flatnonzero(features.trusted & sites.usable)
    best = best[best_in_each(keyframe.frame.cells(features.pixels.take(best, 0), cells), worth[best])]
    pixels, inverse_depth, sigma = (
        features.pixels.take(best, 0),
        features.inverse_depth[best],
        features.sigma[best],
    )

    # A landmark without a depth is taken to be about as far as the nearest that have one.
    typical = keyframe.typical_inverse_depth
    guessed = ~sharp[best] & (sigma > _VAGUE * typical)
    inverse_depth[guessed] = sigma[guessed] = typical
    if keyframe.has_depths and guessed.any():
        rows = nearest(features.pixels.compress(sharp, 0), pixels.compress(guessed, 0), 3)[1]
        inverse_depth[guessed] = np.sort(features.inverse_depth[sharp][rows], axis=1)[:, 1]

    return Patches(
        features.landmark[best], np.zeros(len(best), np.int64), pixels, sites.rays.take(best, 0),
        inverse_depth, sigma, sharp[best], features.views[best] > 1, worth[best],
    )  # fmt: skip
