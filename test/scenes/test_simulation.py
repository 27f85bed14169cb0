import numpy as np
import pytest
from room_recordings import world

from wam_ros.core.motion import ImuNoise
from wam_ros.geometry.rigid import angle_deg, invert
from wam_ros.scenes import loop_pose
from wam_ros.scenes.motion_sensors import imu_samples, wheel_samples
from wam_ros.scenes.paths import drive_pose, path_through
from wam_ros.scenes.people import Walker
from wam_ros.scenes.simulation import BASE_FROM_CAMERA, Simulation, pinhole, surround


def test_gtsam_integrates_the_imu_back_into_the_path():
    gtsam = pytest.importorskip("gtsam")
    integrated = gtsam.PreintegratedImuMeasurements(gtsam.PreintegrationParams.MakeSharedU(9.81))
    for sample in imu_samples(lambda time_s: loop_pose(time_s + 0.0025), 2.0):  # the middle of each step
        integrated.integrateMeasurement(sample.acceleration, sample.angular_velocity, 0.005)
    velocity = (loop_pose(1e-4) - loop_pose(-1e-4))[:3, 3] / 2e-4
    start = gtsam.NavState(gtsam.Pose3(loop_pose(0)), velocity)
    end = integrated.predict(start, gtsam.imuBias.ConstantBias()).pose().matrix()
    np.testing.assert_allclose(end[:3, :3], loop_pose(2)[:3, :3], atol=1e-4)
    np.testing.assert_allclose(end[:3, 3], loop_pose(2)[:3, 3], atol=5e-3)


def test_an_imu_at_rest_reads_gravity_with_its_bias_and_noise():
    noise = ImuNoise(1e-3, 1e-2, 0, 0)
    samples = list(imu_samples(lambda _: np.eye(4), 5, rate_hz=100, noise=noise, gyroscope_bias=(0.1, 0, 0)))
    values = np.array([[*sample.angular_velocity, *sample.acceleration] for sample in samples])
    np.testing.assert_allclose(values.mean(0), [0.1, 0, 0, 0, 0, 9.81], atol=0.015)
    np.testing.assert_allclose(values.std(0), [0.01] * 3 + [0.1] * 3, rtol=0.1)


def test_wheels_follow_the_path_but_for_their_scale_and_slip():
    *_, exact = wheel_samples(drive_pose, 4.02)
    np.testing.assert_allclose(exact.odom_from_base, invert(drive_pose(0)) @ drive_pose(4), atol=1e-9)
    *_, wrong = wheel_samples(lambda t: np.eye(4) + t * np.eye(4, k=3), 4.02, scale=1.1, slips=[(1, 2, 0.5)])
    np.testing.assert_allclose(wrong.odom_from_base[:3, 3], (4.9, 0, 0), atol=1e-9)


def test_a_path_through_poses_is_right_between_them():
    times = np.arange(0, 12, 0.1)
    path = path_through(times, np.array(list(map(loop_pose, times))))
    for time_s in times[:-1] + 0.05:
        error = invert(path(time_s)) @ loop_pose(time_s)
        assert angle_deg(error) < 0.01 and np.linalg.norm(error[:3, 3]) < 1e-4


def test_a_rig_is_covered_in_turn_and_a_mask_hides_the_person():
    lens, pose = pinhole((96, 72)), BASE_FROM_CAMERA + np.outer([0, 0, 1, 0], [0, 0, 0, 1])
    person = Walker((1.1, -1, 0), (1.1, 1, 0), speed_mps=2.0)
    rig = Simulation(world(), lambda _: pose, lens, "rgbd", surround(2), 1.0, (person,), masks=True)
    frames = [rig.shot(time_s)[0] for time_s in (0.5, 1.5, 2.5, 3.5)]
    lit = [(frame.image.any(), frame.others[0].image.any()) for frame in frames]
    assert lit == [(True, True), (False, True), (True, False), (True, True)]
    front, (rear,) = frames[0], frames[0].others
    np.testing.assert_allclose((pose @ rear.first_from_camera)[:3, 2], (-1, 0, 0), atol=1e-9)
    assert np.array_equal(front.mask == 0, front.depth_m < 1.5) and 0.1 < (front.mask == 0).mean() < 0.5
    assert rear.mask.all()
