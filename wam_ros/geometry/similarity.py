"""Similarities as 4×4 matrices [s·R, t], and uncertain measurements of them.

A small change is a 7-vector [rotation, translation, log scale], applied on the right.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wam_ros.core.events import Keyframe, Kind, RelativePose, Scale
from wam_ros.geometry.rigid import from_rows, from_vector, invert, make_pose, orthonormalised, skew, to_vector

# What matches cannot show: calibration error, rolling shutter, warped depth.
_ROTATION_FLOOR = np.radians(0.05)
_TRANSLATION_FLOOR = 5e-4
_SHARE_OF_MOTION = 0.005
# Parallax too small to see still bounds the travel, at a few hundredths of a keyframe's unit.
_UNSEEN_TRAVEL = 0.05
_ROUNDING = 1e-13  # far more than a few products gather


def scale_of(similarity: np.ndarray) -> float:
    return math.hypot(*similarity[:3, 0].tolist())


def rigid_part(similarity: np.ndarray) -> np.ndarray:
    """Also removes rounding errors once they have grown, as `invert` makes them do in any feedback loop."""
    (xx, xy, xz, x), (yx, yy, yz, y), (zx, zy, zz, z), _ = similarity.tolist()
    s = math.hypot(xx, yx, zx)
    pose = from_rows(xx / s, xy / s, xz / s, x, yx / s, yy / s, yz / s, y, zx / s, zy / s, zz / s, z)
    skewed = math.hypot(xx * xy + yx * yy + zx * zy, xx * xz + yx * yz + zx * zz, xy * xz + yy * yz + zy * zz)
    uneven = math.hypot(math.hypot(xy, yy, zy) - s, math.hypot(xz, yz, zz) - s)
    return orthonormalised(pose) if skewed / s + uneven > _ROUNDING * s else pose


def pose_in(similarity: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """A rigid pose in the frame that a similarity places, and in its units."""
    relative = invert(rigid_part(similarity)) @ pose
    relative[:3, 3] /= scale_of(similarity)
    return relative


def with_scale(pose: np.ndarray, scale: float) -> np.ndarray:
    return make_pose(pose[:3, :3] * scale, pose[:3, 3])


def turn_between(start: np.ndarray, end: np.ndarray, share: float = 1.0) -> np.ndarray:
    """The least rotation that takes one unit vector to another, or that share of it."""
    (a, b, c), (x, y, z) = start.tolist(), end.tolist()
    axis = b * z - c * y, c * x - a * z, a * y - b * x
    sine = math.hypot(*axis)
    if sine < 1e-12:  # alike or opposite, so any axis across them serves
        axis = tuple(np.cross(start, np.eye(3)[np.abs(start).argmin()]))
    gain = share * math.atan2(sine, a * x + b * y + c * z) / math.hypot(*axis)
    return from_vector(np.array([*(gain * part for part in axis), 0.0, 0.0, 0.0]))[:3, :3]


def difference(similarity: np.ndarray) -> np.ndarray:
    """How far it is from the identity, as a 7-vector."""
    return np.array([*to_vector(rigid_part(similarity)).tolist(), math.log(scale_of(similarity))])


def adjoint(a_from_b: np.ndarray) -> np.ndarray:
    rotation, translation = a_from_b[:3, :3] / scale_of(a_from_b), a_from_b[:3, 3]
    result = np.eye(7)
    result[:3, :3], result[3:6, 3:6] = rotation, a_from_b[:3, :3]
    result[3:6, :3], result[3:6, 6] = skew(translation) @ rotation, -translation
    return result


@dataclass(frozen=True, eq=False)
class Measurement:
    first_from_second: np.ndarray
    covariance: np.ndarray  # 7×7

    @classmethod
    def of(cls, event: RelativePose) -> "Measurement":
        """With a covariance fit for a graph of real cameras: never exact, and never unbounded."""
        pose = event.camera0_from_camera1
        covariance = np.zeros((7, 7))
        covariance[:6, :6], covariance[6, 6] = event.covariance, event.log_scale_variance + 1e-8
        if event.scale == Scale.ROTATION_ONLY:
            covariance[3:6, :] = covariance[:, 3:6] = 0.0
            covariance[3:6, 3:6] = np.eye(3) * _UNSEEN_TRAVEL**2
        motion = to_vector(pose)
        rotation = _ROTATION_FLOOR + _SHARE_OF_MOTION * np.linalg.norm(motion[:3])
        translation = _TRANSLATION_FLOOR + _SHARE_OF_MOTION * np.linalg.norm(motion[3:])
        covariance[:6, :6] += np.diag(np.repeat([rotation, translation], 3) ** 2)
        units = np.array([1, 1, 1, *[1 / event.scale_ratio] * 3, 1])
        return cls(with_scale(pose, event.scale_ratio), covariance * np.outer(units, units))

    def as_loop(self, first: Keyframe, second: Keyframe) -> RelativePose:
        """For a measurement that was composed of others, and so has no matches."""
        metric = first.metric and second.metric
        ratio = 1.0 if metric else scale_of(self.first_from_second)
        units = np.repeat([1.0, ratio], 3)
        return RelativePose(
            second.stamp_ns, second.frame_id, first.stamp_ns, first.id, second.id,
            Kind.LOOP, Scale.METRIC if metric else Scale.RELATIVE, rigid_part(self.first_from_second),
            self.covariance[:6, :6] * np.outer(units, units), ratio, 0.0 if metric else self.covariance[6, 6],
        )  # fmt: skip

    def inverse(self) -> "Measurement":
        jacobian = adjoint(self.first_from_second)
        return Measurement(np.linalg.inv(self.first_from_second), jacobian @ self.covariance @ jacobian.T)

    def __matmul__(self, other: "Measurement") -> "Measurement":
        jacobian = adjoint(np.linalg.inv(other.first_from_second))
        covariance = jacobian @ self.covariance @ jacobian.T + other.covariance
        return Measurement(self.first_from_second @ other.first_from_second, covariance)

    def misfit(self, other: "Measurement") -> float:
        """The squared Mahalanobis distance to another measurement of the same thing."""
        error = difference(np.linalg.inv(self.first_from_second) @ other.first_from_second)
        return float(error @ np.linalg.solve(self.covariance + other.covariance, error))


class DeferredMeasurement(Measurement):
    """Is worked out when it is first used, which most of a large saved map's never are."""

    def __init__(self, make: Callable[[], Measurement]) -> None:
        self.__dict__["_make"] = make

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in ("first_from_second", "covariance"):
            raise AttributeError(name)
        self.__dict__.update(vars(self.__dict__.pop("_make")()))
        return self.__dict__[name]
