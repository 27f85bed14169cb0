"""What is given out once an IMU or wheels take part: level odometry in metres, and the map's alignments."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np

from wam_ros.core.events import (
    Alignment,
    Event,
    Extrapolated,
    Keyframe,
    Lost,
    Notice,
    Odometry,
    Revision,
    Scale,
)
from wam_ros.core.motion import ImuSample
from wam_ros.estimator.preintegration import GRAVITY
from wam_ros.fusion.extrapolation import Extrapolator
from wam_ros.fusion.fuser import Fuser
from wam_ros.fusion.levelling import Levelling
from wam_ros.fusion.state import DOWN, LOG_UNITS
from wam_ros.geometry.similarity import scale_of
from wam_ros.mapping.local_map import LocalMap

_LONGEST_WAIT_NS, _LEAST_WAIT_FRAMES = 5_000_000_000, 10
_ROUGH_UP_SIGMA = math.radians(2)  # of the mean acceleration, before the filter has started
_FLOOR_SIGMA = math.radians(0.5)  # of a base on a level floor
_SURER = 0.7  # the whole local map is aligned again when a sigma has fallen to this share
_NO_SCALE = Notice(
    "no_scale",
    "this motion leaves one camera's scale unobservable, so odometry is not in metres yet: "
    "the robot must speed up or slow down",
    "imu",
)


class Output:
    """A segment's first poses wait until up and the scale are known, so that odometry never jumps."""

    def __init__(self, fuser: Fuser) -> None:
        self._fuser, self._levelling = fuser, Levelling()
        self._held: list[Odometry | Lost | Revision] = []
        self._waits = self._is_level = self._metric = self._has_begun = False
        self._latest: Odometry | None = None  # as given out
        self._sigmas = [math.inf] * 2  # of up and the scale, when the local map was last aligned
        self._extrapolator = Extrapolator(fuser)

    def begin_segment(self, *, metric: bool) -> list[Event]:
        """Call it before the fuser restarts."""
        events = self.release()
        self._waits, self._metric, self._sigmas = self._fuser.is_wanted, metric, [math.inf] * 2
        self._levelling.in_metres = False
        return events

    def give(self, events: list[Event], local_map: LocalMap | None) -> list[Event]:
        """Takes the events of the latest frame or keyframe, in the map's frame."""
        fuser, given = self._fuser, list[Event]()
        if not fuser.is_wanted:
            self._has_begun |= bool(events)
            return events
        self._levelling.base_from_camera = fuser.sensors.mounts.base_from_camera
        for event in events:
            if isinstance(event, Revision):
                fuser.starter.trail.revise(event)
            if isinstance(event, Odometry | Lost | Revision):
                self._held.append(self._with_twist(event) if isinstance(event, Odometry) else event)
        given += self._ready()
        for event in events:
            if isinstance(event, Keyframe):
                given.append(replace(event, odom_from_camera=self._levelling.pose(event.odom_from_camera)))
            elif not isinstance(event, Odometry | Lost | Revision):
                given.append(event)
        if local_map is not None:
            given += self._alignments(local_map, any(isinstance(event, Keyframe) for event in events))
        notices, fuser.notices = fuser.notices, []
        return [*notices, *given]

    def release(self) -> list[Event]:
        """All that waits, with the best poses that are known by now."""
        events: list[Event] = []
        held, self._held, trail = self._held, [], self._fuser.starter.trail
        for event in held:
            if isinstance(event, Odometry):
                better = trail.pose_at(event.stamp_ns) if self._waits and len(held) > 1 else None
                event = self._placed(event if better is None else replace(event, odom_from_camera=better))
            events.append(event)
        return events

    def extrapolate(self, sample: ImuSample) -> list[Event]:
        carried = self._latest and self._extrapolator.carry(self._latest, sample)
        return [Extrapolated(carried)] if carried else []

    def _ready(self) -> list[Event]:
        fuser, poses = self._fuser, [event for event in self._held if isinstance(event, Odometry)]
        if self._waits and poses:
            lacks_up = (
                fuser.sensors.has_imu
                and not fuser.starter.fault
                and self._up() is None
                and not self._is_level
            )
            lacks_scale = (
                not self._metric
                and fuser.state is None
                and (fuser.sensors.has_wheels or not fuser.starter.fault)
            )
            has_moved = any(event.scale == Scale.RELATIVE for event in poses)
            waited = (
                self._held[-1].stamp_ns - poses[0].stamp_ns > _LONGEST_WAIT_NS
                and len(self._held) > _LEAST_WAIT_FRAMES
            )
            if (lacks_up or (lacks_scale and has_moved)) and not waited:
                return []
            events = self.release()
            self._waits = lacks_scale and not waited
            return events
        unscaled = bool(poses) and poses[-1].scale == Scale.RELATIVE and not self._levelling.in_metres
        says = unscaled and fuser.state is None and fuser.starter.up is not None
        return [*([_NO_SCALE] if says else []), *self.release()]

    def _placed(self, event: Odometry) -> Odometry:
        levelling, state, position = self._levelling, self._fuser.state, event.odom_from_camera[:3, 3]
        if (up := self._up()) is not None and not self._fuser.sensors.planar:
            seconds = (event.stamp_ns - self._latest.stamp_ns) / 1e9 if self._latest else 0.0
            levelling.tilt(up, position, max(seconds, 0.0) if self._has_begun else math.inf)
            self._is_level = True
        if state and not self._metric:
            levelling.stretch(1 / state.units, position)
        if self._fuser.sensors.planar and (self._metric or levelling.in_metres):
            levelling.flatten(event.odom_from_camera)
        self._latest, self._has_begun = levelling.odometry(event), True
        return self._latest

    def _up(self) -> np.ndarray | None:
        state, starter = self._fuser.state, self._fuser.starter
        return state.up if state and starter.with_imu else starter.up

    def _with_twist(self, event: Odometry) -> Odometry:
        """The filter's is better than a difference of poses, where an IMU or only wheels carried it."""
        fuser = self._fuser
        if fuser.state is None or fuser.latest is None or not (fuser.latest.by_imu or event.inliers == 0):
            return event
        twist, covariance = fuser.state.twist, fuser.state.twist_covariance
        if not self._metric:
            stretch = np.array((1.0, fuser.state.units)).repeat(3)
            twist, covariance = twist * stretch, covariance * stretch * stretch[:, None]
        return replace(event, twist=twist, twist_covariance=covariance)

    def _alignments(self, local_map: LocalMap, new_keyframe: bool) -> list[Alignment]:
        state, up, sigmas = self._fuser.state, self._up(), [math.inf] * 2
        if up is not None:
            sigmas[0] = _ROUGH_UP_SIGMA
        if state and self._fuser.starter.with_imu:
            sigmas[0] = math.sqrt(sum(state.covariance.diagonal()[DOWN].tolist()) / 2) / GRAVITY
        if state:
            sigmas[1] = math.sqrt(state.covariance[LOG_UNITS, LOG_UNITS])
        count = int(new_keyframe and any(map(math.isfinite, sigmas)))
        if any(now < _SURER * then for now, then in zip(sigmas, self._sigmas, strict=True)):
            count = len(local_map.keyframes)
        self._sigmas = sigmas if count == len(local_map.keyframes) else self._sigmas
        on_floor = self._fuser.sensors.planar and self._levelling.base_from_camera is not None
        keyframes = zip(
            local_map.keyframes, local_map.headers, local_map.poses, local_map.similarities, strict=True
        )
        return [
            Alignment(
                stamp_ns, frame_id, key,
                self._levelling.up if on_floor or up is None else up @ pose[:3, :3],
                _FLOOR_SIGMA if on_floor else sigmas[0],
                scale_of(similarity) / state.units if state and not self._metric else 1.0, sigmas[1],
            )
            for key, (stamp_ns, frame_id), pose, similarity in islice(keyframes, count)
        ]  # fmt: skip
