"""What the map says of two keyframes, as the edges that are published."""

import numpy as np

from wam_ros.core.events import Correspondences, Kind, RelativePose, Scale
from wam_ros.estimator.footing import SCALE_DRIFT, UNKNOWN_UNIT
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.similarity import Measurement, scale_of
from wam_ros.mapping import messages
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.mapping.local_mapper import LocalMapper
from wam_ros.mapping.pairs import Pair

UNKNOWN_WAY = np.diag(
    np.repeat([0.1, 1.0], 3) ** 2
)  # the covariance of a pose that nothing measures any more


def agreeing_matches(pair: Pair) -> Correspondences:
    """After the window has been solved: the inliers are those that it kept, and the depths are its own."""
    landmarks, features = pair.rows.landmark, pair.keyframe1.features
    inliers = np.isin(landmarks, features.landmark[features.trusted])
    return messages.correspondences(pair, inliers, (pair.known0, features.depths_of(landmarks)))


def link_by_window(
    local: LocalMapper,
    matches: Correspondences,
    keyframe: MapKeyframe,
    kind: Kind,
    scale: Scale,
    covariance: np.ndarray,
) -> RelativePose:
    """Links the two keyframes in the map as the window has them, and gives that pose."""
    relative = local.graph.relative(matches.keyframe0, keyframe.id)
    variance = 0.0 if scale == Scale.METRIC else SCALE_DRIFT**2 + keyframe.unit_variance
    pose = messages.relative_pose(
        matches, kind, scale, relative, _in_first_units(covariance, relative), variance
    )
    measurement = Measurement(relative, Measurement.of(pose).covariance)
    local.link(matches.keyframe0, keyframe.id, measurement, as_placed=True)
    return pose


def pose_along_path(graph: KeyframeGraph, matches: Correspondences, *, metric: bool) -> RelativePose:
    """The sequential pose of two keyframes between which the camera went through places that it knew."""
    ends = matches.keyframe0, matches.keyframe1
    covariance, variance, relative = UNKNOWN_WAY, UNKNOWN_UNIT**2, graph.relative(*ends)
    if graph.connected(*ends):
        way = graph.along(graph.path(*ends)).covariance
        covariance, variance = way[:6, :6], float(way[6, 6])
    scale, variance = (Scale.METRIC, 0.0) if metric else (Scale.RELATIVE, variance)
    return messages.relative_pose(
        matches, Kind.SEQUENTIAL, scale, relative, _in_first_units(covariance, relative), variance
    )


def _in_first_units(covariance: np.ndarray, first_from_second: np.ndarray) -> np.ndarray:
    units = np.repeat([1.0, scale_of(first_from_second)], 3)
    return covariance * np.outer(units, units)
