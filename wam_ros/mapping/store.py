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
from wam_ros.geometry.reprojection import InverseDepths
from wam_ros.mapping.keyframe import Features, MapKeyframe
from wam_ros.matching.interface import Encoding
from wam_ros.sensors.checked_frame import CheckedFrame, guessed_calibration
from wam_ros.sensors.depth import DepthImage

_TRIM_EVERY = 50  # keyframes
_STORED_DEPTH_SIGMA = 0.02  # as a share of the depth; messages carry depths without their uncertainty


class KeyframeStore:
    """`record` and `page` belong to the pipeline's thread, and the rest to the worker's."""

    def __init__(self, config: Config, encode: Callable[[np.ndarray], Encoding]) -> None:
        self._encode = encode
        self._config, self._budget = config, (config.memory.max_mb << 20) // 2
        self._journal, self._published = Journal(config.memory), array("q")
        self._keyframes: dict[int, int] = {}
        self._matches: defaultdict[int, list[int]] = defaultdict(list)
        self._in_memory: OrderedDict[int, MapKeyframe] = OrderedDict()
        self._sizes: dict[int, int] = {}
        self._newest: deque[int] = deque(maxlen=2)
        self._lock = threading.Lock()

    @property
    def full(self) -> bool:
        return self._journal.full

    @property
    def nbytes(self) -> int:
        return sum(self._sizes.values())

    def record(self, event: GraphEvent, *, published: bool = True, with_landmarks: bool = True) -> None:
        """Without `with_landmarks`, a rebuilt keyframe gets no features from these correspondences."""
        index = self._journal.append(event, whole=not published)
        if published:
            self._published.append(index)
        with self._lock:
            if isinstance(event, Keyframe):
                self._keyframes[event.id] = index
            elif isinstance(event, Correspondences) and with_landmarks:
                self._matches[event.keyframe0].append(index)
                self._matches[event.keyframe1].append(index)

    def page(self, start: int, count: int) -> tuple[list[GraphEvent], int]:
        indices = self._published[max(start, 0) : max(start + count, 0)]
        return [self._journal.read(index) for index in indices], len(self._published)

    def add(self, keyframe: MapKeyframe) -> None:
        """A new keyframe stays in memory at least until the next has been matched to it."""
        self._newest.append(keyframe.id)
        if len(self._keyframes) % _TRIM_EVERY == _TRIM_EVERY - 1:
            return_freed_memory()
        self._keep(keyframe)

    def get(self, key: int) -> MapKeyframe | None:
        """None for an unknown keyframe, or one that left memory and had no image."""
        keyframe = self._in_memory.get(key) or self._rebuild(key)
        if keyframe is not None:
            self._keep(keyframe)
        return keyframe

    def stamp_ns(self, key: int) -> int:
        if key in self._in_memory:
            return self._in_memory[key].frame.stamp_ns
        return self._journal.read(self._keyframes[key]).stamp_ns

    def in_memory(self, key: int) -> MapKeyframe | None:
        return self._in_memory.get(key)

    def encoding(self, keyframe: MapKeyframe) -> Encoding:
        if keyframe.encoding is None:
            keyframe.encoding = self._encode(keyframe.frame.image)
            if keyframe.id in self._in_memory:
                self._keep(keyframe)
        return keyframe.encoding

    def close(self) -> None:
        self._journal.close()

    def _keep(self, keyframe: MapKeyframe) -> None:
        """Marks the keyframe as just used, notes its size, and drops the longest unused to make room."""
        self._in_memory[keyframe.id], self._sizes[keyframe.id] = keyframe, keyframe.nbytes
        self._in_memory.move_to_end(keyframe.id)
        excess = self.nbytes - self._budget
        for key in [key for key in self._in_memory if key not in self._newest]:
            if excess <= 0:
                break
            del self._in_memory[key]
            excess -= self._sizes.pop(key)

    def _rebuild(self, key: int) -> MapKeyframe | None:
        """From its messages, which hold its image and the landmarks that it shares with others."""
        with self._lock:
            index, match_records = self._keyframes.get(key), list(self._matches.get(key, ()))
        event = None if index is None else self._journal.read(index)
        if not isinstance(event, Keyframe) or (image := keyframe_image(event)) is None:
            return None
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
        calibration = event.calibration or guessed_calibration(*grey.shape[::-1])
        depth_m = keyframe_depth(event)
        depth = None if depth_m is None else DepthImage(depth_m, calibration.size, self._config.depth)
        calibrated = event.calibration is not None
        keyframe = MapKeyframe(
            key, CheckedFrame(event.stamp_ns, event.frame_id, image, grey, calibration, calibrated, depth)
        )
        # A later message has the better depth.
        for matches in map(self._journal.read, reversed(match_records)):
            assert isinstance(matches, Correspondences)
            first = matches.keyframe0 == key
            pixels, depths = (matches.points0, matches.depth0) if first else (matches.points1, matches.depth1)
            inverse = InverseDepths.from_depth(depths.astype(float), 1.0)
            inverse.sigma[inverse.known] = _STORED_DEPTH_SIGMA * inverse.value[inverse.known]
            features = Features.of(matches.track_id, pixels, inverse, 2)
            keyframe.features = keyframe.features.extended(features[matches.track_id >= 0])
        return keyframe
