"""The pose of a keyframe pair, in metres or in the units that one camera's tracks hand on."""

import dataclasses

import numpy as np

from wam_ros.core.events import Scale
from wam_ros.core.table import count
from wam_ros.estimator.footing import SCALE_DRIFT
from wam_ros.geometry.assumptions import DEPTH_NOISE, OTHER_SURFACE
from wam_ros.geometry.camera import focal_px, homogeneous
from wam_ros.geometry.epipolar import refined_motion
from wam_ros.geometry.estimate import PoseEstimate
from wam_ros.geometry.minimal import triangulate
from wam_ros.geometry.monocular import monocular_pose
from wam_ros.geometry.nearest import nearest
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.geometry.rigid import invert, skew
from wam_ros.geometry.statistics import robust_sigma
from wam_ros.geometry.with_depth import MIN_DEPTHS, metric_pose, scaled_pose
from wam_ros.mapping.handover import LEAST_DEPTHS, unit_variance
from wam_ros.mapping.pairs import Pair

_BLUNTER = 1.25  # epipolar errors this many times larger mark a wrong pose
_NEARLY_ALL, _PLENTY = 0.8, 5 * MIN_DEPTHS  # of the matches, and of the depths
_LENIENCIES = (1.0, 2.0, 4.0)


def estimate_step(
    pair: Pair, min_inliers: int, guess: np.ndarray | None
) -> tuple[PoseEstimate | None, float]:
    """For keyframes that follow each other. Blur and a rolling shutter move good matches by several pixels,
    so the tolerance widens while most matches disagree and widening wins many of them over.

    Matches with depths decide that if there are plenty, since new ones may lie on a passer-by.
    Also gives the tolerance, in pixels. The tracker's `guess` only saves time.
    """
    best, widened, most = None, 1.0, 0
    voters = known if count(known := pair.known0.sharp) >= _PLENTY else np.ones(len(pair), bool)
    for leniency in _LENIENCIES:
        estimate = estimate_pair(pair, min_inliers, leniency, guess)
        votes = count(estimate.inliers & voters) if estimate else 0
        if best is None or votes > 1.3 * most:
            best, widened, most = estimate, leniency, votes
        if most > 0.55 * count(voters):
            break
    return best, widened * pair.keyframe1.frame.max_error_px


def estimate_pair(
    pair: Pair, min_inliers: int, leniency: float = 1.0, guess: np.ndarray | None = None
) -> PoseEstimate | None:
    """Metric, in keyframe 0's units, or rotation only. A metric camera gets a metric pose or none."""
    frame = pair.keyframe1.frame
    limits = focal_px(frame.calibration), leniency * frame.max_error_px, min_inliers
    if frame.metric and (
        measured := metric_pose(
            pair.rows.rays0, pair.rows.rays1, pair.rows.depth0, pair.rows.depth1, *limits, guess
        )
    ):
        return measured
    known0 = pair.known0
    if np.isfinite(pair.rows.depth0).any():
        known0 = InverseDepths.from_depth(
            pair.rows.depth0, DEPTH_NOISE * pair.keyframe0.typical_inverse_depth
        )
    inherited = scaled_pose(pair.rows.rays0, pair.rows.rays1, known0, *limits, guess)
    if frame.metric:
        return inherited and dataclasses.replace(inherited, scale=Scale.METRIC)
    if inherited and not pair.keyframe0.is_provisional and _stands(inherited, pair, limits[1] / limits[0]):
        return inherited
    free = monocular_pose(pair.rows.rays0, pair.rows.rays1, *limits)
    if free is None or (inherited and not _overrules(free, inherited, pair)):
        return inherited
    return (
        _in_units(free, known0, pair.keyframe0.typical_inverse_depth)
        if free.scale == Scale.DIRECTION_ONLY
        else free
    )


