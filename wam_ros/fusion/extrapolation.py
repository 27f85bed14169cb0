"""Odometry at the IMU's rate: the latest frame's, carried on by each sample."""

from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.events import Odometry
from wam_ros.core.motion import ImuSample
from wam_ros.fusion.fuser import Fuser
from wam_ros.fusion.state import BIAS, DOWN, POSE, TIME_OFFSET, VELOCITY, State
from wam_ros.geometry.rigid import from_vector, invert, make_pose, skew

_LONGEST_NS = 1_000_000_000  # since the frame
_LONGEST_STEP_NS = 20_000_000  # a longer one may have skipped samples
_RENEWED_NS = 100_000_000  # how stale the covariance may be


@dataclass(eq=False)
class _Way:
    """The filter's step from a frame, and single samples' steps after it, which cost far less."""

    frame: Odometry
    state: State  # at the end of the filter's step
    odometry: Odometry  # likewise
    moved: np.ndarray  # frame_from_camera by now, in metres
    velocity: np.ndarray  # the IMU's by now, in the frame's axes
    down: np.ndarray  # in the frame's axes


class Extrapolator:
    def __init__(self, fuser: Fuser) -> None:
        self._fuser, self._stamp_ns = fuser, 0
        self._way: _Way | None = None

    def carry(self, frame: Odometry, sample: ImuSample) -> Odometry | None:
        """`frame` is the latest odometry that was given out. Stamps are by the camera's clock, and rise."""
        fuser, way = self._fuser, self._way
        if not (fuser.state and fuser.starter.with_imu and frame.stamp_ns == fuser.stamp_ns):
            return None
        stamp_ns = sample.stamp_ns - round(fuser.state.values[TIME_OFFSET] * 1e9)
        step_ns = stamp_ns - self._stamp_ns
        if not 0 < stamp_ns - frame.stamp_ns < _LONGEST_NS or -_LONGEST_NS < step_ns <= 0:
            return None
        if sample.angular_velocity is None:  # of two streams, the gyroscope's sets the pace
            return None
        self._stamp_ns = stamp_ns
        if (
            way and way.frame is frame and sample.acceleration is not None
            and step_ns < _LONGEST_STEP_NS and stamp_ns - way.odometry.stamp_ns < _RENEWED_NS
        ):  # fmt: skip
            twist = self._step(
                way, np.array([sample.angular_velocity, sample.acceleration], float), step_ns / 1e9
            )
        else:
            way = self._way = self._begin(frame, fuser.state, stamp_ns)
            twist = way.state.twist
        in_units = make_pose(way.moved[:3, :3], way.moved[:3, 3] * way.state.units)
        return replace(
            way.odometry, stamp_ns=stamp_ns, odom_from_camera=frame.odom_from_camera @ way.moved, twist=twist,
            keyframe_from_camera=frame.keyframe_from_camera @ in_units,
        )  # fmt: skip

    def _begin(self, frame: Odometry, start: State, stamp_ns: int) -> _Way:
        state = self._fuser.sensors.carry(start.anchored(), frame.stamp_ns, stamp_ns, use_imu=True).state
        moved, stretch = invert(start.pose) @ state.pose, np.repeat([1.0, 1 / state.units], 3)
        moved[:3, 3] /= state.units
        covariance = frame.covariance + state.covariance[POSE, POSE] * np.outer(stretch, stretch)
        odometry = replace(
            frame, stamp_ns=stamp_ns, covariance=covariance, twist_covariance=state.twist_covariance
        )
        return _Way(
            frame,
            state,
            odometry,
            moved,
            moved[:3, :3] @ state.values[VELOCITY],
            moved[:3, :3] @ state.values[DOWN],
        )

    def _step(self, way: _Way, readings: np.ndarray, seconds: float) -> np.ndarray:
        """Moves the way on, and gives the twist."""
        sensors, before = self._fuser.sensors, way.moved[:3, :3]
        assert sensors.mounts.imu is not None
        rate, force = readings @ sensors.mounts.imu.imu_from_camera[:3, :3] - way.state.values[BIAS].reshape(
            2, 3
        )
        rotation, lever = before @ from_vector(np.append(rate * seconds, np.zeros(3)))[:3, :3], sensors.lever
        gained = (rotation @ force + way.down) * seconds
        position = way.moved[:3, 3] + (way.velocity + gained / 2) * seconds + (before - rotation) @ lever
        way.moved, way.velocity = make_pose(rotation, position), way.velocity + gained
        return np.append(rate, way.velocity @ rotation + skew(lever) @ rate)
