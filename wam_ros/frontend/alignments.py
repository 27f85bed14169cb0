"""Tells a back end what the IMU and the wheels say of one segment's keyframes: their up and their unit."""

import math
from itertools import islice

import numpy as np

from wam_ros.core.events import Alignment
from wam_ros.estimator.footing import KNOWN_SCALE, Footing
from wam_ros.geometry.camera import IMAGE_UP
from wam_ros.geometry.similarity import scale_of
from wam_ros.mapping.local_map import LocalMap

_FLOOR_SIGMA = math.radians(0.5)  # of a base on a level floor
_SURER = 0.7  # the whole local map is aligned again when a sigma has fallen to this share


class Aligner:
    """A scale makes a map count as metres, so a rough one is kept back until a later unit is known."""

    def __init__(self, *, metric: bool) -> None:
        self._metric = metric
        self._sigmas = [math.inf] * 2  # of up and the scale, when the local map was last aligned
        self._units, self._known_since_ns = 1.0, math.inf  # as last known
        self._rough: dict[float, tuple[LocalMap, Footing]] = {}  # by when each such unit began

    def alignments(
        self, local_map: LocalMap, footing: Footing, floor_up: np.ndarray | None, *, new_keyframe: bool
    ) -> list[Alignment]:
        """`floor_up` is in the camera's axes, on a robot that never leaves a level floor."""
        since_ns, earlier = footing.scale_since_ns, list[Alignment]()
        is_scaled = footing.log_units_sigma < KNOWN_SCALE and math.isfinite(since_ns)
        if is_scaled:
            self._rough.pop(since_ns, None)
            for own_map, own in self._rough.values():
                earlier += self._of(own_map, own, floor_up, own.log_units_sigma, len(own_map.keyframes))
            if abs(math.log(footing.units / self._units)) > 2 * KNOWN_SCALE:
                self._sigmas[1] = math.inf
            self._rough, self._units, self._known_since_ns = {}, footing.units, since_ns
        elif math.isfinite(since_ns) and since_ns != self._known_since_ns:
            self._rough[since_ns] = local_map, footing
        sigmas = [footing.up_sigma, footing.log_units_sigma if is_scaled else math.inf]
        count = int(new_keyframe and any(map(math.isfinite, sigmas)))
        if any(now < _SURER * then for now, then in zip(sigmas, self._sigmas, strict=True)):
            count = len(local_map.keyframes)
        is_whole = count == len(local_map.keyframes)  # what is lost and found again is aligned again
        self._sigmas = [
            now if is_whole or math.isinf(now) else then
            for now, then in zip(sigmas, self._sigmas, strict=True)
        ]
        return earlier + self._of(local_map, footing, floor_up, sigmas[1], count)

    def _of(
        self,
        local_map: LocalMap,
        footing: Footing,
        floor_up: np.ndarray | None,
        scale_sigma: float,
        count: int,
    ) -> list[Alignment]:
        keyframes = zip(
            local_map.keyframes, local_map.headers, local_map.poses, local_map.similarities, strict=True
        )
        up = IMAGE_UP if footing.up is None else footing.up
        return [
            Alignment(
                stamp_ns, frame_id, key,
                up @ pose[:3, :3] if floor_up is None else floor_up,
                footing.up_sigma if floor_up is None else _FLOOR_SIGMA,
                1.0 if self._metric else scale_of(similarity) / footing.units,
                scale_sigma if stamp_ns >= footing.scale_since_ns else math.inf,
            )
            for key, (stamp_ns, frame_id), pose, similarity in islice(keyframes, count)
        ]  # fmt: skip
