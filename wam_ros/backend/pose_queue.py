"""The relative poses on their way into the graph, and what is remembered of those that went in."""

from wam_ros.backend.archive import Archive, Ends
from wam_ros.core.events import Kind, RelativePose


class PoseQueue:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.kinds: dict[Ends, Kind] = {}
        self.best_pair: dict[int, tuple[int, int]] = {}  # for each keyframe, the most inliers and with which
        self._waiting: list[RelativePose] = []
        self._delayed: set[RelativePose] = set()  # by one call of `take`

    def __len__(self) -> int:
        return len(self._waiting)

    def put(self, pose: RelativePose) -> None:
        self._waiting.append(pose)

    def take(self) -> list[RelativePose]:
        """Oldest first. A loop is judged by its matches too, so it waits one turn for them. They have a topic
        of their own, and may never come."""
        poses = sorted(self._waiting, key=lambda pose: (pose.stamp_ns, pose.stamp0_ns))
        self._waiting = [pose for pose in poses if pose not in self._delayed and self._lacks_matches(pose)]
        self._delayed = set(self._waiting)
        return [pose for pose in poses if pose not in self._delayed and self.admit(pose)]

    def admit(self, pose: RelativePose) -> bool:
        """False if the same two keyframes have a pose already, the other way round."""
        if (pose.keyframe1, pose.keyframe0) in self.kinds:
            return False
        self.kinds[pose.keyframe0, pose.keyframe1] = pose.kind
        self.best_pair[pose.keyframe1] = max(
            self.best_pair.get(pose.keyframe1, (0, 0)), (pose.inliers, pose.keyframe0)
        )
        return True

    def forget(self, key: int, named: list[Ends]) -> None:
        self.best_pair.pop(key, None)
        for ends in named:
            self.kinds.pop(ends, None)

    def _lacks_matches(self, pose: RelativePose) -> bool:
        matched = pose.kind == Kind.LOOP and pose.inliers > 0
        return matched and not self._archive.has_correspondences((pose.keyframe0, pose.keyframe1))
