"""Rigid motions as 4×4 matrices, and their covariances.

A small motion is a 6-vector [rotation, translation], applied on the right: T' = T · from_vector(v).
Every frame needs dozens of these functions, so they work on Python's floats: a NumPy call costs more than
the sums do.
"""

import math
import struct

import numpy as np

_IDENTITY, _SIXTEEN = np.eye(4), struct.Struct("16d")


def make_pose(rotation: np.ndarray, translation: np.ndarray | tuple[float, float, float]) -> np.ndarray:
    pose = _IDENTITY.copy()  # a fifth of what np.eye costs
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose


def invert(pose: np.ndarray) -> np.ndarray:
    (xx, xy, xz, x), (yx, yy, yz, y), (zx, zy, zz, z), _ = pose.tolist()
    return from_rows(
        xx, yx, zx, -(xx * x + yx * y + zx * z),
        xy, yy, zy, -(xy * x + yy * y + zy * z),
        xz, yz, zz, -(xz * x + yz * y + zz * z),
    )  # fmt: skip


def from_rows(*twelve: float) -> np.ndarray:
    """The 4×4 matrix with these upper three rows."""
    matrix = np.empty((4, 4))
    _SIXTEEN.pack_into(matrix.data, 0, *twelve, 0.0, 0.0, 0.0, 1.0)  # half of what np.array costs
    return matrix


def transform(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Moves (N, 3) points."""
    return points @ pose[:3, :3].T + pose[:3, 3]


def from_vector(vector: np.ndarray) -> np.ndarray:
    x, y, z, *travel = np.asarray(vector).tolist()
    angle = math.hypot(x, y, z) + 1e-30
    a, b, c = math.sin(angle) / angle, 2 * (math.sin(angle / 2) / angle) ** 2, math.cos(angle)
    return from_rows(
        c + b * x * x, b * x * y - a * z, b * x * z + a * y, travel[0],
        b * x * y + a * z, c + b * y * y, b * y * z - a * x, travel[1],
        b * x * z - a * y, b * y * z + a * x, c + b * z * z, travel[2],
    )  # fmt: skip


def to_vector(pose: np.ndarray) -> np.ndarray:
    (xx, xy, xz, x), (yx, yy, yz, y), (zx, zy, zz, z) = pose[:3].tolist()
    axis, cosine = ((zy - yz) / 2, (xz - zx) / 2, (yx - xy) / 2), (xx + yy + zz - 1) / 2
    if cosine < -0.9:  # near half a turn, the axis above vanishes
        *along, w = to_quaternion(pose).tolist()
        gain = math.copysign(2 * math.atan2(sine := math.hypot(*along), abs(w)) / sine, w)
        return np.array([*(gain * part for part in along), x, y, z])
    sine = math.hypot(*axis) + 1e-30
    gain = math.atan2(sine, cosine) / sine
    return np.array([gain * axis[0], gain * axis[1], gain * axis[2], x, y, z])


def from_quaternion(translation: np.ndarray, xyzw: np.ndarray) -> np.ndarray:
    """Raises ValueError for a quaternion of no length."""
    if not (length := math.hypot(*xyzw)) > 0:
        raise ValueError("its quaternion has no length")
    x, y, z, w = (float(part) * math.sqrt(2) / length for part in xyzw)
    rotation = (
        (1 - y * y - z * z, x * y - z * w, x * z + y * w),
        (x * y + z * w, 1 - x * x - z * z, y * z - x * w),
        (x * z - y * w, y * z + x * w, 1 - x * x - y * y),
    )
    return make_pose(np.array(rotation), translation)


def to_quaternion(pose: np.ndarray) -> np.ndarray:
    """x, y, z, w, by Shepperd's method."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = pose[:3, :3].tolist()
    multiples = (
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    largest = multiples[max(range(4), key=lambda axis: multiples[axis][axis])]
    return np.array(largest) / math.hypot(*largest)


def orthonormalised(pose: np.ndarray) -> np.ndarray:
    """Removes the rounding error that long chains of products gather."""
    u, _, vt = np.linalg.svd(pose[:3, :3])
    return make_pose(u @ vt, pose[:3, 3])


def angle_deg(pose: np.ndarray) -> float:
    """The angle of a pose's or a matrix's rotation."""
    return float(np.degrees(np.arccos(np.clip((np.trace(pose[:3, :3]) - 1) / 2, -1, 1))))


def skew(vector: np.ndarray) -> np.ndarray:
    x, y, z = np.asarray(vector).tolist()
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def adjoint(a_from_b: np.ndarray) -> np.ndarray:
    """Takes a small motion in frame b to the same motion in frame a."""
    (xx, xy, xz, x), (yx, yy, yz, y), (zx, zy, zz, z), _ = a_from_b.tolist()
    return np.array((
        xx, xy, xz, 0.0, 0.0, 0.0,
        yx, yy, yz, 0.0, 0.0, 0.0,
        zx, zy, zz, 0.0, 0.0, 0.0,
        y * zx - z * yx, y * zy - z * yy, y * zz - z * yz, xx, xy, xz,
        z * xx - x * zx, z * xy - x * zy, z * xz - x * zz, yx, yy, yz,
        x * yx - y * xx, x * yy - y * xy, x * yz - y * xz, zx, zy, zz,
    )).reshape(6, 6)  # fmt: skip


def move_covariance(a_from_b: np.ndarray, covariance_b: np.ndarray) -> np.ndarray:
    """The covariance of a small motion in frame b, expressed in frame a."""
    jacobian = adjoint(a_from_b)
    return jacobian @ covariance_b @ jacobian.T


def covariance_to_ros(pose: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """To [translation, rotation] about the parent frame's fixed axes."""
    jacobian = _ros_jacobian(pose)
    return jacobian @ covariance @ jacobian.T


def covariance_from_ros(pose: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    jacobian = _ros_jacobian(pose)
    return jacobian.T @ covariance @ jacobian


def _ros_jacobian(pose: np.ndarray) -> np.ndarray:
    jacobian = np.zeros((6, 6))
    jacobian[:3, 3:] = jacobian[3:, :3] = pose[:3, :3]
    return jacobian


def flattened(world_from_base: np.ndarray) -> np.ndarray:
    """Only its x, y and heading, in a world with z up."""
    (xx, xy, _, x), (yx, yy, _, y) = world_from_base[:2]
    yaw = np.arctan2(yx - xy, xx + yy)
    return from_quaternion(np.array([x, y, 0.0]), np.array([0.0, 0.0, np.sin(yaw / 2), np.cos(yaw / 2)]))


def view_rad(motion: np.ndarray, inverse_depth: float) -> float:
    """How far a camera's [rotation, translation] changes its view, in turn and parallax together."""
    return math.hypot(*motion[:3], *motion[3:] * inverse_depth)
