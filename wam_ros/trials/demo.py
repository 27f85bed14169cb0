"""The built-in simulator flies a lap and a bit past both live nodes."""

import logging
from pathlib import Path

from wam_ros.ros.simulated_camera import BASE_FROM_CAMERA
from wam_ros.trials.live_slam import LiveSlam, Parameters, Report
from wam_ros.trials.picture import draw_trial
from wam_ros.trials.rig import Rig

_log = logging.getLogger(__name__)


def demo(
    rig: Rig, out: Path, parameters: Parameters, size: tuple[int, int], fps: float, seconds: float
) -> Report:
    _log.info("starting wam_frontend and wam_backend")
    parameters = {"mode": "rgbd", "use_sim_time": True, **parameters}
    slam = LiveSlam(rig, parameters, "ground_truth", "correspondences", "cloud")
    _log.info("wam sim flies an RGB-D camera round a generated room for %g s", seconds)
    options = ["--size", "{}x{}".format(*size), "--fps", str(fps), "--seconds", str(seconds), "--wait"]
    sim = rig.start("sim", arguments=options)
    rig.wait_for_end(sim, slam.frontend, slam.backend)
    truth = slam.seen.trajectory("ground_truth")
    report, optimised = slam.score(out, truth, BASE_FROM_CAMERA)
    rig.spin(0.5)  # for the optimised cloud
    draw_trial(out / "demo.png", slam.seen, optimised, truth)
    return {"frames": len(truth), **report, "picture": str(out / "demo.png")}
