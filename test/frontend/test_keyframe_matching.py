import numpy as np
import pytest
from flights import CAMERA, apart, wam
from room_recordings import INTRINSICS, SIZE, pose, world

from wam_ros import Frame, ImuCalibration, Slam
from wam_ros.geometry.rigid import invert
from wam_ros.scenes.motion_sensors import imu_samples
from wam_ros.scenes.paths import loop_pose


def visit(settings, roll_deg, with_imu=True):
    """The true and the found pose at the end of two seconds."""

    def path(time_s):
        return loop_pose(time_s) @ pose((0, 0, roll_deg))

    samples = list(imu_samples(path, 2.2, start_ns=10**9)) if with_imu else []
    with Slam("rgbd", settings, imu=ImuCalibration(np.eye(4)) if with_imu else None, matcher=wam()) as slam:
        for index in range(20):
            stamp_ns, seen = 10**9 + index * 10**8, world().render(path(index / 10), INTRINSICS, SIZE)
            while samples and samples[0].stamp_ns < stamp_ns + 5 * 10**7:
                slam.sense(samples.pop(0))
            found = slam.track(Frame(stamp_ns, seen.image, CAMERA, depth_m=seen.depth_m))
    return path(1.9), found


@pytest.fixture(scope="module")
def upright(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("map") / "room.wam")
    true, found = visit({"map.save": path}, 0)
    return {"map.load": path, "map.localise_only": True}, found @ invert(true)


@pytest.mark.parametrize("roll_deg", [100, -90, 180])
def test_gravity_finds_a_rolled_camera_in_an_upright_map(upright, roll_deg):
    settings, map_from_world = upright
    true, found = visit(settings, roll_deg)
    metres, degrees = apart(map_from_world @ true, found)
    assert metres < 0.03 and degrees < 1


def test_without_gravity_it_is_not_localised(upright):
    assert visit(upright[0], 180, with_imu=False)[1] is None
