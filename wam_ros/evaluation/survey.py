"""An RGB-D camera that surveys endless generated ground in overlapping lanes, so that every keyframe is a new
place and closes loops with the lane before."""

import itertools
from collections.abc import Iterator
from functools import lru_cache

import cv2
import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.config import Config
from wam_ros.core.events import Odometry
from wam_ros.core.frame import Frame
from wam_ros.formats.map_file import MapFile
from wam_ros.frontend.pipeline import Frontend
from wam_ros.io.robot_frames import RobotFrames
from wam_ros.matching.interface import PairMatcher

CAMERA = Calibration(256, 192, 200.0, 200.0, 127.5, 95.5)

_HEIGHT_M, _TILE_PX, _PERIOD_NS = 2.0, 256, 100_000_000
_STEP_PX, _LANE_STEPS, _TURN_STEPS = 20.3, 48, 4


@lru_cache(maxsize=32)
def _tile(column: int, row: int) -> np.ndarray:
    random = np.random.default_rng([column, row])
    image = cv2.resize(random.integers(60, 200, (24, 24), np.uint8), (_TILE_PX, _TILE_PX))
    for centre in random.uniform(0, _TILE_PX, (150, 2)):
        corners = centre + random.normal(0, random.uniform(3, 12), (4, 2))
        cv2.fillPoly(image, [corners.astype(np.int32)], int(random.integers(256)), cv2.LINE_AA)
    return image


def _position_px(index: int) -> np.ndarray:
    lane, step = divmod(index, _LANE_STEPS + _TURN_STEPS)
    along = min(step, _LANE_STEPS)
    return _STEP_PX * np.array(
        [_LANE_STEPS - along if lane % 2 else along, lane * _TURN_STEPS + step - along]
    )


def frames() -> Iterator[Frame]:
    depth = np.full((CAMERA.height, CAMERA.width), _HEIGHT_M, np.float32)
    for index in itertools.count():
        (column, row), offset = np.divmod(_position_px(index), _TILE_PX)
        ground = np.block([[_tile(int(column) + x, int(row) + y) for x in (0, 1)] for y in (0, 1)])
        image = cv2.getRectSubPix(ground, CAMERA.size, (offset[0] + CAMERA.cx, offset[1] + CAMERA.cy))
        yield Frame((index + 1) * _PERIOD_NS, image, CAMERA, depth_m=depth)


def three_lanes() -> list[Frame]:
    return list(itertools.islice(frames(), 3 * (_LANE_STEPS + _TURN_STEPS)))


class Surveyor:
    """Both ends, as the nodes hold them, but on one thread. `maps` are the settings under "map"."""

    def __init__(self, config: Config, matcher: PairMatcher | None = None, **maps: object) -> None:
        from wam_ros.backend.backend import Backend  # not above, since this package loads without GTSAM
        from wam_ros.backend.localisation import Localiser

        settings = {f"map.{name}": value for name, value in maps.items()}
        config = config.with_values({"mode": "rgbd", "matcher.size": CAMERA.width, **settings})
        saved = MapFile(config.map.load) if config.map.load else None  # once, as in `Slam`
        self.backend = Backend(config, keeps_history=False, saved=saved)
        self.frontend = Frontend(config, matcher, saved=saved)
        self._localiser, self._frames = Localiser(self.backend), RobotFrames(config.ros.base_frame)

    def error_m(self, frame: Frame, index: int) -> float:
        """Tracks a frame that was taken at that step of the survey. NaN while it is not localised."""
        events = self.frontend.process(frame)
        for event in events:
            self.backend.add(event)
        self.backend.update()
        for verdict in self.backend.verdicts():
            self.frontend.hear(verdict)
        poses = [self._frames.frame_pose(event) for event in events if isinstance(event, Odometry)]
        placed = [self._localiser.note(pose) for pose in poses]
        if not (placed and placed[-1]):
            return np.nan
        true = np.append(_position_px(index) * _HEIGHT_M / CAMERA.fx, 0)
        return float(np.linalg.norm(placed[-1].map_from_camera[:3, 3] - true))

    def close(self) -> None:
        self.frontend.close()
        self.backend.close()
