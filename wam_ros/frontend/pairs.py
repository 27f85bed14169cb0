"""The correspondences of two keyframes: the matcher's, and the tracks that those carry across."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from wam_ros.core.events import Correspondences, Kind, RelativePose
from wam_ros.frontend.view import Features, View
from wam_ros.geometry.camera import homogeneous, unproject
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.matching.interface import Matches
from wam_ros.matching.polish import align, local_affines

_MOST_MATCHES = 1200
_MIN_CORRELATION = 0.85
# As shares of the square root of the image's area.
_NEIGHBOURHOOD = 0.09
_SPACING = 0.014
_ASTRAY = 0.06


@dataclass(frozen=True, eq=False)
class Pair:
    view0: View
    view1: View
    points0: np.ndarray  # (N, 2) float32
    points1: np.ndarray
    rays0: np.ndarray  # (N, 2), finite
    rays1: np.ndarray
    confidence: np.ndarray  # (N,)
    track_id: np.ndarray  # (N,), -1 for a match that is no track yet
    known0: InverseDepths  # what the tracks knew in view 0
    depth0: np.ndarray  # (N,) measured metres, NaN where unknown
    depth1: np.ndarray

    def __len__(self) -> int:
        return len(self.confidence)

    def correspondences(
        self, estimate: PoseEstimate | None, track_id: np.ndarray, scale_ratio: float = 1.0
    ) -> Correspondences:
        depth0, depth1, shot1 = self.depth0, self.depth1, self.view1.shot
        if estimate and not shot1.metric:
            depth0 = _depth(estimate.depths0, estimate.inliers)
            depth1 = _depth(estimate.depths1, estimate.inliers) / scale_ratio
        inlier = estimate.inliers if estimate else np.zeros(len(self), bool)
        return Correspondences(
            shot1.stamp_ns, shot1.frame_id, self.view0.shot.stamp_ns, self.view0.id, self.view1.id,
            self.points0, self.points1, self.confidence, inlier,
            depth0.astype(np.float32), depth1.astype(np.float32), track_id,
        )  # fmt: skip

    def relative_pose(
        self, estimate: PoseEstimate, kind: Kind, scale_ratio: float = 1.0, log_scale_variance: float = 0.0
    ) -> RelativePose:
        shot1 = self.view1.shot
        return RelativePose(
            shot1.stamp_ns, shot1.frame_id, self.view0.shot.stamp_ns, self.view0.id, self.view1.id,
            kind, estimate.scale, estimate.camera0_from_camera1, estimate.covariance,
            scale_ratio, log_scale_variance, len(self), estimate.inlier_count,
        )  # fmt: skip

    def track_ids(self, estimate: PoseEstimate) -> np.ndarray:
        """Agreeing matches continue their track or begin one; the others have none."""
        track_id = np.where(estimate.inliers, self.track_id, -1)
        fresh = estimate.inliers & (track_id < 0)
        track_id[fresh] = self.view1.new_tracks(int(fresh.sum()))
        return track_id


def make_pair(
    view0: View, view1: View, matches: Matches, *, carry: bool = True, trails: np.ndarray | None = None
) -> Pair:
    """`trails` are the tracker's, if it followed the camera from one view to the other."""
    shot0, shot1 = view0.shot, view1.shot
    seen = shot0.sees(matches.points0) & shot1.sees(matches.points1)
    if trails is not None and len(matches):
        seen &= _beside(trails, matches, float(np.sqrt(shot0.grey.size)))
    matches = Matches(matches.points0[seen], matches.points1[seen], matches.confidence[seen])
    carried, carried1 = Features(), np.zeros((0, 2), np.float32)
    if carry and len(view0.features) and len(matches) >= 8:
        carried, carried1 = _carry(view0, view1, matches)

    fresh, confidence = np.arange(len(matches)), np.zeros(0, np.float32)
    if len(carried):
        confidence = matches.confidence[cKDTree(matches.points0).query(carried.pixels)[1]]
        clear = cKDTree(carried.pixels).query(matches.points0)[0] > _SPACING * np.sqrt(shot0.grey.size)
        fresh = fresh[clear]
    fresh = np.sort(
        fresh[np.argsort(-matches.confidence[fresh], kind="stable")][: max(_MOST_MATCHES - len(carried), 300)]
    )

    points0 = np.vstack([carried.pixels, matches.points0[fresh]])
    points1 = np.vstack([carried1, matches.points1[fresh]])
    rays0, rays1 = unproject(shot0.calibration, points0), unproject(shot1.calibration, points1)
    keep, extra = np.isfinite(rays0 + rays1).all(axis=1), (0, len(fresh))
    known0 = InverseDepths(
        np.pad(carried.depths.value, extra), np.pad(carried.depths.sigma, extra, constant_values=np.inf)
    )
    return Pair(
        view0, view1, points0[keep], points1[keep], rays0[keep], rays1[keep],
        np.append(confidence, matches.confidence[fresh])[keep],
        np.pad(carried.track_id, extra, constant_values=-1)[keep], known0[keep],
        shot0.depth_at(points0[keep]), shot1.depth_at(points1[keep]),
    )  # fmt: skip


