"""A map in other programs' formats, chosen by the file's suffix."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from wam_ros.core.errors import WamError
from wam_ros.geometry import rigid
from wam_ros.io.trajectories import Trajectory, write_kitti, write_tum

if TYPE_CHECKING:
    from wam_ros.backend.backend import Backend

EXPORT_SUFFIXES = (".tum", ".kitti", ".g2o", ".ply")


def check_export_name(path: Path) -> None:
    if path.suffix.lower() not in EXPORT_SUFFIXES:
        raise WamError(f"{path}: the suffix chooses the format: use one of {', '.join(EXPORT_SUFFIXES)}")


def export_map(backend: "Backend", path: Path) -> None:
    """A trajectory holds the keyframes of the first map."""
    from wam_ros.backend.export import write_g2o, write_ply

    check_export_name(path)
    if not len(backend):
        raise WamError(f"{path}: not written, since the map is empty")
    path.parent.mkdir(parents=True, exist_ok=True)
    if writer := {".g2o": write_g2o, ".ply": write_ply}.get(path.suffix.lower()):
        writer(backend, path)
    else:
        poses = ((backend.keyframe(key).stamp_ns, backend.pose(key)) for key in backend.maps()[0])
        export_trajectory(Trajectory.from_poses(poses), path)


def export_trajectory(trajectory: Trajectory, path: Path) -> None:
    if path.suffix.lower() != ".kitti":
        write_tum(path, trajectory)
    elif len(trajectory):  # KITTI's world is the first camera
        write_kitti(path, replace(trajectory, poses=rigid.invert(trajectory.poses[0]) @ trajectory.poses))
    else:
        write_kitti(path, trajectory)