def scale_between(pair: Pair, estimate: PoseEstimate) -> tuple[float, float] | None:
    """Keyframe 0's units per unit of keyframe 1, and its logarithm's variance, from depths in both."""
    own = pair.keyframe1.features[pair.keyframe1.features.sharp]
    sharp = estimate.inliers & estimate.depths1.sharp
    if not len(own) or not sharp.any():
        return None
    distance, rows = (each[:, 0] for each in nearest(own.pixels, pair.rows.points1[sharp]))
    close = distance < 0.025 * np.sqrt(pair.keyframe1.frame.grey.size)
    if close.sum() < 2 * MIN_DEPTHS:
        return None
    logs = np.log(own.depths.value[rows] / estimate.depths1.value[sharp])[close]
    centre = float(np.median(logs))
    return float(np.exp(centre)), SCALE_DRIFT**2 + (robust_sigma(logs - centre) / 3) ** 2


def _stands(inherited: PoseEstimate, pair: Pair, max_error: float) -> bool:
    """Whether no search need challenge it: it rests on many depths, nearly all of which fit it, and its
    matches fit no pose near it much better. A search might only win those on a passer-by."""
    pose, rows = inherited.camera0_from_camera1, pair.rows[inherited.inliers]
    known = pair.known0.sharp
    if count(known & inherited.inliers) < max(_PLENTY, _NEARLY_ALL * count(known)) or not pose[:3, 3].any():
        return False
    essential = skew(invert(pose)[:3, 3]) @ pose[:3, :3].T
    free = refined_motion(essential, homogeneous(rows.rays0), homogeneous(rows.rays1), max_error)
    return free is not None and _bluntness(pose, invert(free[0]), rows.rays0, rows.rays1) <= _BLUNTER


def _bluntness(pose: np.ndarray, other: np.ndarray, rays0: np.ndarray, rays1: np.ndarray) -> float:
    """Its epipolar errors over the other's."""
    own, others = (robust_sigma(triangulate(each, rays0, rays1)[1]) for each in (pose, other))
    return own / max(others, 1e-12)


def _overrules(free: PoseEstimate, inherited: PoseEstimate, pair: Pair) -> bool:
    """A few or wrong inherited depths can hold a pose degrees off, and within the tolerance all the same.

    But where most matches lie on a plane, its second pose fits them as well, and only the depths tell.
    """
    outnumbers = inherited.inlier_count <= min(0.85 * free.inlier_count, _NEARLY_ALL * len(pair))
    if free.scale != Scale.DIRECTION_ONLY:
        return outnumbers
    if pair.keyframe0.is_provisional and free.model == "essential":
        return True
    poses = inherited.camera0_from_camera1, free.camera0_from_camera1
    rays = pair.rows.rays0[free.inliers], pair.rows.rays1[free.inliers]
    logs = _depth_logs(free, pair.known0)[1]
    # With little parallax, a few depths can hold a length that most of them contradict.
    outnumbers |= 2 * count(pair.known0.sharp & inherited.inliers) < len(logs)
    if len(logs) >= _PLENTY and robust_sigma(logs - np.median(logs)) > np.log(OTHER_SURFACE):
        return _bluntness(*poses, *rays) > 2 * _BLUNTER
    return outnumbers or _bluntness(*poses, *rays) > _BLUNTER


def _depth_logs(free: PoseEstimate, known0: InverseDepths) -> tuple[np.ndarray, np.ndarray]:
    """The matches that have a depth by both, and the logarithms of their inverse depths' ratios."""
    shared = free.inliers & (free.depths0.value > free.depths0.sigma) & known0.sharp
    return shared, np.log(free.depths0.value[shared] / known0.value[shared])


def _in_units(estimate: PoseEstimate, known0: InverseDepths, typical: float) -> PoseEstimate:
    """Gives a direction the length that fits keyframe 0's depths, or that sets its units if it has none."""
    found, (shared, logs) = estimate.depths0, _depth_logs(estimate, known0)
    usable = estimate.inliers & (found.value > found.sigma)
    if len(logs) >= LEAST_DEPTHS:
        length, variance = np.exp(np.median(logs)), (robust_sigma(logs - np.median(logs)) / 2) ** 2
    else:
        length = np.median(found.value[usable if usable.any() else estimate.inliers].clip(1e-6)) / typical
        variance = 0.0
    variance += unit_variance(known0[shared]) if known0.sharp.any() else 0.0
    return estimate.stretched(float(length), variance + (2 * SCALE_DRIFT) ** 2)
