import numpy as np
import pytest

from wam_ros.geometry.rigid import invert
from wam_ros.scenes.driving import RADIUS_M, Drive
from wam_ros.scenes.motion_sensors import imu_samples
from wam_ros.scenes.paths import BASE_HEIGHT_M
from wam_ros.scenes.warehouse import STOREY_M, Warehouse

HALL = Warehouse(2, floors=2, lap_m=60)
RAMP_Y = HALL.ramp()[1, 1]


def driven(drive, start_s, end_s, *command):
    for time_s in np.arange(start_s, end_s, 0.1):
        drive.command(*command)
        pose = drive.world_from_base(time_s + 0.1)
    return pose


def test_it_drives_a_circle_and_stops_when_the_commands_do():
    drive = Drive(lambda _: HALL.solids, y=HALL.pitch_m)
    before, after = driven(drive, 0, 1, 0.4, 0.8), driven(drive, 1, 3, 0.4, 0.8)
    np.testing.assert_allclose(
        (invert(before) @ after)[:3, 3], (0.5 * np.sin(1.6), 0.5 - 0.5 * np.cos(1.6), 0), atol=2e-3
    )
    assert np.abs(drive.world_from_base(4.2) - drive.world_from_base(5)).max() < 1e-4 and not drive.collisions


def test_a_rack_stops_it_once_and_it_can_back_off():
    drive = Drive(lambda _: HALL.solids, x=5, yaw=np.pi / 2)
    assert driven(drive, 0, 4, 0.8, 0)[1, 3] == pytest.approx(HALL.aisle_m / 2 - RADIUS_M, abs=0.03)
    assert driven(drive, 4, 6, -0.5, 0)[1, 3] < 0.2 and drive.collisions == 1


def test_it_climbs_the_ramp_and_does_not_leave_it_over_the_side():
    drive, run_m = Drive(lambda _: HALL.solids, y=RAMP_Y), HALL.size_m[0] - 3.6
    pose = driven(drive, 0, 8, 1.2, 0)
    foot, slope = pose @ (0, 0, -BASE_HEIGHT_M, 1), STOREY_M / run_m
    assert foot[2] == pytest.approx((foot[0] - 1.8) * slope, abs=0.03)
    assert pose[2, 0] == pytest.approx(np.sin(np.arctan(slope)), abs=0.01) and not drive.collisions
    driven(drive, 8, 10, 0, np.pi / 4)
    assert driven(drive, 10, 14, 0.6, 0)[1, 3] < RAMP_Y + 1.2 and drive.collisions == 1


def test_the_imu_feels_it_being_carried_and_the_wheels_do_not():
    drive = Drive(lambda _: HALL.solids)
    drive.carry(3.0, 0.0, 0.0, 2.0)
    speeds = np.cumsum([sample.acceleration[0] for sample in imu_samples(drive.world_from_base, 2.5)]) / 200
    assert speeds.sum() / 200 == pytest.approx(3.0, abs=0.02)
    assert drive.world_from_base(2.5)[0, 3] == pytest.approx(3.0) and not drive.rolled(2.5)[:3, 3].any()