def _beside(trails: np.ndarray, matches: Matches, size: float) -> np.ndarray:
    """Which matches move roughly as a corner near them did.

    On tiles or bricks most matches may land one period off, and agree with each other. Corners that were
    followed through every frame cannot.
    """
    starts, ends = trails[:, 0], trails[:, 1]
    warp = np.linalg.lstsq(homogeneous(starts), ends, rcond=None)[0]
    distance, nearest = cKDTree(starts).query(matches.points0, k=3)
    own = matches.points1 - homogeneous(matches.points0) @ warp
    theirs = (ends - homogeneous(starts) @ warp)[nearest]
    return (np.linalg.norm(own[:, None] - theirs, axis=2) < _ASTRAY * size + 0.5 * distance).any(axis=1)


def _carry(view0: View, view1: View, matches: Matches) -> tuple[Features, np.ndarray]:
    """Finds view 0's tracks in view 1, starting from where the matches around each say it went."""
    features, size = view0.features, float(np.sqrt(view0.shot.grey.size))
    affines, flow, support = local_affines(
        matches.points0, matches.points1, features.pixels, _NEIGHBOURHOOD * size
    )
    near = support >= 3
    features, guess = features[near], (features.pixels + flow)[near].astype(np.float32)
    if not len(features):
        return features, guess
    pixels, correlation = align(view0.shot.grey, view1.shot.grey, features.pixels, guess, affines[near])
    found = (correlation > _MIN_CORRELATION) & view1.shot.sees(pixels)
    found &= np.linalg.norm(pixels - guess, axis=1) < _SPACING * size
    # A track has one pixel in a keyframe, so one that is there already keeps it.
    for present in (view1.visitors, view1.features):
        _, ours, theirs = np.intersect1d(features.track_id, present.track_id, return_indices=True)
        found[ours] &= np.linalg.norm(pixels[ours] - present.pixels[theirs], axis=1) < view1.shot.max_error_px
        pixels[ours] = present.pixels[theirs]
    index = np.flatnonzero(found)
    # Where the scene shrinks, tracks crowd together and say the same thing; the oldest stays.
    index = index[np.argsort(features.track_id[index])]
    cells = np.floor(pixels[index] / (0.7 * _SPACING * size)).astype(np.int64) @ (1, 1 << 20)
    index = index[np.sort(np.unique(cells, return_index=True)[1])][:_MOST_MATCHES]
    return features[index], pixels[index]


def _depth(depths: InverseDepths, inliers: np.ndarray) -> np.ndarray:
    sharp = inliers & (depths.sigma < 0.3 * depths.value)
    return np.where(sharp, 1 / np.where(sharp, depths.value, 1.0), np.nan)
