"""The figures of a finished run: the content of report.json."""

from bisect import bisect_right
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

import wam_ros
from wam_ros.core.errors import WamError
from wam_ros.core.events import Kind, Notice, RelativePose, Scale
from wam_ros.core.motion import ImuSample, WheelSample
from wam_ros.geometry import rigid
from wam_ros.io.calibration.estimated import calibration_figures
from wam_ros.io.trajectories import Trajectory
from wam_ros.runner.consistency import consistency
from wam_ros.runner.replay import Replay
from wam_ros.runner.trajectory_errors import Comparison, compare

REPORT_VERSION = 1
_MOST_STRETCHES = 20  # of look-alikes. Those that are nearer to each other are named as one.
_STATUS_COUNTS = ("posed", "lost", "refused", "repeated", "dropped")


@dataclass(frozen=True)
class Report:
    figures: dict[str, Any]
    maps: list[Trajectory]  # never empty, though the first may hold no pose
    odometry: Trajectory
    final_errors: Comparison | None  # of the first map
    odometry_errors: Comparison | None


def make_report(replay: Replay, seconds: float, interrupted: bool) -> Report:
    source, status = replay.source, asdict(replay.frontend.status())
    maps, odometry = replay.maps or [Trajectory.from_poses([])], replay.odometry()
    if replay.config.map.load and not len(maps[0]):
        problem = (
            "the camera was never found in this map, so trajectory.tum is empty; its path is in segments/"
        )
        replay.hear(Notice("not_localised", f"{replay.config.map.load}: {problem}", "map"))
    in_metres = source.mode != "mono" or any(event.scale == Scale.METRIC for event in replay.posed)
    final_errors = _compared(maps[0], replay, in_metres)
    odometry_errors = _compared(odometry, replay, in_metres) if final_errors else None
    if final_errors and in_metres:
        _check_scale(final_errors, replay)
    read = len(replay.stamps_ns)
    figures = {
        "version": REPORT_VERSION,
        "wam_ros": wam_ros.__version__,
        "source": {"path": str(source.path), "kind": source.kind, "topics": dict(source.topics)},
        "mode": source.mode,
        "sensors": {
            "cameras": source.cameras,
            "imu_samples": replay.sample_counts[ImuSample],
            "wheel_samples": replay.sample_counts[WheelSample],
            "masks": source.masks,
        },
        "calibration": calibration_figures(replay.frontend.calibration),
        "in_metres": in_metres,
        "estimated_lens": replay.lens and asdict(replay.lens),
        "matcher": replay.frontend.describe(),
        "frames": {
            "listed": source.frame_count,
            "read": read,
            **{name: status[name] for name in _STATUS_COUNTS},
            "in_map": len(maps[0]),
            "in_map_share": len(maps[0]) / max(read, 1),
        },
        "keyframes": status["keyframes"],
        "segments": status["segments"],
        "maps": [len(path) for path in maps],
        "path_length": maps[0].length,
        "errors": final_errors and final_errors.summary(),
        "odometry_errors": odometry_errors and odometry_errors.summary(),
        "scale_ratio": _scale_ratio(final_errors) if in_metres else None,
        "odometry_scale_ratio": _scale_ratio(odometry_errors) if in_metres else None,
        "up_error_deg": _up_error_deg(maps[0], source.ground_truth) if source.imu else None,
        "odometry_up_error_deg": _up_error_deg(odometry, source.ground_truth) if source.imu else None,
        "odometry_consistency": _consistency(replay, odometry_errors),
        "keyframe_pose_errors": _sequential_errors(replay),
        "loops": (loops := _loops(replay)),
        "look_alike_frames": _look_alike_frames(loops, replay),
        "seconds": seconds,
        "interrupted": interrupted,
        "timings_ms": {stage: _spread(times) for stage, times in replay.times_ms.items()},
        "warnings": [
            {"count": replay.notice_counts[key], "message": line} for key, line in replay.notices.items()
        ],
    }
    return Report(figures, maps, odometry, final_errors, odometry_errors)


def _compared(estimate: Trajectory, replay: Replay, in_metres: bool) -> Comparison | None:
    if replay.source.ground_truth is None or len(estimate) < 2:
        return None
    try:
        return compare(estimate, replay.source.ground_truth, "se3" if in_metres else "sim3")
    except WamError as error:
        replay.hear(Notice("ground_truth", f"the ground truth is not used: {error}", "ground_truth"))
        return None


def _rescaled(errors: Comparison | None) -> Comparison | None:
    if errors is None or len(errors.truth) < 5 or min(errors.truth.length, errors.estimate.length) < 0.05:
        return None
    return compare(errors.estimate, errors.truth, "sim3")


