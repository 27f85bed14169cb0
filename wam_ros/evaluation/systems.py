"""The cost and the accuracy of a whole SLAM system on a recording."""

import importlib
import time
from dataclasses import dataclass
from typing import Any, Protocol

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
    frames: int
    track_ms: float | None  # the median for a frame, by the clock
    final: Trajectory  # of the largest map
    tracked: Trajectory  # the poses as they came out
    keyframes: int | None = None

    def figures(self, source: Source) -> dict[str, Any]:
        def ate_m(path: Trajectory) -> Any:
            if source.ground_truth is None or len(path) < _MIN_POSES:
                return None
            return compare(path, source.ground_truth, "se3" if source.is_metric else "sim3").summary()[
                "ate_rmse_m"
            ]

        return {
            "processor_ms": 1e3 * self.processor_s / self.frames,
            "track_ms": self.track_ms,
            "keyframes": self.keyframes,
            "ate_m": ate_m(self.final),
            "tracked_ate_m": ate_m(self.tracked),
            "in_map": len(self.final) / self.frames,
        }


class Peer(Protocol):
    @property
    def name(self) -> str: ...

    def suits(self, source: Source) -> bool:
        """Whether it is compared on that one of the manual's clips."""

    def run(self, source: Source) -> SystemRun: ...


def run_ours(source: Source, config: Config) -> SystemRun:
    importlib.import_module("wam_ros.backend.adjustment")  # start-up too, though a run leaves it until needed
    with Replay(source, config) as replay:
        start_s = time.process_time()
        replay.run()
        processor_s = time.process_time() - start_s
        final = replay.maps[0] if replay.maps else Trajectory.from_poses([])
        times_ms, keyframes = replay.times_ms["front end, a frame"], replay.frontend.status().keyframes
        return SystemRun(
            processor_s, len(times_ms), float(np.median(times_ms)), final, replay.odometry(), keyframes
        )
