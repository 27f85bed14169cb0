"""The built-in simulator flies a lap and a bit past both live nodes. New nodes then find it in that map."""

import logging
from pathlib import Path

import numpy as np

from wam_ros.core.errors import WamError
from wam_ros.core.ledger import claim
from wam_ros.core.outputs import make_room
from wam_ros.io.trajectories import Trajectory, nearest_stamps
from wam_ros.ros.simulated_camera import BASE_FROM_CAMERA
from wam_ros.runner.trajectory_errors import compare
from wam_ros.trials.live_slam import LiveSlam, Parameters, Report
from wam_ros.trials.picture import Visit, draw_trial
from wam_ros.trials.rig import Rig

_log = logging.getLogger(__name__)
_VISIT_SHARE = 0.35  # of the first flight's time
_VISIT_SPEED_MPS = 0.7  # at the same turn rate, a circle that is 0.4 m wider


def demo(
    rig: Rig, out: Path, parameters: Parameters, size: tuple[int, int], fps: float, seconds: float
) -> Report:
    _log.info("starting wam_frontend and wam_backend")
    parameters, saved = {"mode": "rgbd", "use_sim_time": True, **parameters}, out.resolve() / "demo.wam"
    make_room([saved])  # or each demo would leave a backup
    slam = LiveSlam(
        rig, {**parameters, "map.save": str(saved)}, "ground_truth", "correspondences", "cloud", "map"
    )
    _log.info("wam sim flies an RGB-D camera round a generated room for %g s", seconds)
    camera = ["--size", "{}x{}".format(*size), "--fps", str(fps), "--wait"]
    _fly(rig, slam, *camera, "--seconds", str(seconds))
    truth = slam.seen.trajectory("ground_truth")
    report, optimised = slam.score(out, truth, BASE_FROM_CAMERA)
    rig.spin(2.0)  # for the optimised cloud and grid
    for node in (slam.frontend, slam.backend):
        node.interrupt()
    claim([saved])
    mapped = {name: list(messages) for name, messages in slam.seen.messages.items()}

    _log.info("new nodes load the map, and the camera comes back on a wider circle")
    again = LiveSlam(
        rig, {**parameters, "map.load": str(saved), "map.localise_only": True}, "ground_truth", "pose"
    )
    _fly(rig, again, *camera, "--seconds", str(_VISIT_SHARE * seconds), "--speed", str(_VISIT_SPEED_MPS))
    rig.spin(1.0)
    visit = _scored(again, compare(optimised, truth).alignment.truth_from_estimate)
    slam.seen.messages.update(mapped)
    draw_trial(out / "demo.png", slam.seen, optimised, truth, visit)
    return {
        "frames": len(truth),
        **report,
        "second_visit_frames": len(again.seen.messages["ground_truth"]),
        "second_visit_localised": len(visit.errors_m),
        "second_visit_worst_m": float(visit.errors_m.max()),
        "map": str(out / saved.name),
        "picture": str(out / "demo.png"),
    }


def _fly(rig: Rig, slam: LiveSlam, *options: str) -> None:
    rig.wait_for_end(rig.start("sim", arguments=options), slam.frontend, slam.backend)


def _scored(slam: LiveSlam, world_from_map: np.ndarray) -> Visit:
    """As the back end published the poses, and aligned only as the first flight was."""
    bases, truth = map(slam.seen.trajectory, ("pose", "ground_truth"))
    if not len(bases):
        raise WamError("the second visit was never localised in the map")
    cameras = Trajectory(bases.stamps_ns, bases.poses @ BASE_FROM_CAMERA)
    true = truth.positions[nearest_stamps(truth.stamps_ns, cameras.stamps_ns)]
    return Visit(cameras, np.linalg.norm((world_from_map @ cameras.poses)[:, :3, 3] - true, axis=1))
