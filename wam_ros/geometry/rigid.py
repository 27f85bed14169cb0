"""Rigid motions as 4×4 matrices, and their covariances.

A small motion is a 6-vector [rotation, translation], applied on the right: T' = T · from_vector(v).
"""

import math

import numpy as np

_IDENTITY = np.eye(4)


def make_pose(rotation: np.ndarray, translation: np.ndarray | tuple[float, float, float]) -> np.ndarray:
    pose = _IDENTITY.copy()  # a fifth of what np.eye costs
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose


def invert(pose: np.ndarray) -> np.ndarray:
    return make_pose(pose[:3, :3].T, -pose[:3, :3].T @ pose[:3, 3])


def transform(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Moves (N, 3) points."""
    return points @ pose[:3, :3].T + pose[:3, 3]


def from_vector(vector: np.ndarray) -> np.ndarray:
    # Every frame needs a dozen of these and of `to_vector`, and SciPy's Rotation costs twenty times as much.
    angle, cross = math.hypot(*vector[:3]) + 1e-30, skew(vector[:3])
    turn = math.sin(angle) / angle * cross + 2 * (math.sin(angle / 2) / angle) ** 2 * (cross @ cross)
    return make_pose(_IDENTITY[:3, :3] + turn, vector[3:6])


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
    """Raises ValueError for a quaternion of no length. Every frame's pose needs this, and SciPy's is slow."""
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
    """x, y, z, w, by Shepperd's method. SciPy's costs too much for odometry at an IMU's rate."""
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
    x, y, z = vector
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def skews(vectors: np.ndarray) -> np.ndarray:
    """(..., 3) vectors to (..., 3, 3) cross-product matrices."""
    return (vectors @ _SKEW_BASIS).reshape(*vectors.shape, 3)


_SKEW_BASIS = np.array([skew(axis).ravel() for axis in np.eye(3)])


def rotations_of(vectors: np.ndarray) -> np.ndarray:
    """(N, 3) rotation vectors to (N, 3, 3) matrices."""
    angles, cross = np.sqrt(np.einsum("ni,ni->n", vectors, vectors))[:, None, None] + 1e-30, skews(vectors)
    return (
        np.eye(3) + np.sin(angles) / angles * cross + 2 * (np.sin(angles / 2) / angles) ** 2 * (cross @ cross)
    )


def adjoint(a_from_b: np.ndarray) -> np.ndarray:
    """Takes a small motion in frame b to the same motion in frame a."""
    result = np.zeros((6, 6))
    result[:3, :3] = result[3:, 3:] = a_from_b[:3, :3]
    result[3:, :3] = skew(a_from_b[:3, 3]) @ a_from_b[:3, :3]
    return result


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
