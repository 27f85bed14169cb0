"""Every keyframe so far: the recent ones in memory, and all of them in the journal."""

import threading
from array import array
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable

import cv2
import numpy as np

from wam_ros.core.allocator import return_freed_memory
from wam_ros.core.config import Config
from wam_ros.core.events import Correspondences, GraphEvent, Keyframe
from wam_ros.core.pictures import keyframe_depth, keyframe_image
from wam_ros.formats.journal import Journal
from wam_ros.frontend.depth import DepthImage
from wam_ros.frontend.shot import Shot, guessed_calibration
from wam_ros.frontend.view import Features, View
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.matching.interface import Encoding

_TRIM_EVERY = 50  # keyframes
_STORED_DEPTH_SIGMA = 0.04  # messages carry depths without their uncertainty


class Store:
    """`record` and `page` belong to the pipeline's thread, and the rest to the worker's."""

    def __init__(self, config: Config, encode: Callable[[np.ndarray], Encoding]) -> None:
        self._encode = encode
        self._config, self._budget = config, (config.memory.max_mb << 20) // 2
        self._journal, self._published = Journal(config.memory), array("q")
        self._keyframes: dict[int, int] = {}
        self._tracks: defaultdict[int, list[int]] = defaultdict(list)
        self._views: OrderedDict[int, View] = OrderedDict()
        self._sizes: dict[int, int] = {}
        self._newest: deque[int] = deque(maxlen=2)
        self._lock = threading.Lock()

    @property
    def full(self) -> bool:
        return self._journal.full

    @property
    def nbytes(self) -> int:
        return sum(self._sizes.values())

    def record(self, event: GraphEvent, *, published: bool = True, sequential: bool = False) -> None:
        index = self._journal.append(event)
        if published:
            self._published.append(index)
        with self._lock:
            if isinstance(event, Keyframe):
                self._keyframes[event.id] = index
            elif isinstance(event, Correspondences) and sequential:
                self._tracks[event.keyframe0].append(index)
                self._tracks[event.keyframe1].append(index)

    def page(self, start: int, count: int) -> tuple[list[GraphEvent], int]:
        indices = self._published[max(start, 0) : max(start + count, 0)]
        return [self._journal.read(index) for index in indices], len(self._published)

    def add(self, view: View) -> None:
        """Encodes a new keyframe, which stays in memory at least until the next has been matched to it."""
        self._newest.append(view.id)
        if view.id % _TRIM_EVERY == 0:
            return_freed_memory()
        try:
            view.encoding = self._encode(view.shot.image)
        finally:
            self._keep(view)

    def view(self, key: int) -> View | None:
        """Encoded. None for an unknown keyframe, or one that left memory and had no image."""
        view = self._views.get(key) or self._rebuild(key)
        if view is not None:
            view.encoding = view.encoding or self._encode(view.shot.image)
            self._keep(view)
        return view

    def close(self) -> None:
        self._journal.close()

    def _keep(self, view: View) -> None:
        """Marks the view as just used, notes its present size, and drops the longest unused to make room."""
        self._views[view.id], self._sizes[view.id] = view, view.nbytes
        self._views.move_to_end(view.id)
        excess = self.nbytes - self._budget
        for key in [key for key in self._views if key not in self._newest]:
            if excess <= 0:
                break
            del self._views[key]
            excess -= self._sizes.pop(key)

    def _rebuild(self, key: int) -> View | None:
        with self._lock:
            index, track_records = self._keyframes.get(key), list(self._tracks.get(key, ()))
        keyframe = None if index is None else self._journal.read(index)
        if not isinstance(keyframe, Keyframe) or (image := keyframe_image(keyframe)) is None:
            return None
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
        calibration = keyframe.calibration or guessed_calibration(*grey.shape[::-1])
        depth_m = keyframe_depth(keyframe)
        depth = None if depth_m is None else DepthImage(depth_m, calibration.size, self._config.depth)
        calibrated = keyframe.calibration is not None
        view = View(
            key, Shot(keyframe.stamp_ns, keyframe.frame_id, image, grey, calibration, calibrated, depth)
        )
        for event in map(self._journal.read, track_records):
            assert isinstance(event, Correspondences)
            pixels, depths = (
                (event.points0, event.depth0) if event.keyframe0 == key else (event.points1, event.depth1)
            )
            with np.errstate(divide="ignore"):
                inverse = InverseDepths.from_depth(depths.astype(float), _STORED_DEPTH_SIGMA / depths)
            view.features = view.features.updated(
                Features(pixels, event.track_id, inverse)[event.track_id >= 0]
            )
        if view.features.sharp.any():
            view.typical_inverse_depth = float(np.median(view.features.depths.value[view.features.sharp]))
        return view
