"""What is given out once an IMU or wheels take part: level odometry in metres, and the map's alignments."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from wam_ros.core.events import Event, Extrapolated, Keyframe, Lost, Notice, Odometry, Revision, Scale
from wam_ros.core.motion import ImuSample
from wam_ros.estimator.footing import KNOWN_SCALE
from wam_ros.estimator.motion_state import ACCELEROMETER, GYROSCOPE, WHEELS
from wam_ros.frontend.alignments import Aligner
from wam_ros.geometry.continuity import continuous
from wam_ros.geometry.rigid import invert, make_pose
from wam_ros.geometry.similarity import rigid_part
from wam_ros.mapping.local_map import LocalMap
from wam_ros.tracking.extrapolation import Extrapolator
from wam_ros.tracking.levelling import Levelling
from wam_ros.tracking.prediction import Predictor

_LONGEST_WAIT_NS, _LEAST_WAIT_FRAMES = 10**10, 10  # as long as the evidence for a scale is gathered
_LONGEST_CHECK_NS = 3 * 10**9  # of the wheels' metres by an IMU, which a steady speed never allows
_LATEST_START_NS = 10**9  # of an IMU's samples, after the first frame
_SURE_SCALE = KNOWN_SCALE / 2  # worth the wait with an IMU, but wheels gain only with distance
_STANDING_M = 0.005  # a few ticks of an encoder
_MOST_UNSCALED = 1000  # frames
_SURE_UP = math.radians(2.5)
_NO_SCALE = Notice(
    "no_scale",
    "this motion leaves one camera's scale unobservable, so odometry is not in metres yet: "
    "the robot must speed up or slow down",
    "imu",
)


class Output:
    """A segment's first poses wait until up and the scale are known, so that odometry never jumps."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._sensors, self._levelling = predictor, predictor.sensors, Levelling()
        self._held: list[Odometry | Lost | Revision] = []
        self._similarities: dict[int, np.ndarray] = {}  # of the keyframes, while poses wait
        self._waits = self._is_level = self._metric = self._has_begun = False
        self._given: np.ndarray | None = None  # in the map, the last pose that this segment gave out
        self._unscaled: deque[Revision] = deque(maxlen=_MOST_UNSCALED)  # what it gave before it had metres
        self._latest: Odometry | None = None  # as given out
        self._aligner = Aligner(metric=False)
        self._footing = predictor.footing  # under which poses are placed
        self._extrapolator = Extrapolator(predictor)

    def begin_segment(self, *, metric: bool) -> list[Event]:
        """Call it before the predictor restarts."""
        events = self.release()
        self._waits = bool(self._sensors) or self._expects_imu()
        self._metric, self._aligner = metric, Aligner(metric=metric)
        self._levelling.in_metres, self._given = False, None
        self._unscaled.clear()
        return events

    def give(self, events: list[Event], local_map: LocalMap | None) -> list[Event]:
        """Takes the events of the latest frame or keyframe, in the map's frame."""
        if not (self._sensors or self._waits):
            self._has_begun |= bool(events)
            return events if self._metric else [self._in_first_unit(event, local_map) for event in events]
        self._levelling.base_from_camera = self._sensors.mounts.base_from_camera
        earlier = self._take_footing()
        if self._waits and local_map:
            self._similarities.update(zip(local_map.keyframes, local_map.similarities, strict=True))
        for event in events:
            if isinstance(event, Odometry | Lost | Revision):
                self._held.append(self._with_twist(event) if isinstance(event, Odometry) else event)
        given = earlier + self._ready()
        for event in events:
            if isinstance(event, Keyframe):
                given.append(replace(event, odom_from_camera=self._levelling.pose(event.odom_from_camera)))
            elif not isinstance(event, Odometry | Lost | Revision):
                given.append(event)
        if local_map is not None:
            on_floor = self._sensors.planar and self._levelling.base_from_camera is not None
            given += self._aligner.alignments(
                local_map, self._footing, self._levelling.up if on_floor else None,
                new_keyframe=any(isinstance(event, Keyframe) for event in events),
            )  # fmt: skip
        notices, self._predictor.notices = self._predictor.notices, []
        return [*notices, *given]

    def remount(self, change: np.ndarray) -> None:
        """Moves the first camera along the rig, whose size in a map without depth comes with the scale."""
        self._held = [
            own
            if isinstance(own, Lost)
            else replace(own, keyframe_from_camera=own.keyframe_from_camera @ change)
            for own in (*self._unscaled, *self._held)
        ]
        self._unscaled.clear()
        if self._given is not None:
            before, self._given = self._given, self._given @ change
            self._levelling.odom_from_map = self._levelling.odom_from_map @ before @ invert(self._given)

    def release(self) -> list[Event]:
        """All that waits, with the best poses that are known by now."""
        return self._take_footing() + self._released()

    def _released(self) -> list[Event]:
        held, self._held, similarities, self._similarities = self._held, [], self._similarities, {}
        revised = {event.stamp_ns: event for event in held if isinstance(event, Revision)}
        poses = [event for event in held if isinstance(event, Odometry)]
        bests = [
            rigid_part(similarities[best.keyframe] @ best.keyframe_from_camera)
            if len(poses) > 1 and (best := revised.get(event.stamp_ns, event)).keyframe in similarities
            else event.odom_from_camera.copy()
            for event in poses
        ]
        bests = continuous(bests, poses)
        # What one camera travelled while it seemed only to turn comes in evenly, and not as a step.
        unseen = np.zeros(3)
        if len(poses) > 1 and similarities and self._given is not None:
            unseen = (2 * bests[0] - bests[1] - self._given)[:3, 3]  # at the frame before these
        placed = (
            self._placed(_lagging(event, best, (1 - index / max(len(poses) - 1, 1)) * unseen))
            for index, (event, best) in enumerate(zip(poses, bests, strict=True))
        )
        given: list[Event] = [next(placed) if isinstance(event, Odometry) else event for event in held]
        if self._metric or math.isfinite(self._footing.log_units_sigma):
            self._unscaled.clear()
        else:
            self._unscaled += (
                Revision(own.stamp_ns, own.keyframe, own.keyframe_from_camera)
                for own in held
                if not isinstance(own, Lost)
            )
        return given

    def extrapolate(self, sample: ImuSample) -> list[Event]:
        in_metres = self._metric or self._levelling.in_metres
        carried = self._extrapolator.carry(self._latest, sample) if self._latest and in_metres else None
        return [Extrapolated(carried)] if carried else []

    def _take_footing(self) -> list[Event]:
        """What waits goes out as last known if darkness ends its unit, or a failed gyroscope the window."""
        old, new = self._footing, self._predictor.footing
        is_other = old.scale_since_ns < new.scale_since_ns < math.inf
        is_lost = (math.isinf(new.log_units_sigma) or is_other) and math.isfinite(old.log_units_sigma)
        failed = old.awaited - new.awaited
        events = self._released() if is_lost and (GYROSCOPE in failed or not failed) else []
        self._footing = new
        return events

    def _in_first_unit(self, event: Event, local_map: LocalMap | None) -> Event:
        if isinstance(event, Keyframe):
            return replace(event, odom_from_camera=self._levelling.pose(event.odom_from_camera))
        if not isinstance(event, Odometry):
            return event
        if local_map:
            self._levelling.stretch(local_map.stretch, event.odom_from_camera[:3, 3])
        return self._levelling.odometry(event)

    def _ready(self) -> list[Event]:
        footing, sensors = self._predictor.footing, self._sensors
        poses = [event for event in self._held if isinstance(event, Odometry)]
        awaits_imu = (sensors.has_imu or self._expects_imu()) and ACCELEROMETER in footing.awaited
        if self._waits and poses:
            lacks_up = awaits_imu and footing.up_sigma > _SURE_UP and not self._is_level
            awaits_wheels = sensors.has_wheels and WHEELS in footing.awaited
            may_check = awaits_imu and self._held[-1].stamp_ns - poses[0].stamp_ns < _LONGEST_CHECK_NS
            sigma = math.sqrt(footing.log_units_sigma**2 + (footing.wheel_doubt if may_check else 0.0))
            lacks_scale = (
                not self._metric
                and sigma > (KNOWN_SCALE if awaits_wheels else _SURE_SCALE)
                and (awaits_imu or awaits_wheels)
            )
            has_moved = any(event.scale == Scale.RELATIVE for event in poses) or self._rolls(poses[-1])
            waited = len(self._held) > _LEAST_WAIT_FRAMES and (
                self._held[-1].stamp_ns - poses[0].stamp_ns > _LONGEST_WAIT_NS
                or self._held[-1].stamp_ns - poses[-1].stamp_ns > _LONGEST_WAIT_NS / 2  # of lost frames
            )
            if (lacks_up or (lacks_scale and has_moved)) and not waited:
                return []
            self._waits = lacks_scale and not waited
            return self.release()
        events = self.release()
        unscaled = bool(poses) and poses[-1].scale == Scale.RELATIVE and not self._levelling.in_metres
        return [_NO_SCALE, *events] if unscaled and awaits_imu and footing.up is not None else events

    def _expects_imu(self) -> bool:
        """Whether one is mounted whose first sample may yet come, as its driver starts or its clock lags."""
        held_ns = self._held[-1].stamp_ns - self._held[0].stamp_ns if self._held else 0
        is_unheard = self._sensors.mounts.imu is not None and not any(self._sensors.imu.streams)
        return is_unheard and not self._has_begun and held_ns < _LATEST_START_NS

    def _rolls(self, latest: Odometry) -> bool:
        """Whether the wheels have travelled since the last pose went out. A camera shows that only later."""
        wheels = self._latest and self._sensors.wheels_between(self._latest.stamp_ns, latest.stamp_ns)
        return bool(wheels and np.linalg.norm(wheels.first_from_second[:3, 3]) > _STANDING_M)

    def _placed(self, event: Odometry) -> Odometry:
        levelling, footing, position = self._levelling, self._footing, event.odom_from_camera[:3, 3]
        # What a faulty accelerometer may have meant levels the map, but would only bend odometry's path.
        is_sound = ACCELEROMETER in footing.awaited or not self._has_begun
        up = footing.kept_up if footing.up is None and not self._is_level else footing.up
        if up is not None and is_sound and not self._sensors.planar:
            if self._is_level or self._given is not None:  # or the motion up to here is unknown anyway
                seconds = (event.stamp_ns - self._latest.stamp_ns) / 1e9 if self._latest else 0.0
                levelling.tilt(up, min(footing.up_sigma, _SURE_UP), position, max(seconds, 0.0))
            else:
                levelling.level(up, position)
            self._is_level = True
        if not self._metric and math.isfinite(footing.log_units_sigma):  # a rough scale is better than none
            levelling.stretch(1 / footing.units, position if self._given is None else self._given[:3, 3])
            levelling.in_metres |= footing.log_units_sigma < KNOWN_SCALE
        if self._sensors.planar and (self._metric or levelling.in_metres):
            levelling.flatten(event.odom_from_camera)
        self._latest, self._has_begun = levelling.odometry(event), True
        self._given = event.odom_from_camera
        return self._latest

    def _with_twist(self, event: Odometry) -> Odometry:
        """The IMU's is better than a difference of poses."""
        if (found := self._predictor.twist(event.stamp_ns)) is None:
            return event
        stretch = np.repeat([1.0, 1.0 if self._metric else self._predictor.footing.units], 3)
        return replace(
            event, twist=found[0] * stretch, twist_covariance=found[1] * np.outer(stretch, stretch)
        )


def _lagging(event: Odometry, pose: np.ndarray, way: np.ndarray) -> Odometry:
    """At that pose but for a `way` that has yet to enter odometry, which its covariance then covers."""
    pose = make_pose(pose[:3, :3], pose[:3, 3] - way)
    lag = np.append(np.zeros(3), way @ pose[:3, :3])
    return replace(event, odom_from_camera=pose, covariance=event.covariance + np.outer(lag, lag))
