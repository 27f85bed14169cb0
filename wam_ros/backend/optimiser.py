"""Pose graph optimisation with GTSAM, in SE(3) for metric keyframes and in Sim(3) for one camera's."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.rigid import orthonormalised
from wam_ros.geometry.similarity import Measurement, rigid_part, scale_of

try:
    import gtsam
except ImportError as error:
    raise WamError("the back end needs GTSAM 4.3: pip install 'gtsam>=4.3a1'") from error

_HUBER_SIGMAS = 4.0
_HELD_SIGMA = 1e-7
_LEAST_GAIN, _LEAST_GAIN_SHARE = 1e-2, 1e-3  # of the cost, for another step


@dataclass(frozen=True, eq=False)
class Prior:
    key: int
    pose: np.ndarray
    root: np.ndarray  # 7×7: the square root of its information, which may leave directions free


def optimise(
    graph: KeyframeGraph,
    free: Collection[int],
    *,
    metric: bool,
    iterations: int = 10,
    priors: Sequence[Prior] = (),
    as_placed: bool = False,
) -> None:
    """Moves the `free` keyframes to fit every measurement that touches them. The others hold still.

    With `as_placed`, the present relative poses stand in for the measured ones.
    """
    moving, edges = set(free), graph.edges_of(free)
    if not edges:
        return
    between = gtsam.BetweenFactorPose3 if metric else gtsam.BetweenFactorSimilarity3
    prior = gtsam.PriorFactorPose3 if metric else gtsam.PriorFactorSimilarity3
    size = 6 if metric else 7
    factors, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
    for first, second in edges:
        measurement = graph.measurements[first, second]
        relative = graph.relative(first, second) if as_placed else measurement.first_from_second
        factors.add(between(first, second, _to_gtsam(relative, metric), _noise(measurement, size)))
    for each in (each for each in priors if each.key in moving):
        noise = gtsam.noiseModel.Gaussian.SqrtInformation(each.root[:size, :size].copy(), False)
        factors.add(prior(each.key, _to_gtsam(each.pose, metric), noise))
    for key in sorted({key for edge in edges for key in edge}):
        pose = _to_gtsam(graph.poses[key], metric)
        values.insert(key, pose)
        if key not in moving:
            factors.add(prior(key, pose, gtsam.noiseModel.Isotropic.Sigma(size, _HELD_SIGMA)))

    parameters = gtsam.LevenbergMarquardtParams()
    parameters.setRelativeErrorTol(_LEAST_GAIN_SHARE)
    solver = gtsam.LevenbergMarquardtOptimizer(factors, values, parameters)
    # GTSAM holds Python's lock through a call, so each step is one, and map to odom goes out between them.
    for _ in range(iterations):
        before = solver.error()
        solver.iterate()
        if not before - solver.error() > max(_LEAST_GAIN, _LEAST_GAIN_SHARE * before):
            break
    result = solver.values()
    for key in free:
        if metric:
            graph.poses[key] = result.atPose3(key).matrix()
        else:
            matrix = result.atSimilarity3(key).matrix()
            graph.poses[key] = matrix / matrix[3, 3]


def _to_gtsam(similarity: np.ndarray, metric: bool) -> "gtsam.Pose3 | gtsam.Similarity3":
    pose, scale = orthonormalised(rigid_part(similarity)), scale_of(similarity)
    # GTSAM's similarity is s·(R·p + t).
    return gtsam.Pose3(pose) if metric else gtsam.Similarity3(pose[:3, :3], pose[:3, 3] / scale, scale)


def _noise(measurement: Measurement, size: int) -> "gtsam.noiseModel.Base":
    gaussian = gtsam.noiseModel.Gaussian.Covariance(measurement.covariance[:size, :size])
    return gtsam.noiseModel.Robust.Create(gtsam.noiseModel.mEstimator.Huber.Create(_HUBER_SIGMAS), gaussian)
