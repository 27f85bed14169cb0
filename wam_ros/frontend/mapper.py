"""The worker's jobs: put a new keyframe into the map, and then look for the places that it shows again."""

from collections.abc import Callable, Iterator

import numpy as np

from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import Correspondences, Keyframe, Kind, LoopVerdict, Notice, RelativePose
from wam_ros.formats.map_file import MapFile
from wam_ros.frontend.insertion import Inserter
from wam_ros.frontend.jobs import Inserted, Job, NewKeyframe, Recentre, Refused, Result
from wam_ros.frontend.loop_closing import LoopCloser
from wam_ros.geometry.similarity import Measurement
from wam_ros.geometry.two_view import estimate_pose
from wam_ros.mapping import messages
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.mapping.local_mapper import LocalMapper
from wam_ros.mapping.pairs import make_pair
from wam_ros.mapping.store import KeyframeStore
from wam_ros.matching.interface import Matches, PairMatcher

_MIN_DEPTH_SAMPLES = 20  # of every fourth pixel, each way


class Mapper:
    """All of its state belongs to the worker."""

    def __init__(self, config: Config, matcher: PairMatcher, store: KeyframeStore) -> None:
        self._matcher, self._store = matcher, store
        self._map = LocalMapper(config, store)
        self._inserter = Inserter(self._map, store, self._match)
        self._loops = LoopCloser(self._map, store, self._match)

    def configure(self, config: Config) -> None:
        self._map.config = config

    def run(self, job: Job, hurried: Callable[[], bool]) -> Iterator[list[Result]]:
        """Yields once for each step. A keyframe's first step answers it, since odometry may be waiting."""
        if isinstance(job, LoopVerdict):
            yield self._loops.hear(job)
        elif isinstance(job, Recentre):
            yield [snapshot] if (snapshot := self._map.snapshot(job.keyframe)) else []
        elif notice := self._lacks_depth(job):
            yield [Refused(notice)]
        else:
            keyframe = MapKeyframe(job.id, job.frame)
            results = self._inserter.insert(keyframe, job)
            yield results
            answer = results[-1]
            if isinstance(answer, Inserted) and self._map.config.loop.enabled and job.frame.calibrated:
                began = answer.fix is None or not (
                    job.tracked or answer.fix.inliers
                )  # nothing seen placed it
                yield from self._loops.search(keyframe, job.reference if began else None, hurried)
                if job.side and not hurried() and not job.side.frame.is_blank:
                    side = MapKeyframe(job.side.id, job.side.frame)
                    yield [self._inserter.attach(side, job)]
                    yield from self._loops.search(side, None, hurried)

    def load(self, saved: MapFile) -> Iterator[None]:
        """Yields after each keyframe that it encodes."""
        graph = self._map.graph
        if any(key in graph.poses for key in saved.poses):
            raise WamError("the map shares keyframes with the running session: load it at start-up instead")
        poses = []
        for event in saved.events():
            if isinstance(event, Keyframe):
                graph.add(event.id, np.eye(4))
                self._store.record(event, published=False)
            elif (event.keyframe0, event.keyframe1) in saved.rejected:
                continue
            elif isinstance(event, Correspondences):
                self._store.record(event, published=False)
            else:
                poses.append(event)
        for pose in poses:
            # The saved poses were optimised, so they agree with each other better than the measurements do.
            relative = np.linalg.solve(saved.poses[pose.keyframe0], saved.poses[pose.keyframe1])
            graph.link(pose.keyframe0, pose.keyframe1, Measurement(relative, Measurement.of(pose).covariance))
        graph.poses.update(saved.poses)
        if saved.poses:
            largest = max(saved.poses, key=lambda key: len(graph.map_of(key)))
            self._loops.detector.set_home(saved.anchors[0] if saved.anchors else largest)
        for key in saved.poses:
            if (keyframe := self._store.get(key)) and keyframe.frame.calibrated:
                self._loops.detector.places.add(key, self._store.encoding(keyframe).descriptors)
            yield

    def match(
        self, keyframe0: MapKeyframe, keyframe1: MapKeyframe
    ) -> tuple[Correspondences, RelativePose | None]:
        """On request, and outside the graph."""
        pair = make_pair(keyframe0, keyframe1, self._match(keyframe0, keyframe1), carry=False)
        rows, frame0, frame1, estimate = pair.rows, keyframe0.frame, keyframe1.frame, None
        if frame0.calibrated and frame1.calibrated:
            estimate = estimate_pose(
                rows.points0, rows.points1, frame0.calibration, frame1.calibration, rows.depth0, rows.depth1,
                max_error_px=frame1.max_error_px, min_inliers=self._map.config.keyframe.min_inliers,
            )  # fmt: skip
        if estimate is None:
            return messages.correspondences(pair, np.zeros(len(pair), bool)), None
        found = messages.correspondences(pair, estimate.inliers)
        return found, messages.relative_pose(
            found, Kind.LOOP, estimate.scale, estimate.camera0_from_camera1, estimate.covariance
        )

    def _match(self, keyframe0: MapKeyframe, keyframe1: MapKeyframe) -> Matches:
        return self._matcher.match(self._store.encoding(keyframe0), self._store.encoding(keyframe1))

    def _lacks_depth(self, job: NewKeyframe) -> Notice | None:
        depth, config = job.frame.depth, self._map.config
        if job.tracked or not depth or np.count_nonzero(depth.image()[::4, ::4] > 0) >= _MIN_DEPTH_SAMPLES:
            return None
        limits = f"{config.depth.min_m:g} and {config.depth.max_m:g} m"
        stream = "depth" if config.mode == "rgbd" else "right"
        return Notice("empty_depth", f"no depth between {limits}: check its units and calibration", stream)
