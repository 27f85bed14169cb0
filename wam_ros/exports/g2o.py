"""The pose graph as a g2o file."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wam_ros.geometry.rigid import to_quaternion
from wam_ros.geometry.similarity import rigid_part, scale_of

if TYPE_CHECKING:
    from wam_ros.backend.backend import Backend


def write_g2o(path: Path, backend: "Backend", keys: list[int]) -> None:
    """SE(3) vertices and accepted edges, in the map's units. Vertices count from 0: g2o's ids are 32-bit."""
    vertex = {key: index for index, key in enumerate(keys)}
    lines = [f"VERTEX_SE3:QUAT {index} {_pose_text(backend.pose(key))}" for key, index in vertex.items()]
    for edge in backend.edges():
        if edge.accepted and edge.keyframe0 in vertex:
            measurement = backend.measurement(edge)
            scale0, scale1 = (scale_of(backend.similarity(key)) for key in (edge.keyframe0, edge.keyframe1))
            relative = rigid_part(measurement.first_from_second)
            relative[:3, 3] *= scale0
            # g2o's error is [translation, the quaternion's vector part], and that part is half the angle.
            to_g2o = np.block([[np.zeros((3, 3)), scale1 * np.eye(3)], [np.eye(3) / 2, np.zeros((3, 3))]])
            information = np.linalg.inv(to_g2o @ measurement.covariance[:6, :6] @ to_g2o.T)[
                np.triu_indices(6)
            ]
            ends = f"{vertex[edge.keyframe0]} {vertex[edge.keyframe1]}"
            lines.append(f"EDGE_SE3:QUAT {ends} {_pose_text(relative)} {_numbers(information)}")
    path.write_text("".join(f"{line}\n" for line in lines))


def _pose_text(pose: np.ndarray) -> str:
    return _numbers(np.concatenate([pose[:3, 3], to_quaternion(pose)]))


def _numbers(values: np.ndarray) -> str:
    return " ".join(f"{value:.12g}" for value in values)
