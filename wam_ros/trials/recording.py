"""A recording with ground truth, played through the live front end."""

from pathlib import Path

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.events import Kind
from wam_ros.geometry.rigid import angle_deg, invert
from wam_ros.io.source import SourceOptions
from wam_ros.io.sources import open_source
from wam_ros.io.trajectories import Trajectory
from wam_ros.runner.trajectory_errors import compare
from wam_ros.trials.live_slam import LiveSlam, Parameters, Report
from wam_ros.trials.rig import Rig


def recording(rig: Rig, parameters: Parameters, source: Path, mode: str, rate: float) -> Report:
    """Scores the odometry, and the rotation of every relative pose, that the node publishes."""
    played = open_source(source, options=SourceOptions(mode))
    if (truth := played.ground_truth) is None:
        raise WamError(f"{source}: nothing to score, since it has no ground truth")
    slam = LiveSlam(rig, {**parameters, "mode": mode})
    player = rig.start(
        "play", arguments=[str(source.absolute()), "--mode", mode, "--rate", str(rate), "--wait"]
    )
    rig.wait_for_end(player, slam.frontend, slam.backend)
    slam.settle()
    errors_deg = []
    for pose in slam.seen.relative_poses():
        first, second = truth.at(pose.stamp0_ns), truth.at(pose.stamp_ns)
        if first is not None and second is not None:
            errors_deg.append(angle_deg(invert(invert(first) @ second) @ pose.camera0_from_camera1))
    if not errors_deg:
        raise WamError(
            f"{source}: nothing to score, since the node published no pose where there is ground truth"
        )
    # Where the recording has no mount, odometry describes the camera itself.
    frames = (
        slam.seen.messages["odometry"][0].child_frame_id,
        slam.seen.messages["keyframes"][0].header.frame_id,
    )
    mount, odometry = played.transforms.lookup(*frames), slam.seen.trajectory("odometry")
    is_metric = mode != "mono" or any(parameters.get(f"{sensor}.enabled") for sensor in ("imu", "wheels"))
    if mount is not None and is_metric:
        odometry = Trajectory(odometry.stamps_ns, odometry.poses @ mount)
    counts = {
        key: slam.seen.count("wam_frontend", key) for key in ("frames", "dropped", "keyframes", "segments")
    }
    return {
        "matcher": slam.seen.values("wam_frontend")["matcher"],
        **counts,
        "frames_posed": len(slam.seen.messages["odometry"]),
        "odometry_ate_m": compare(odometry, truth, "se3" if is_metric else "sim3").summary()["ate_rmse_m"],
        "relative_poses": len(errors_deg),
        "loop_poses": len(slam.seen.relative_poses(Kind.LOOP)),
        "rotation_median_deg": float(np.median(errors_deg)),
        "rotation_p95_deg": float(np.percentile(errors_deg, 95)),
    }
