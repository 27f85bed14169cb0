"""What one more keyframe costs as the map grows, and how much memory the map takes.

An RGB-D camera surveys endless generated ground in overlapping lanes, so every keyframe is a new place and
closes loops with the lane before. The front end and the back end run in this one process, on one thread.
"""

import argparse
import itertools
import time
from collections.abc import Iterator
from functools import lru_cache

import cv2
import numpy as np
import psutil
from tqdm import tqdm

from wam_ros.backend.backend import Backend
from wam_ros.core.calibration import Calibration
from wam_ros.core.config import Config
from wam_ros.core.events import Keyframe, Kind
from wam_ros.core.frame import Frame
from wam_ros.evaluation.tables import markdown_table
from wam_ros.frontend.pipeline import Frontend

CAMERA = Calibration(256, 192, 200.0, 200.0, 127.5, 95.5)
HEIGHT_M, TILE_PX, PERIOD_NS = 2.0, 256, 100_000_000
STEP_PX, LANE_STEPS, TURN_STEPS = 20.3, 48, 4
SAMPLE = 100  # keyframes that a cost is averaged over


@lru_cache(maxsize=32)
def tile(column: int, row: int) -> np.ndarray:
    random = np.random.default_rng([column, row])
    image = cv2.resize(random.integers(60, 200, (24, 24), np.uint8), (TILE_PX, TILE_PX))
    for centre in random.uniform(0, TILE_PX, (150, 2)):
        corners = centre + random.normal(0, random.uniform(3, 12), (4, 2))
        cv2.fillPoly(image, [corners.astype(np.int32)], int(random.integers(256)), cv2.LINE_AA)
    return image


def position_px(index: int) -> np.ndarray:
    lane, step = divmod(index, LANE_STEPS + TURN_STEPS)
    along = min(step, LANE_STEPS)
    return STEP_PX * np.array([LANE_STEPS - along if lane % 2 else along, lane * TURN_STEPS + step - along])


def frames() -> Iterator[Frame]:
    depth = np.full((CAMERA.height, CAMERA.width), HEIGHT_M, np.float32)
    for index in itertools.count():
        (column, row), offset = np.divmod(position_px(index), TILE_PX)
        ground = np.block([[tile(int(column) + x, int(row) + y) for x in (0, 1)] for y in (0, 1)])
        image = cv2.getRectSubPix(ground, CAMERA.size, (offset[0] + CAMERA.cx, offset[1] + CAMERA.cy))
        yield Frame((index + 1) * PERIOD_NS, image, CAMERA, depth_m=depth)


def survey(frontend: Frontend, backend: Backend) -> Iterator[tuple[float, float]]:
    """For each keyframe, the processor seconds that each end has spent since the last."""
    spent = np.zeros(2)
    for frame in frames():
        started = time.process_time()
        events = frontend.process(frame)
        tracked = time.process_time()
        for event in events:
            backend.add(event)
        backend.update()
        spent += tracked - started, time.process_time() - tracked
        if any(isinstance(event, Keyframe) for event in events):
            yield spent[0], spent[1]
            spent[:] = 0


def position_error_m(backend: Backend) -> float:
    """The root mean square over the largest map, whose first keyframe is the origin."""
    keys = backend.maps()[0]
    truth = np.array([position_px(backend.keyframe(key).stamp_ns // PERIOD_NS - 1) for key in keys])
    estimate = np.array([backend.pose(key)[:3, 3] for key in keys])
    errors = estimate - np.pad(truth * HEIGHT_M / CAMERA.fx, ((0, 0), (0, 1)))
    return float(np.sqrt(np.mean(np.sum(errors**2, axis=1))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keyframes", type=int, nargs="+", default=[500, 2000, 5000], help="where to report")
    parser.add_argument("--matcher", choices=["wam", "sift", "orb"], default="wam")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    options = {"matcher.name": args.matcher, "matcher.size": CAMERA.width, "matcher.threads": 1}
    config = Config().with_values({"mode": "rgbd", **options})
    rows, costs, process = [], [], psutil.Process()
    with Frontend(config) as frontend, Backend(config) as backend:
        for cost in tqdm(
            itertools.islice(survey(frontend, backend), max(args.keyframes)),
            total=max(args.keyframes),
            disable=None,
        ):
            costs.append(cost)
            if len(costs) == 1:  # the libraries have made their own allocations by now
                start_bytes = process.memory_info().rss
            if len(costs) in args.keyframes:
                front_ms, back_ms = 1e3 * np.mean(costs[-SAMPLE:], axis=0)
                grown_mb = (process.memory_info().rss - start_bytes) / 2**20
                loops = sum(edge.kind == Kind.LOOP and edge.accepted for edge in backend.edges())
                figures = len(costs), loops, len(backend.maps()), front_ms, back_ms, grown_mb
                rows.append([*(f"{value:,.0f}" for value in figures), f"{position_error_m(backend):.3f}"])
    header = [
        "Keyframes",
        "Loops",
        "Maps",
        "Front end (ms)",
        "Back end (ms)",
        "Memory gained (MiB)",
        "Error (m)",
    ]
    print(markdown_table(header, rows))
    print(f"\nmemory.max_mb allows each end {config.memory.max_mb} MiB.")


if __name__ == "__main__":
    main()
