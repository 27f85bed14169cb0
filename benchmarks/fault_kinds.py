"""The faults that `faults.py` puts on a simulated robot's sensors. Each draws its own size."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np

from wam_ros.core.frame import Frame
from wam_ros.core.motion import ImuSample, MotionSample, WheelSample
from wam_ros.geometry.rigid import from_vector, invert, to_vector

Change = Callable[[np.ndarray, float], np.ndarray]  # of a reading, that many seconds after the onset
BLIND_S = 3.0
_BOARD_M = 0.7


@dataclass
class Streams:
    """A fault changes them in place, from `onset_ns` on."""

    frames: list[Frame]
    imu: list[ImuSample]
    wheels: list[WheelSample]
    onset_ns: int
    rng: np.random.Generator

    def age_s(self, item: Frame | MotionSample) -> float:
        return (item.stamp_ns - self.onset_ns) / 1e9

    def size(self, least: float, most: float) -> float:
        """Of either sign."""
        return self.rng.uniform(least, most) * self.rng.choice([-1, 1])

    def offset(self, least: float, most: float) -> np.ndarray:
        direction = self.rng.normal(size=3)
        return self.size(least, most) * direction / np.linalg.norm(direction)

    def misread(self, field: str, change: Change) -> None:
        self.imu = [
            replace(own, **{field: change(getattr(own, field), age)})
            if (age := self.age_s(own)) >= 0
            else own
            for own in self.imu
        ]

    def roll(self, change: Change) -> None:
        """Changes the wheels' steps, which are rotation vectors and then translations."""
        rolled = self.wheels[:1]
        for before, after in pairwise(self.wheels):
            step, age = to_vector(invert(before.odom_from_base) @ after.odom_from_base), self.age_s(after)
            pose = rolled[-1].odom_from_base @ from_vector(change(step, age) if age >= 0 else step)
            rolled.append(replace(after, odom_from_base=pose))
        self.wheels = rolled

    def restamp(self, stream: str, change: Callable[[float], float | None]) -> None:
        """`change` gives a sample's new age, or None to drop it."""
        ages = ((own, change(age) if (age := self.age_s(own)) >= 0 else age) for own in getattr(self, stream))
        kept = [
            replace(own, stamp_ns=self.onset_ns + round(age * 1e9)) for own, age in ages if age is not None
        ]
        setattr(self, stream, kept)

    def film(self, change: Callable[[Frame, float], Frame], seconds: float = np.inf) -> None:
        self.frames = [
            change(own, age) if 0 <= (age := self.age_s(own)) < seconds else own for own in self.frames
        ]

    def paint(self, change: Change, seconds: float = np.inf) -> None:
        def painted(frame: Frame, age: float) -> Frame:
            images = {name: own for name in ("image", "right") if (own := getattr(frame, name)) is not None}
            return replace(
                frame,
                **{name: change(own, age).clip(0, 255).astype(np.uint8) for name, own in images.items()},
            )

        self.film(painted, seconds)

    def delay(self, shown: Callable[[float], float], cameras: Collection[int] = (0,)) -> None:
        """Each frame of these cameras shows the one whose age is given."""
        frames, ages = self.frames, np.array([self.age_s(own) for own in self.frames])

        def change(frame: Frame, age: float) -> Frame:
            old = frames[np.abs(ages - shown(age)).argmin()]
            first, *others = (
                replace(pair[number in cameras], stamp_ns=frame.stamp_ns)
                for number, pair in enumerate(zip((frame, *frame.others), (old, *old.others), strict=True))
            )
            return replace(first, others=tuple(others))

        self.film(change)


Fault = Callable[[Streams], None]


def _wheels(gains: Callable[[Streams], tuple[float, float]]) -> Fault:
    """Of the turn and the travel."""

    def fault(streams: Streams) -> None:
        factors = np.repeat(gains(streams), 3)
        streams.roll(lambda step, _: step * factors)

    return fault


def _slip(streams: Streams) -> None:
    extra, seconds = streams.rng.uniform(0.003, 0.012), streams.rng.uniform(1, 3)
    streams.roll(lambda step, age: step + np.eye(6)[3] * extra * (age < seconds))


def _one_wheel(streams: Streams) -> None:
    """The other's encoder is dead, on a base whose wheels are 0.4 m apart."""
    streams.roll(lambda step, _: (step[3] + 0.2 * step[2]) * np.array([0, 0, 2.5, 0.5, 0, 0]))


def _slow(stream: str, rate_hz: int) -> Fault:
    def fault(streams: Streams) -> None:
        period = streams.rng.integers(10, 26)
        streams.restamp(stream, lambda age: None if round(age * rate_hz) % period else age)

    return fault


def _late(stream: str) -> Fault:
    def fault(streams: Streams) -> None:
        seconds = streams.rng.uniform(0.1, 0.5)
        streams.restamp(stream, lambda age: age + seconds)

    return fault


def _biased(field: str, least: float, most: float, *, grows: bool = False) -> Fault:
    def fault(streams: Streams) -> None:
        bias = streams.offset(least, most)
        streams.misread(field, lambda own, age: own + bias * (age if grows else 1))

    return fault


def _miswired(field: str) -> Fault:
    def fault(streams: Streams) -> None:
        order = np.roll(np.arange(3), streams.rng.integers(1, 3))
        signs = streams.rng.choice([-1, 1], 3)
        streams.misread(field, lambda own, _: own[order] * signs)

    return fault


