"""A pair of which one camera is late by whole frames."""

from dataclasses import replace

import numpy as np
import pytest

from wam_ros.core.config import Config
from wam_ros.ros.simulated_camera import circling
from wam_ros.runner.late_camera import right_lag
from wam_ros.sensors.intake import Intake


@pytest.fixture(scope="module")
def frames():
    return [frame for frame, _ in circling("stereo", (320, 240)).shots(20, 1.1)]


def late(frames, lag):
    """The camera that is on time gives the stamps."""
    pairs = ((frames[at], frames[at - abs(lag)]) for at in range(2, len(frames)))
    return [replace(now, right=old.right) if lag > 0 else replace(now, image=old.image) for now, old in pairs]


@pytest.mark.parametrize("lag", [0, 1, -1, 2])
def test_each_image_is_given_its_true_partner_and_stamp(frames, lag):
    intake, given = Intake(Config(mode="stereo")), late(frames, lag)
    del given[-4]  # a frame that a live node drops must not be paired across
    admissions = list(map(intake.check, given))
    (start,) = [n for n, own in enumerate(admissions) if own.restart] or [0]
    said = {notice.message for own in admissions for notice in own.notices if "lag" in notice.key}
    assert all(f"the {'right' if lag > 0 else 'left'} camera's" in line for line in said) and bool(
        said
    ) == bool(lag)
    true, used = (
        {frame.stamp_ns: frame for frame in frames},
        [own.frame for own in admissions[start:] if own.frame],
    )
    assert len(used) >= 6
    for frame in used:
        expected = Intake(Config(mode="stereo")).check(true[frame.stamp_ns]).frame
        np.testing.assert_array_equal(frame.depth.image(), expected.depth.image())


@pytest.mark.parametrize("lag", [0, 1])
def test_a_recording_that_begins_at_rest_is_right_from_its_first_frame(frames, lag):
    rest = [replace(frames[1], stamp_ns=frames[1].stamp_ns - n * 50_000_000) for n in range(20, -1, -1)]
    given = rest + late(frames, lag)
    assert right_lag(iter(given), Config(mode="stereo")) == lag
    intake = Intake(Config(mode="stereo").with_values({"input.right_lag": lag}))
    admissions = list(map(intake.check, given))
    assert all(own.frame and not own.notices and not own.restart for own in admissions[lag:])


def test_a_camera_of_a_rig_gives_no_frame_while_it_is_late(frames):
    intake = Intake(Config(mode="stereo"))
    admissions = [intake.check(replace(frame, first_from_camera=np.eye(4))) for frame in late(frames, 1)]
    assert all(own.frame is None and "no poses" in own.notices[0].message for own in admissions[4:])
