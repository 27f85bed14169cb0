"""Bundle adjustment of keyframes over the tracks in their messages."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from wam_ros.core.events import Correspondences, Keyframe
from wam_ros.geometry.bundle import Bundle, Link, Observations
from wam_ros.geometry.camera import focal_px, unproject
from wam_ros.geometry.network import Network
from wam_ros.geometry.similarity import rigid_part, scale_of, with_scale

# The tracks already say what the relative poses say; these only hold what the tracks leave loose.
_LINK_WEIGHT = 0.1


@dataclass(frozen=True, eq=False)
class Sightings:
    """One message's agreeing tracks, as rays."""

    keyframes: tuple[int, int]
    track: np.ndarray  # (N,)
    rays: np.ndarray  # (2, N, 2)
    depths: np.ndarray  # (2, N)

    @classmethod
    def of(cls, event: Correspondences, keyframes: Mapping[int, Keyframe], most: int) -> "Sightings | None":
        calibration0, calibration1 = (
            keyframes[event.keyframe0].calibration,
            keyframes[event.keyframe1].calibration,
        )
        if calibration0 is None or calibration1 is None:
            return None
        index = np.flatnonzero(event.inlier & (event.track_id >= 0))
        # The same tracks are chosen in every message, by a hash of their ids, so they stay unbroken.
        index = index[
            np.argsort(event.track_id[index].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))[:most]
        ]
        rays = np.stack(
            [unproject(calibration0, event.points0[index]), unproject(calibration1, event.points1[index])]
        )
        usable = np.isfinite(rays).all(axis=(0, 2))
        depths = np.stack([event.depth0[index], event.depth1[index]]).astype(float)
        return cls(
            (event.keyframe0, event.keyframe1),
            event.track_id[index][usable],
            rays[:, usable],
            depths[:, usable],
        )


def adjust(
    network: Network,
    keyframes: list[Keyframe],
    sightings: Iterable[Sightings],
    free: set[int],
    iterations: int,
) -> None:
    """Moves the `free` ones among `keyframes`, which are in the order they were taken."""
    slot = {keyframe.id: index for index, keyframe in enumerate(keyframes)}
    scales = np.array([scale_of(network.poses[key]) for key in slot])
    parts = [
        (seen.track, np.full(len(seen.track), slot[key]), rays, depths * scales[slot[key]])
        for seen in sightings
        for key, rays, depths in zip(seen.keyframes, seen.rays, seen.depths, strict=True)
    ]
    focals = [focal_px(keyframe.calibration) for keyframe in keyframes if keyframe.calibration]
    if not sum(len(part[0]) for part in parts):
        return
    # Of a track's two sightings in a keyframe, the later message has the better depth.
    observations = Observations(*(np.concatenate(column[::-1]) for column in zip(*parts, strict=True)))
    metric = all(keyframe.metric for keyframe in keyframes)
    poses = np.array([rigid_part(network.poses[key]) for key in slot])
    bundle = Bundle(poses, observations, float(np.median(focals)), metric=metric)

    links = []
    for first, second in network.edges_of(slot):
        if first in slot and second in slot:
            measurement = network.measurements[first, second]
            relative = rigid_part(measurement.first_from_second)
            relative[:3, 3] *= scales[slot[first]]
            units = np.repeat([1.0, scales[slot[second]]], 3)
            information = np.linalg.inv(measurement.covariance[:6, :6] * np.outer(units, units))
            links.append(Link(slot[first], slot[second], relative, _LINK_WEIGHT * information))
    bundle.solve(links, np.array([key not in free for key in slot]), iterations)

    if not metric:
        scales = np.where(
            [keyframe.metric for keyframe in keyframes], scales, scales * bundle.scale_changes()
        )
    if np.isfinite(bundle.poses).all():
        network.poses.update({key: with_scale(bundle.poses[slot[key]], scales[slot[key]]) for key in free})
