"""A trajectory's errors against ground truth, by evo's definitions."""

from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.geometry import rigid
from wam_ros.io.trajectories import Trajectory, nearest_stamps

ALIGNMENTS = ("se3", "sim3", "origin", "none")
MAX_SKEW_NS = 10_000_000


@dataclass(frozen=True, eq=False)
class Alignment:
    """Takes an estimate into the frame of the ground truth: first the scale, then the pose."""

    kind: str
    truth_from_estimate: np.ndarray
    scale: float = 1.0

    def apply(self, trajectory: Trajectory) -> Trajectory:
        poses = trajectory.poses.copy()
        poses[:, :3, 3] *= self.scale
        return replace(trajectory, poses=self.truth_from_estimate @ poses)


@dataclass(frozen=True, eq=False)
class Comparison:
    """The poses that both trajectories have, with the estimate aligned."""

    estimate: Trajectory
    truth: Trajectory
    alignment: Alignment

    @property
    def position_errors(self) -> np.ndarray:
        return np.linalg.norm(self.estimate.positions - self.truth.positions, axis=1)

    @property
    def rotation_errors_deg(self) -> np.ndarray:
        """With the first poses aligned: on a short or straight path, positions leave rotation loose."""
        estimate = self.truth.poses[0] @ rigid.invert(self.estimate.poses[0]) @ self.estimate.poses
        return _angles_deg(np.linalg.inv(self.truth.poses) @ estimate)

    def summary(self) -> dict[str, float | int | str | None]:
        steps = [np.linalg.inv(path.poses[:-1]) @ path.poses[1:] for path in (self.truth, self.estimate)]
        step_errors = np.linalg.inv(steps[0]) @ steps[1]
        return {
            "alignment": self.alignment.kind,
            "scale": self.alignment.scale,
            "poses": len(self.truth),
            "path_m": self.truth.length,
            "ate_rmse_m": _rms(self.position_errors),
            "ate_median_m": float(np.median(self.position_errors)),
            "ate_max_m": float(self.position_errors.max()),
            "rotation_rmse_deg": _rms(self.rotation_errors_deg),
            "rpe_rmse_m": _rms(np.linalg.norm(step_errors[:, :3, 3], axis=1)),
            "rpe_rmse_deg": _rms(_angles_deg(step_errors)),
        }


def compare(
    estimate: Trajectory, truth: Trajectory, align: str | Alignment = "se3", max_skew_ns: int = MAX_SKEW_NS
) -> Comparison:
    """`align` is one of ALIGNMENTS, or the alignment that another run found."""
    estimate, truth = _associate(estimate, truth, max_skew_ns)
    alignment = align if isinstance(align, Alignment) else _fit(align, estimate, truth)
    return Comparison(alignment.apply(estimate), truth, alignment)


def _associate(estimate: Trajectory, truth: Trajectory, max_skew_ns: int) -> tuple[Trajectory, Trajectory]:
    """Gives each pose of the shorter trajectory the nearest of the longer one."""
    if not (estimate.stamped and truth.stamped):
        if len(estimate) != len(truth) or len(truth) < 2:
            counts = f"{len(estimate)} and {len(truth)}"
            raise WamError(f"a KITTI file has no stamps, so both need the same number of poses, not {counts}")
        return estimate, truth
    if not len(estimate) or not len(truth):
        raise WamError("there are no poses to compare")
    swapped = len(truth) < len(estimate)
    short, long = (truth, estimate.in_time_order()) if swapped else (estimate, truth.in_time_order())
    nearest = nearest_stamps(long.stamps_ns, short.stamps_ns)
    gaps = np.abs(long.stamps_ns[nearest] - short.stamps_ns)
    close = gaps <= max_skew_ns
    if close.sum() < 2:
        raise WamError(
            f"{close.sum()} poses have ground truth within {max_skew_ns / 1e6:g} ms, too few to compare; "
            f"the nearest stamps are {gaps.min() / 1e9:g} s apart"
        )
    short, long = short.select(close), long.select(nearest[close])
    return (long, short) if swapped else (short, long)


def _fit(kind: str, estimate: Trajectory, truth: Trajectory) -> Alignment:
    if kind == "none":
        return Alignment(kind, np.eye(4))
    if kind == "origin":
        return Alignment(kind, truth.poses[0] @ rigid.invert(estimate.poses[0]))
    # Umeyama's least-squares fit.
    source_mean, target_mean = estimate.positions.mean(axis=0), truth.positions.mean(axis=0)
    source, target = estimate.positions - source_mean, truth.positions - target_mean
    u, spread, vt = np.linalg.svd(target.T @ source)
    signs = np.array([1, 1, np.sign(np.linalg.det(u @ vt))])
    rotation, extent = u * signs @ vt, np.sum(source**2)
    scale = float(spread @ signs / extent) if kind == "sim3" and extent > 0 else 1.0
    return Alignment(kind, rigid.make_pose(rotation, target_mean - scale * rotation @ source_mean), scale)


def _angles_deg(poses: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    return np.degrees(Rotation.from_matrix(poses[:, :3, :3]).magnitude())


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
