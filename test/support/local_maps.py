"""Keyframes of the generated room, and local maps of them, made without the pipeline."""

import numpy as np
from flights import configured, frames_from, wam

from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.mapping.local_mapper import LocalMapper
from wam_ros.mapping.store import KeyframeStore
from wam_ros.sensors.intake import Intake
from wam_ros.sensors.motion_sensors import MotionSensors


def checked(poses, scene=None, mode="rgbd", change=lambda frame: frame):
    intake = Intake(configured(mode))
    return [intake.check(change(frame)).frame for frame in frames_from(poses, scene)]


def map_of(frame, mode="rgbd"):
    """The local map of one keyframe at the origin."""
    store, keyframe = KeyframeStore(configured(mode), wam().encode), MapKeyframe(1, frame)
    mapper = LocalMapper(configured(mode), store, MotionSensors())
    store.add(keyframe)
    mapper.begin_segment(keyframe, np.eye(4))
    snapshot = mapper.snapshot(1)
    store.close()
    return snapshot
