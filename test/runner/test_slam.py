import numpy as np
import pytest
import room_recordings as room

from wam_ros import Calibration, Frame, ImuCalibration, ImuSample, Slam, WamError, WheelSample
from wam_ros.geometry.rigid import invert
from wam_ros.scenes import loop_pose
from wam_ros.scenes.motion_sensors import imu_samples

pytest.importorskip("gtsam")

CAMERA = Calibration(*room.SIZE, *room.INTRINSICS)
SIFT = {"matcher.name": "sift"}


def track(slam, indices):
    """Through one pair of buffers, as a camera driver would."""
    image, depth_m = np.empty_like(room.view(0).image), np.empty_like(room.view(0).depth_m)
    for index in indices:
        image[:], depth_m[:] = room.view(index).image, room.view(index).depth_m
        yield slam.track(Frame(room.stamp(index), image, CAMERA, depth_m=depth_m))


def test_frames_give_poses_and_a_map_that_a_second_visit_localises_in(tmp_path):
    indices, path = range(0, 20, 2), tmp_path / "room.wam"
    # With this mount the robot starts at the room's origin, so the map's frame is the room's.
    with Slam("rgbd", {**SIFT, "map.save": str(path)}, base_from_camera=room.truth(0)) as slam:
        np.testing.assert_allclose(list(track(slam, indices)), list(map(room.truth, indices)), atol=0.03)
        (trajectory,) = slam.trajectories()
        assert slam.export(tmp_path / "grid.yaml") == [tmp_path / "grid.yaml"]
    assert trajectory.stamps_ns.tolist() == list(map(room.stamp, indices))
    np.testing.assert_allclose(trajectory.poses, list(map(room.truth, indices)), atol=0.02)

    with Slam("rgbd", {**SIFT, "map.load": str(path), "map.localise_only": True}) as slam:
        *_, last = track(slam, range(7, 13))
    np.testing.assert_allclose(invert(last) @ room.truth(12), np.eye(4), atol=0.03)

    with Slam("rgbd", {**SIFT, "map.load": str(path), "map.localise_only": True}) as slam:
        assert all(pose is None for pose in track(slam, range(38, 41)))  # the other side of the room


def test_an_imu_levels_the_poses_of_a_tilted_camera():
    samples, values = list(imu_samples(loop_pose, 1.5, start_ns=room.stamp(0))), np.empty((2, 3))
    with Slam("rgbd", SIFT, imu=ImuCalibration(np.eye(4)), backend=False) as slam:
        for index in range(7):
            while samples[0].stamp_ns <= room.stamp(index) + 50_000_000:
                sample = samples.pop(0)
                values[:] = sample.angular_velocity, sample.acceleration
                slam.sense(ImuSample(sample.stamp_ns, *values))
            (pose,) = track(slam, [index])
    assert abs(room.truth(0)[2, 2]) > 0.1  # without the IMU, up would be off by this much
    np.testing.assert_allclose(pose[2, :3], room.truth(6)[2, :3], atol=0.04)


def test_bad_input_is_named(caplog):
    with pytest.raises(WamError, match="did you mean"):
        Slam("rgbd", {"map.lod": "a.wam"})
    with pytest.raises(WamError, match="base_from_camera"):
        Slam("rgbd", SIFT, base_from_camera=np.eye(3))
    with Slam("rgbd", SIFT) as slam:
        with pytest.raises(WamError, match="ImuCalibration"):
            slam.sense(ImuSample(0, np.zeros(3), np.ones(3)))
        with pytest.raises(WamError, match="base_from_camera"):
            slam.sense(WheelSample(0, np.eye(4)))
        assert slam.track(Frame(0, room.view(0).image, CAMERA)) is None
    assert "depth" in caplog.text
