"""Every frame's pose, from the poses that the back end has found for the keyframes."""

from collections.abc import Iterable, Mapping
from itertools import groupby

import numpy as np

from wam_ros.backend.pose_graph import PoseGraph
from wam_ros.backend.retirement import Heirs
from wam_ros.core.events import Keyframe, Odometry
from wam_ros.geometry.continuity import continuous
from wam_ros.geometry.similarity import rigid_part

Path = list[tuple[int, np.ndarray]]  # each frame's stamp and map_from_camera


def paths_in(
    maps: list[list[int]],
    odometry: Iterable[Odometry],
    keyframes: Mapping[int, Keyframe],
    pose_graph: PoseGraph,
    heirs: Heirs,
) -> list[Path]:
    """A loaded map's comes first even if it is empty, and the others by their lengths."""
    odometry, graph, loaded = list(odometry), pose_graph.graph, pose_graph.loaded
    used = {frame.keyframe for frame in odometry}
    # A keyframe that odometry lost has a pose all the same, once something links to it.
    frames = {
        (keyframe.segment, keyframe.stamp_ns): (key, rigid_part(graph.poses[key]))
        for key, keyframe in keyframes.items()
        if key not in loaded and (graph.neighbours[key] or key in used)
    }
    place = {key: index for index, members in enumerate(maps) for key in members}
    followed = ((own, *heirs.follow(own.keyframe, own.keyframe_from_camera)) for own in odometry)
    held = (own for own in followed if own[1] in keyframes)
    for _, run in groupby(held, lambda own: (own[0].segment, place[own[1]])):
        events, keys, relatives = zip(*run, strict=True)
        poses = [rigid_part(graph.poses[key] @ own) for key, own in zip(keys, relatives, strict=True)]
        for event, key, pose in zip(events, keys, continuous(poses, events), strict=True):
            frames[event.segment, event.stamp_ns] = key, pose
    paths: list[Path] = [[] for _ in maps]
    for (_, stamp_ns), (key, pose) in sorted(frames.items(), key=lambda entry: entry[0]):
        paths[place[key]].append((stamp_ns, pose))
    kept = 1 if loaded else 0
    return paths[:kept] + sorted(filter(None, paths[kept:]), key=lambda path: -len(path))
