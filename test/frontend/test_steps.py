"""A tracker that errs more and more on its way from a keyframe. Neither path may jump at the next one."""

from dataclasses import replace

import numpy as np
import pytest
from drives import RATE_HZ, drive, run, shots

from wam_ros.backend.backend import Backend
from wam_ros.core.config import Config
from wam_ros.core.events import Odometry
from wam_ros.tracking import tracker
from wam_ros.tracking.keyframe_policy import KeyframePolicy

SINKING = 0.25  # of the way from the keyframe. The robot drives on a level floor.
USUAL_STEP_M = 0.4 / RATE_HZ
SLOW_WALK_M_S = 0.3  # at which a correction may enter odometry


@pytest.fixture(autouse=True)
def sinking(monkeypatch):
    fit_pose = tracker.fit_pose

    def biased(local_map, *arguments):
        fit = fit_pose(local_map, *arguments)
        pose = fit.pose.copy()
        pose[1, 3] += SINKING * np.linalg.norm((pose - local_map.poses[0])[:3, 3])
        return replace(fit, pose=pose)

    monkeypatch.setattr(tracker, "fit_pose", biased)


def largest_rise_m(poses):
    return np.abs(np.diff([pose[1, 3] for pose in poses])).max()


def test_odometry_takes_the_matchers_pose_for_an_unsure_frame_as_a_correction(monkeypatch):
    monkeypatch.setattr(
        KeyframePolicy, "is_unsure", lambda _, __, tracked, *a, **k: tracked.view_change > 0.9
    )
    flown = run(drive, shots(drive))
    assert flown.status.keyframes > 4
    poses = [own.odom_from_camera for own in flown.of(Odometry)]
    assert largest_rise_m(poses) < SLOW_WALK_M_S / RATE_HZ + SINKING * USUAL_STEP_M


def test_the_final_path_leads_up_to_each_keyframe():
    pytest.importorskip("gtsam")
    flown = run(drive, shots(drive))
    with Backend(Config()) as backend:
        for event in flown.events:
            backend.add(event)
        backend.finish()
        (path,) = backend.trajectories(flown.of(Odometry))
    poses = [np.linalg.solve(path[0][1], pose) for _, pose in path]
    assert flown.status.keyframes > 4 and largest_rise_m(poses) < 2 * SINKING * USUAL_STEP_M