def _scale_ratio(errors: Comparison | None) -> float | None:
    """How many times as large as the ground truth the path is."""
    scaled = _rescaled(errors)
    return None if scaled is None else float(1 / scaled.alignment.scale)


def _up_error_deg(estimate: Trajectory, truth: Trajectory | None) -> float | None:
    """The RMS angle between the two worlds' z axes, as the camera sees them. The truth's z must be up."""
    stamped = zip(estimate.stamps_ns.tolist(), estimate.poses, strict=True) if truth else ()
    cosines = [
        pose[2, :3] @ true[2, :3] for at, pose in stamped if truth and (true := truth.at(at)) is not None
    ]
    return float(np.degrees(np.sqrt(np.mean(np.arccos(np.clip(cosines, -1, 1)) ** 2)))) if cosines else None


def _check_scale(errors: Comparison, replay: Replay) -> None:
    """Says so when another scale would explain most of the error."""
    if (scaled := _rescaled(errors)) is None:
        return
    ratio = 1 / scaled.alignment.scale
    if not 0.85 < ratio < 1.15 and scaled.position_errors.mean() < 0.5 * errors.position_errors.mean():
        sources = {"rgbd": "input.depth_unit_m", "stereo": "the stereo baseline"}
        cause = sources.get(replay.source.mode, "the IMU or the wheels")
        message = f"the path is {ratio:.3g} times as large as the ground truth: check {cause} and fx"
        replay.hear(Notice("scale", message, "ground_truth"))


def _consistency(replay: Replay, errors: Comparison | None) -> dict[str, float | None] | None:
    truth = replay.source.ground_truth
    return (
        None if errors is None or truth is None else consistency(replay.posed, truth, errors.alignment.scale)
    )


def _loops(replay: Replay) -> list[dict[str, Any]]:
    edges = [] if replay.backend is None else replay.backend.edges()
    accepted = {(edge.keyframe0, edge.keyframe1): edge.accepted for edge in edges}
    look_alikes = set() if replay.backend is None else set(replay.backend.look_alikes())
    frame_at = {stamp: index for index, stamp in enumerate(replay.stamps_ns, replay.source.first_frame)}
    return [
        {
            "keyframes": [int(pose.keyframe0), int(pose.keyframe1)],
            "frames": [frame_at.get(pose.stamp0_ns), frame_at.get(pose.stamp_ns)],
            "stamps_ns": [int(pose.stamp0_ns), int(pose.stamp_ns)],
            "inliers": int(pose.inliers),
            "accepted": accepted.get((pose.keyframe0, pose.keyframe1)),
            "look_alike": (pose.keyframe0, pose.keyframe1) in look_alikes,
            **_pose_errors(pose, replay.source.ground_truth),
        }
        for pose in replay.relative_poses
        if pose.kind == Kind.LOOP
    ]


def _look_alike_frames(loops: list[dict[str, Any]], replay: Replay) -> list[list[int]]:
    """The first and last frame of each stretch that looks like another place, up to the next keyframe."""
    stretches, count, start = list[list[int]](), len(replay.stamps_ns), replay.source.first_frame
    keyframed = {pose.stamp_ns for pose in replay.relative_poses}
    ends = [*(at for at, stamp in enumerate(replay.stamps_ns, start) if stamp in keyframed), start + count]
    for frame in sorted({at for loop in loops if loop["look_alike"] for at in loop["frames"]} - {None}):
        if not stretches or frame - stretches[-1][1] > count / _MOST_STRETCHES:
            stretches.append([frame, frame])
        stretches[-1][1] = ends[bisect_right(ends, frame)] - 1
    return stretches


def _sequential_errors(replay: Replay) -> dict[str, float | None]:
    poses = [pose for pose in replay.relative_poses if pose.kind == Kind.SEQUENTIAL]
    errors = [_pose_errors(pose, replay.source.ground_truth) for pose in poses]
    known = {name: [e[name] for e in errors if e[name] is not None] for name in ("error_m", "error_deg")}
    return {f"median_{name}": float(np.median(np.array(v))) if v else None for name, v in known.items()}


def _pose_errors(pose: RelativePose, truth: Trajectory | None) -> dict[str, float | None]:
    first, second = (truth.at(stamp) if truth else None for stamp in (pose.stamp0_ns, pose.stamp_ns))
    if first is None or second is None:
        return {"error_m": None, "error_deg": None}
    error = rigid.invert(second) @ first @ pose.camera0_from_camera1
    error_m = float(np.linalg.norm(error[:3, 3])) if pose.scale == Scale.METRIC else None
    return {"error_m": error_m, "error_deg": rigid.angle_deg(error)}


def _spread(times: list[float]) -> dict[str, float]:
    median, high, most = np.percentile(times, [50, 95, 100]).round(2).tolist()
    return {"count": len(times), "median": median, "p95": high, "max": most}
