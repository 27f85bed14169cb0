"""What one loop round a very long path costs the back end, and how long it keeps other threads waiting.

The back end publishes map → odom from a thread that wakes every 50 ms, and GTSAM holds Python's lock.
"""

import argparse
import os
import threading
import time
from itertools import pairwise

import numpy as np

from wam_ros.backend.backend import Backend
from wam_ros.core.config import Config
from wam_ros.core.events import Keyframe, Kind, RelativePose, Scale
from wam_ros.evaluation.tables import markdown_table
from wam_ros.geometry.rigid import from_vector, invert

STEP_M, SIGMAS = 0.3, np.repeat([0.001, 0.003], 3)
TF_PERIOD_S = 0.05


def close_ring(count: int) -> list[str]:
    random, turn = np.random.default_rng(0), 2 * np.pi / count
    step = from_vector(np.array([0, turn, 0, 0, 0, STEP_M]))

    def edge(first: int, second: int, kind: Kind, true: np.ndarray) -> RelativePose:
        measured = true @ from_vector(random.normal(0, SIGMAS))
        return RelativePose(
            second, "", first, first, second, kind, Scale.METRIC, measured, np.diag(SIGMAS**2)
        )

    with Backend(Config()) as backend:
        for key in range(1, count + 1):
            backend.add(Keyframe(key, "", key, 1, True, np.eye(4), None))
            if key > 1:
                backend.add(edge(key - 1, key, Kind.SEQUENTIAL, step))
        backend.update()
        apart_m = [np.linalg.norm((backend.pose(count) @ step)[:3, 3])]
        backend.add(edge(1, count, Kind.LOOP, invert(step)))
        children_s = sum(os.times()[2:4])
        wakes, done = [time.process_time()], threading.Event()

        def wake() -> None:
            while not done.wait(0.001):
                wakes.append(time.process_time())

        (waker := threading.Thread(target=wake)).start()
        backend.update()
        done.set()
        waker.join()
        apart_m.append(np.linalg.norm((backend.pose(count) @ step)[:3, 3]))
    held_s = max(after - before for before, after in pairwise([*wakes, time.process_time()]))
    figures = wakes[-1] - wakes[0] + sum(os.times()[2:4]) - children_s, held_s, held_s + TF_PERIOD_S, *apart_m
    return [f"{count:,}", *(f"{value:.3f}" for value in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keyframes", type=int, nargs="+", default=[500, 5000])
    header = ["Keyframes", "Closing (s)", "Lock held (s)", "Gap at most (s)", "Apart before (m)", "After (m)"]
    print(markdown_table(header, [close_ring(count) for count in parser.parse_args().keyframes]))
    print("\nTimes are processor seconds.")


if __name__ == "__main__":
    main()
