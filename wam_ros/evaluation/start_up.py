"""The time by the clock from starting `wam run` to its first pose."""

import statistics
import subprocess
import sys
import tempfile
import time

from wam_ros.core.errors import WamError
from wam_ros.io.source import Source
from wam_ros.runner.replay import FIRST_POSE

_RUNS = 3


def first_pose_s(source: Source) -> float:
    """With default settings. It is a median, since the first run may have to read the files from disk."""
    return statistics.median(_timed(source) for _ in range(_RUNS))


def _timed(source: Source) -> float:
    with tempfile.TemporaryDirectory() as out:
        options = ["--out", out, "--mode", source.mode, *(() if source.imu else ["--no-imu"])]
        command, line = [sys.executable, "-m", "wam_ros", "run", *options, "--", str(source.path)], ""
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
            for line in run.stderr or ():
                if line.startswith(FIRST_POSE):
                    seconds = time.perf_counter() - started
                    run.kill()
                    return seconds
    raise WamError(f"{source.path}: wam run gave no pose: {line.strip()}")
