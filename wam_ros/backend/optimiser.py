"""Pose graph optimisation with GTSAM, in SE(3) for metric keyframes and in Sim(3) for one camera's."""

import math
import pickle
import signal
import subprocess
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.geometry.keyframe_graph import KeyframeGraph
from wam_ros.geometry.similarity import rigid_part, scale_of
from wam_ros.geometry.statistics import DECISIVE

try:
    import gtsam
except ImportError as error:
    raise WamError("the back end needs GTSAM 4.3: pip install 'gtsam>=4.3a1'") from error

_HELD_SIGMA = 1e-7
# GTSAM holds Python's lock through a step. A larger one would delay map to odom, so another process takes it.
_MOST_EDGES_HERE = 1000
# That process's time limit. Both parts are tens of times what it needs, for a slow and busy computer.
_START_S, _STEP_S_PER_EDGE = 30.0, 1e-3
_LEAST_GAIN, _LEAST_GAIN_SHARE = 1e-2, 1e-3  # of the cost, for another step


@dataclass(frozen=True, eq=False)
class Prior:
    key: int
    pose: np.ndarray
    root: np.ndarray  # 7×7: the square root of its information, which may leave directions free


@dataclass(frozen=True, eq=False)
class _Problem:
    keys: list[int]
    poses: np.ndarray  # (K, 4, 4)
    edges: list[tuple[int, int]]
    relative: np.ndarray  # (E, 4, 4)
    covariances: np.ndarray  # (E, 7, 7)
    priors: list[Prior]
    metric: bool
    iterations: int

    @property
    def limit_s(self) -> float:
        return _START_S + _STEP_S_PER_EDGE * len(self.edges) * self.iterations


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
    keys = sorted({key for edge in edges for key in edge})
    measurements = [graph.measurements[ends] for ends in edges]
    relative = (
        [graph.relative(*ends) for ends in edges]
        if as_placed
        else [m.first_from_second for m in measurements]
    )
    held = [Prior(key, graph.poses[key], np.eye(7) / _HELD_SIGMA) for key in keys if key not in moving]
    problem = _Problem(
        keys, np.array([graph.poses[key] for key in keys]),
        edges, np.array(relative), np.array([each.covariance for each in measurements]),
        [*held, *(each for each in priors if each.key in moving)], metric, iterations,
    )  # fmt: skip
    poses = _solve_apart(problem) if len(edges) > _MOST_EDGES_HERE else _solve(problem)
    graph.poses.update((key, pose.copy()) for key, pose in zip(keys, poses, strict=True) if key in moving)


def serve() -> None:
    """The other process's side of `_solve_apart`."""
    problem = pickle.load(sys.stdin.buffer)
    signal.alarm(math.ceil(problem.limit_s))  # ends this process even if the one that waits has been killed
    pickle.dump(_solve(problem), sys.stdout.buffer)


def _solve_apart(problem: _Problem) -> np.ndarray:
    # Not multiprocessing, which would import the caller's main script again. A session of its own keeps
    # Ctrl-C away, after which the map is still to be saved.
    command = [sys.executable, "-c", f"from {__name__} import serve; serve()"]
    try:
        done = subprocess.run(
            command, input=pickle.dumps(problem), capture_output=True, start_new_session=True,
            timeout=problem.limit_s,
        )  # fmt: skip
    except subprocess.TimeoutExpired:
        raise WamError(
            f"the optimiser's process did not solve {len(problem.edges)} measurements in "
            f"{problem.limit_s:.0f} s and was stopped, so the keyframes stay where they were"
        ) from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise WamError(f"the optimiser's process failed: {cause or f'status {done.returncode}'}")
    return pickle.loads(done.stdout)


def _solve(problem: _Problem) -> np.ndarray:
    metric, size = problem.metric, 6 if problem.metric else 7
    between = gtsam.BetweenFactorPose3 if metric else gtsam.BetweenFactorSimilarity3
    prior = gtsam.PriorFactorPose3 if metric else gtsam.PriorFactorSimilarity3
    factors, values = gtsam.NonlinearFactorGraph(), gtsam.Values()
    for ends, relative, covariance in zip(problem.edges, problem.relative, problem.covariances, strict=True):
        factors.add(between(*ends, _to_gtsam(relative, metric), _noise(covariance[:size, :size])))
    for each in problem.priors:
        noise = gtsam.noiseModel.Gaussian.SqrtInformation(each.root[:size, :size].copy(), False)
        factors.add(prior(each.key, _to_gtsam(each.pose, metric), noise))
    for key, pose in zip(problem.keys, problem.poses, strict=True):
        values.insert(key, _to_gtsam(pose, metric))

    parameters = gtsam.LevenbergMarquardtParams()
    parameters.setRelativeErrorTol(_LEAST_GAIN_SHARE)
    solver = gtsam.LevenbergMarquardtOptimizer(factors, values, parameters)
    for _ in range(problem.iterations):  # a call for each step, so that other threads run between them
        before = solver.error()
        solver.iterate()
        if not before - solver.error() > max(_LEAST_GAIN, _LEAST_GAIN_SHARE * before):
            break
    result = solver.values()
    poses = np.array(
        [(result.atPose3 if metric else result.atSimilarity3)(key).matrix() for key in problem.keys]
    )
    return poses / poses[:, 3:, 3:]


def _to_gtsam(similarity: np.ndarray, metric: bool) -> "gtsam.Pose3 | gtsam.Similarity3":
    pose, scale = rigid_part(similarity), scale_of(similarity)
    # GTSAM's similarity is s·(R·p + t).
    return gtsam.Pose3(pose) if metric else gtsam.Similarity3(pose[:3, :3], pose[:3, 3] / scale, scale)


def _noise(covariance: np.ndarray) -> "gtsam.noiseModel.Base":
    gaussian = gtsam.noiseModel.Gaussian.Covariance(covariance)
    return gtsam.noiseModel.Robust.Create(gtsam.noiseModel.mEstimator.Huber.Create(DECISIVE), gaussian)
