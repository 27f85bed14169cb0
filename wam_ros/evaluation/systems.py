"""The cost and the accuracy of a whole SLAM system on a recording."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from wam_ros.core.config import Config
from wam_ros.io.source import Source
from wam_ros.io.trajectories import Trajectory
from wam_ros.runner.replay import Replay
from wam_ros.runner.trajectory_errors import compare

_MIN_POSES = 3


@dataclass(frozen=True)
class SystemRun:
    processor_s: float  # of all threads, with the reading of the images and without start-up
    track_ms: list[float]  # for each frame, by the clock
    final: Trajectory  # of the largest map
    tracked: Trajectory  # the poses as they came out

    def figures(self, source: Source) -> dict[str, Any]:
        def ate_m(path: Trajectory) -> Any:
            if source.ground_truth is None or len(path) < _MIN_POSES:
                return None
            return compare(path, source.ground_truth, "se3" if source.is_metric else "sim3").summary()[
                "ate_rmse_m"
            ]

        return {
            "processor_ms": 1e3 * self.processor_s / len(self.track_ms),
            "track_ms": float(np.median(self.track_ms)),
            "ate_m": ate_m(self.final),
            "tracked_ate_m": ate_m(self.tracked),
            "in_map": len(self.final) / len(self.track_ms),
        }


def run_ours(source: Source, config: Config) -> SystemRun:
    with Replay(source, config) as replay:
        start_s = time.process_time()
        replay.run()
        processor_s = time.process_time() - start_s
        final = replay.maps[0] if replay.maps else Trajectory.from_poses([])
        return SystemRun(processor_s, replay.times_ms["front end, a frame"], final, replay.odometry())