def _scaled(field: str, gain: float) -> Fault:
    return lambda streams: streams.misread(field, lambda own, _: own * gain)


def _dark(streams: Streams) -> None:
    streams.paint(lambda own, _: 0 * own, BLIND_S)
    streams.film(
        lambda own, _: own if own.depth_m is None else replace(own, depth_m=0 * own.depth_m), BLIND_S
    )


def _lag(streams: Streams, cameras: Collection[int] = (0,)) -> None:
    seconds = streams.rng.uniform(0.1, 0.6)
    streams.delay(lambda age: max(age - seconds, 0), cameras)


def _pattern(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    return cv2.resize(rng.integers(0, 255, (height // 6, width // 6), np.uint8), (width, height))


def _behind(frame: Frame, pattern: np.ndarray, left: float, distance_m: float) -> Frame:
    """With the pattern standing on the lower edge of its view."""
    lens, (height, width) = frame.calibration, pattern.shape[:2]
    assert lens is not None

    def covered(picture: np.ndarray, left: float, content: np.ndarray) -> np.ndarray:
        columns, picture = np.arange(width) + round(left), picture.copy()
        inside = (columns >= 0) & (columns < lens.width)
        np.atleast_3d(picture)[-height:, columns[inside]] = content[:, inside, None]
        return picture

    frame = replace(frame, image=covered(frame.image, left, pattern))
    if frame.right is not None and frame.left_from_right is not None:
        shifted = left - lens.fx * frame.left_from_right[0, 3] / distance_m
        return replace(frame, right=covered(frame.right, shifted, pattern))
    depths = np.full(pattern.shape, distance_m)
    return frame if frame.depth_m is None else replace(frame, depth_m=covered(frame.depth_m, left, depths))


def _board(streams: Streams) -> None:
    """A patterned board, as high as the view and up to half as wide, crosses it."""
    (height, whole), rng = streams.frames[0].image.shape[:2], streams.rng
    width, speed = round(rng.uniform(0.3, 0.45) * whole), streams.size(0.2, 0.45) * whole
    pattern, start = _pattern(rng, width, height), -width if speed > 0 else whole
    streams.film(lambda frame, age: _behind(frame, pattern, start + speed * age, _BOARD_M))


def _body(streams: Streams) -> None:
    """A patterned part of the robot is in view throughout, in a changing light."""
    (height, width), rng = streams.frames[0].image.shape[:2], streams.rng
    share, across = rng.uniform(0.12, 0.35), rng.uniform(0.4, 1)
    pattern = _pattern(rng, round(across * width), round(share / across * height))
    left = rng.uniform(0, width - pattern.shape[1])

    def lit(frame: Frame) -> np.ndarray:
        light = 0.7 + 0.2 * np.sin(streams.age_s(frame))
        return (light * pattern + rng.normal(0, 1.5, pattern.shape)).clip(0, 255)

    streams.frames = [_behind(own, lit(own), left, _BOARD_M) for own in streams.frames]


def _partly_frozen(streams: Streams) -> None:
    """The lower part of the image stays as it was, as when a transfer breaks off in each frame."""
    first = min(streams.frames, key=lambda own: abs(streams.age_s(own))).image
    row = round(streams.rng.uniform(0.45, 0.8) * len(first))
    streams.film(lambda own, _: replace(own, image=np.vstack([own.image[:row], first[row:]])), BLIND_S)


WHEELS: dict[str, Fault] = {
    "wheels_stuck": _wheels(lambda _: (0, 0)),
    "wheels_reversed": _wheels(lambda _: (-1, -1)),
    "wheels_turn_reversed": _wheels(lambda _: (-1, 1)),
    "wheels_scaled": _wheels(lambda own: (1, np.exp(own.size(0.2, 0.7)))),
    "wheels_slip": _slip,
    "one_wheel_dead": _one_wheel,
    "wheels_slow": _slow("wheels", 50),
    "wheels_late": _late("wheels"),
}
IMU: dict[str, Fault] = {
    "accelerometer_negated": _scaled("acceleration", -1),
    "accelerometer_miswired": _miswired("acceleration"),
    "accelerometer_bias": _biased("acceleration", 0.4, 2.0),
    "accelerometer_drift": _biased("acceleration", 0.03, 0.15, grows=True),
    "gyroscope_negated": _scaled("angular_velocity", -1),
    "gyroscope_miswired": _miswired("angular_velocity"),
    "gyroscope_bias": _biased("angular_velocity", 0.03, 0.3),
    "imu_slow": _slow("imu", 200),
    "imu_late": _late("imu"),
    "imu_gaps": lambda own: own.restamp("imu", lambda age: None if age % 2 < 0.4 else age),
}
CAMERA: dict[str, Fault] = {
    "dark": _dark,
    "frozen": lambda own: own.delay(lambda age: age * (age >= BLIND_S)),
    "lag": _lag,
    "queue": lambda own: own.delay(lambda age: 0.8 * age),
    "torn": lambda own: own.paint(lambda image, age: np.roll(image, 40 * (round(age * 10) % 7 == 0), 1)),
    "glare": lambda own: own.paint(lambda image, _: 3.0 * image, BLIND_S),
    "board": _board,
    "body": _body,
    "partly_frozen": _partly_frozen,
}
RIG: dict[str, Fault] = {
    "rear_frozen": lambda own: own.delay(lambda age: age * (age >= BLIND_S), [1]),
    "rear_lag": lambda own: _lag(own, [1]),
    "rig_lag": lambda own: _lag(own, [0, 1]),
}
