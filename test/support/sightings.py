"""The window's nodes on true poses with noise, without images."""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from wam_ros.core.motion import ImuCalibration, ImuNoise, Mounts
from wam_ros.estimator.motion import MotionEstimator
from wam_ros.estimator.motion_state import Moment, Sighting
from wam_ros.geometry.rigid import from_vector, invert, make_pose
from wam_ros.geometry.similarity import rigid_part, with_scale
from wam_ros.scenes.motion_sensors import imu_samples, wheel_samples
from wam_ros.scenes.simulation import BASE_FROM_CAMERA
from wam_ros.scenes.solids import turn
from wam_ros.sensors.motion_sensors import MotionSensors

IMU_FROM_CAMERA = from_vector(np.array([0.3, -1.2, 0.8, 0.05, -0.08, 0.03]))
MAP_FROM_WORLD = from_vector(np.array([0.7, 0.2, -0.4, 1, 2, 3]))
BIASES = np.array([0.02, -0.04, 0.06, 0.08, -0.05, 0.1])
SIGMAS = np.repeat([3e-4, 7e-4], 3)
START_NS, SECONDS, STEP_S, DEPTH_M = 10**12, 14, 0.2, 2.5
UPRIGHT = make_pose(BASE_FROM_CAMERA[:3, :3], (0, 0, 0))


def flight(time_s):
    return (
        from_vector(np.sin(time_s * np.array([1.1, 1.7, 0.8, 1.9, 1.3, 2.3]) + np.arange(6)) * 0.4) @ UPRIGHT
    )


def glide(time_s):
    return make_pose(np.eye(3), (0.5 * time_s, 0, 0)) @ UPRIGHT


def rest(_):
    return UPRIGHT


def drive(time_s):
    """Round a circle of 1.5 m, at 0.2 to 0.8 m/s."""
    angle = (0.5 * time_s + 0.2 * np.sin(1.5 * time_s)) / 1.5
    return make_pose(turn(2, angle), (1.5 * np.sin(angle), -1.5 * np.cos(angle), 0)) @ BASE_FROM_CAMERA


@cache
def imu_of(path, seed=0, noise=ImuNoise(5e-4, 5e-3, 0, 0)):  # noqa: B008
    return list(
        imu_samples(
            lambda time_s: path(time_s) @ invert(IMU_FROM_CAMERA), SECONDS + 1, noise=noise,
            start_ns=START_NS, gyroscope_bias=BIASES[:3], accelerometer_bias=BIASES[3:], seed=seed,
        )
    )  # fmt: skip


def wheels_of(path, **errors):
    camera_from_base = invert(BASE_FROM_CAMERA)
    return list(
        wheel_samples(
            lambda at: path(at) @ camera_from_base, SECONDS + 1, start_ns=START_NS, noise=0.005, **errors
        )
    )


def seconds_of(item):
    return (item.stamp_ns - START_NS) / 1e9


def changed(samples, since_s=0.0, until_s=np.inf, **changes):
    """Each change takes a field's value to its new one."""
    return [
        replace(each, **{name: change(getattr(each, name)) for name, change in changes.items()})
        if since_s <= seconds_of(each) < until_s
        else each
        for each in samples
    ]


@dataclass
class Flown:
    path: object
    footings: dict = field(default_factory=dict)  # by the second

    @property
    def last(self):
        return self.footings[max(self.footings)]

    @property
    def said(self):
        return "\n".join(notice.message for each in self.footings.values() for notice in each.notices)

    def used(self, since_s=0.0, until_s=np.inf):
        """The sensors that may be believed at each node in that time."""
        own = (each for at, each in self.footings.items() if since_s <= at < until_s)
        return [each.estimate.sensors if each.estimate else frozenset() for each in own]

    def tilt_deg(self):
        return np.degrees(np.arccos(self.last.up @ MAP_FROM_WORLD[:3, 2]))


def fly(path, samples, *, seconds=10.0, units=None, imu=IMU_FROM_CAMERA, dark=(0, 0), seed=0, base=False):
    """With `units`, there is one camera, and the map has that many in a metre."""
    rng, sensors, flown = np.random.default_rng(seed), MotionSensors(), Flown(path)
    sensors.mounts = Mounts(BASE_FROM_CAMERA if base or path is drive else None, ImuCalibration(imu))
    estimator, coming = MotionEstimator(sensors, lambda _: np.eye(4)), list(samples)[::-1]
    sigmas, lag_ns = SIGMAS * np.repeat([1, units or 1], 3), coming[-1].stamp_ns - START_NS
    for index, time_s in enumerate(np.arange(0.5, seconds, STEP_S)):
        stamp_ns = START_NS + round(time_s * 1e9)
        while coming and coming[-1].stamp_ns - lag_ns * (abs(lag_ns) > 1e9) < stamp_ns + 10**8:
            sensors.add(coming.pop())
        pose = rigid_part(with_scale(MAP_FROM_WORLD, units or 1) @ path(time_s)) @ from_vector(
            rng.normal(0, sigmas)
        )
        sighting = Sighting(0, pose, np.diag(sigmas**2), 1 / DEPTH_M / (units or 1))
        moment = Moment(stamp_ns, units is None, None if dark[0] <= time_s < dark[1] else sighting)
        (estimator.add if index else estimator.begin)(moment)
        flown.footings[time_s] = estimator.solve()
    return flown


def together(*streams):
    return sorted((sample for stream in streams for sample in stream), key=lambda sample: sample.stamp_ns)
