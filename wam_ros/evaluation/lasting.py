"""Whether the cost stays flat: of a keyframe as the map grows, and of memory while a robot localises."""

import itertools
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil

from wam_ros.core.collector import libraries_frozen
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.evaluation.survey import Surveyor, frames, three_lanes

ROWS = 8

_SAMPLE = 100  # keyframes that a cost is averaged over
_LEAST_KEYFRAMES = 10
_LOCALISING_PERIOD_S = 10.0  # of the camera's time, from frame to frame
_MIB = 2**20


@dataclass(frozen=True)
class Stretch:
    """The end of one."""

    keyframes: int  # taken so far
    held: int  # by the back end
    keyframe_ms: float | None  # of the processor, for both ends and the frames between keyframes
    memory_mb: float
    in_map: float  # the share of its frames
    worst_m: float | None


def exploring(config: Config, keyframes: int) -> Iterator[Stretch]:
    """The first hundred keyframes, and the last hundred of each eighth of the run. Fewer, in a short one."""
    if keyframes < _LEAST_KEYFRAMES:
        raise WamError(f"exploring takes at least {_LEAST_KEYFRAMES} keyframes, not {keyframes}")
    sample = min(_SAMPLE, keyframes // 2)
    ends = sorted({sample, keyframes, *range(keyframes, 2 * sample - 1, -max(keyframes // ROWS, sample))})
    with closing(Surveyor(config)) as robot, libraries_frozen():
        errors_m = (robot.error_m(frame, index) for index, frame in enumerate(frames()))

        def until(count: int) -> Iterator[float]:
            while robot.frontend.status().keyframes < count:
                yield next(errors_m)

        for end in ends:
            list(until(max(end - sample, 1)))  # the first keyframe pays for the libraries' start
            yield _measured(robot, until(end))


def localising(config: Config, hours: float) -> Iterator[Stretch]:
    """Each eighth of a run to and fro in a map of three lanes."""
    views = three_lanes()
    way = itertools.cycle([*range(len(views)), *range(len(views) - 2, 0, -1)])
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "lanes.wam"))
        with closing(Surveyor(config, save=path)) as robot:
            for index, frame in enumerate(views):
                robot.error_m(frame, index)
            robot.backend.finish()
            robot.backend.save(path)
        with closing(Surveyor(config, load=path, localise_only=True)) as robot, libraries_frozen():
            errors_m = (
                robot.error_m(replace(views[index], stamp_ns=round(at * _LOCALISING_PERIOD_S * 1e9)), index)
                for at, index in enumerate(way, 1)
            )
            count = max(round(hours * 3600 / _LOCALISING_PERIOD_S / ROWS), 1)
            for _ in range(ROWS):
                yield _measured(robot, itertools.islice(errors_m, count))


def _measured(robot: Surveyor, errors_m: Iterator[float]) -> Stretch:
    """The frames are tracked as their errors are drawn."""
    before, started_s = robot.frontend.status().keyframes, time.process_time()
    errors = np.fromiter(errors_m, float)
    spent_s, taken, placed = time.process_time() - started_s, robot.frontend.status().keyframes, errors >= 0
    return Stretch(
        taken, len(robot.backend), 1e3 * spent_s / (taken - before) if taken > before else None,
        psutil.Process().memory_info().rss / _MIB, float(placed.sum() / max(len(errors), 1)),
        float(errors[placed].max()) if placed.any() else None,
    )  # fmt: skip
