import numpy as np
import pytest
from evo.core import metrics, sync
from evo.tools import file_interface
from room_recordings import pose, truth

from wam_ros.core.errors import WamError
from wam_ros.io.trajectories import Trajectory, read_trajectory, write_tum
from wam_ros.runner.trajectory_errors import compare


def noisy_paths(seed, estimate_is_longer):
    rng = np.random.default_rng(seed)
    dense = 10**12 + np.arange(400) * 25_000_000
    sparse = dense[::5] + rng.integers(-14_000_000, 14_000_000, 80)  # some have no partner within 10 ms
    stamps, true_stamps = (dense, sparse) if estimate_is_longer else (sparse, dense)
    frame = pose(rng.normal(0, 60, 3), rng.normal(0, 5, 3))
    poses = np.array(
        [frame @ truth(t / 2e8) @ pose(rng.normal(0, 1, 3), rng.normal(0, 0.03, 3)) for t in stamps]
    )
    poses[:, :3, 3] *= 1.3
    return Trajectory(stamps, poses), Trajectory.from_poses((t, truth(t / 2e8)) for t in true_stamps)


def by_evo(folder, align, metric):
    theirs = (file_interface.read_tum_trajectory_file(folder / name) for name in ("truth", "estimate"))
    reference, estimate = sync.associate_trajectories(*theirs)
    if align == "origin":
        estimate.align_origin(reference)
    elif align != "none":
        estimate.align(reference, correct_scale=align == "sim3")
    metric.process_data((reference, estimate))
    return metric.get_all_statistics()


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("align", ["se3", "sim3", "origin", "none"])
def test_errors_equal_evos(tmp_path, align, seed):
    for name, path in zip(("estimate", "truth"), noisy_paths(seed, bool(seed)), strict=True):
        write_tum(tmp_path / name, path)
    ours = compare(
        read_trajectory(tmp_path / "estimate"), read_trajectory(tmp_path / "truth"), align
    ).summary()
    position, angle = metrics.PoseRelation.translation_part, metrics.PoseRelation.rotation_angle_deg
    ate = by_evo(tmp_path, align, metrics.APE(position))
    expected = {
        **{f"ate_{name}_m": ate[name] for name in ("rmse", "median", "max")},
        "rotation_rmse_deg": by_evo(tmp_path, "origin", metrics.APE(angle))["rmse"],
        "rpe_rmse_m": by_evo(tmp_path, align, metrics.RPE(position))["rmse"],
        "rpe_rmse_deg": by_evo(tmp_path, align, metrics.RPE(angle))["rmse"],
    }
    assert {name: ours[name] for name in expected} == pytest.approx(expected, rel=1e-7)


def test_a_still_camera_has_finite_errors():
    still = Trajectory.from_poses((n, np.eye(4)) for n in range(3))
    assert compare(still, still, "sim3").summary()["ate_rmse_m"] == 0


def test_clocks_that_differ_are_said():
    estimate, reference = noisy_paths(0, False)
    late = Trajectory(estimate.stamps_ns + 100 * 10**9, estimate.poses)
    with pytest.raises(WamError, match=r"nearest stamps are 90\.\d+ s apart"):
        compare(late, reference)
