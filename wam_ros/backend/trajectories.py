"""Every frame's pose, from the poses that the back end has found for the keyframes."""

from collections.abc import Iterable, Mapping

import numpy as np

from wam_ros.backend.pose_graph import PoseGraph
from wam_ros.backend.retirement import Heirs
from wam_ros.core.events import Keyframe, Odometry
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
        (keyframe.segment, keyframe.stamp_ns): (key, np.eye(4))
        for key, keyframe in keyframes.items()
        if key not in loaded and (graph.neighbours[key] or key in used)
    }
    for frame in odometry:
        if (held := heirs.follow(frame.keyframe, frame.keyframe_from_camera))[0] in keyframes:
            frames[frame.segment, frame.stamp_ns] = held
    place = {key: index for index, members in enumerate(maps) for key in members}
    paths: list[Path] = [[] for _ in maps]
    for (_, stamp_ns), (key, keyframe_from_camera) in sorted(frames.items(), key=lambda entry: entry[0]):
        paths[place[key]].append((stamp_ns, rigid_part(graph.poses[key] @ keyframe_from_camera)))
    kept = 1 if loaded else 0
    return paths[:kept] + sorted(filter(None, paths[kept:]), key=lambda path: -len(path))
