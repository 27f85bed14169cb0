"""The worker's jobs: put a new keyframe into the map, and then look for the places that it shows again."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from wam_ros.core.collector import collector_paused
from wam_ros.core.config import Config
from wam_ros.core.errors import WamError
from wam_ros.core.events import (
    Alignment,
    Correspondences,
    Keyframe,
    Kind,
    LoopVerdict,
    RelativePose,
    Revision,
)
from wam_ros.estimator.motion_state import Moment
from wam_ros.formats.map_file import MapFile
from wam_ros.formats.map_writer import map_target
from wam_ros.formats.place_cache import PlaceCache
from wam_ros.frontend.borrowing import Borrower
from wam_ros.frontend.insertion import Inserter
from wam_ros.frontend.jobs import (
    Borrowed,
    Discarded,
    Displaced,
    Inserted,
    Job,
    Proposed,
    Recentre,
    Refused,
    Result,
    SearchAgain,
)
from wam_ros.frontend.keyframe_matching import KeyframeMatcher
from wam_ros.frontend.loop_closing import LoopCloser
from wam_ros.geometry.similarity import DeferredMeasurement, Measurement, rigid_part
from wam_ros.geometry.two_view import estimate_pose
from wam_ros.mapping import messages
from wam_ros.mapping.keyframe import MapKeyframe
from wam_ros.mapping.local_mapper import LocalMapper
from wam_ros.mapping.pairs import make_pair
from wam_ros.mapping.store import KeyframeStore
from wam_ros.matching.interface import Encoding, PairMatcher
from wam_ros.sensors.intake import empty_depth_notice
from wam_ros.sensors.motion_sensors import MotionSensors


class Mapper:
    """All of its state belongs to the worker, unless a method says otherwise."""

    def __init__(
        self, config: Config, matcher: PairMatcher, store: KeyframeStore, sensors: MotionSensors | None = None
    ) -> None:
        self._match, self._store = KeyframeMatcher(matcher, store), store
        self._map = LocalMapper(config, store, MotionSensors() if sensors is None else sensors)
        self._inserter = Inserter(self._map, store, self._match)
        self._loops = LoopCloser(self._map, store, self._match)
        self.borrower = Borrower(self._map, store, self._match, self._loops)

    def configure(self, config: Config) -> None:
        self._map.config = config

    def note_alignment(self, event: Alignment) -> None:
        """From either thread."""
        if np.isfinite(event.up_sigma):
            self._match.ups[event.keyframe] = event.up

    def run(self, job: Job, hurried: Callable[[], bool]) -> Iterator[list[Result]]:
        """Yields once for each step. A keyframe's first step answers it, since odometry may be waiting."""
        if isinstance(job, LoopVerdict):
            if job.keyframe0 == job.keyframe1:  # it is retired
                self._retire([job.keyframe0])
            yield self._loops.hear(job)
        elif isinstance(job, Moment):
            self._map.motion.add(job)
            footing = self._map.motion.solve()
            if felt := self._map.motion.felt_up:  # a wrong one costs the matcher no more than a second look
                self._match.ups.setdefault(*felt)
            yield [footing]
        elif isinstance(job, Displaced):
            for key in job.keyframes:
                self._loops.detector.places.remove(key)
        elif isinstance(job, Discarded):
            self._retire(job.keyframes)
        elif isinstance(job, Revision):
            self._map.motion.revise(job)
        elif isinstance(job, Borrowed):
            yield self.borrower.adopt(job)
        elif isinstance(job, Proposed):
            yield self._loops.propose(job.loops)
        elif isinstance(job, Recentre):
            yield self._loops.recentre(job.keyframe)
        elif isinstance(job, SearchAgain):
            newest = self._store.get(self._loops.newest)
            if newest and newest.frame.calibrated and self._map.config.loop.enabled:
                yield from self._loops.search(newest, None, hurried)
        elif not job.tracked and job.frame.lacks_depth:
            yield [Refused(empty_depth_notice(self._map.config))]
        else:
            keyframe = MapKeyframe(job.id, job.frame, expected_inverse_depth=job.inverse_depth)
            results = self._inserter.insert(keyframe, job)
            answer = results[-1]
            if isinstance(answer, Inserted):
                if answer.fix and job.reference is not None:
                    step = rigid_part(self._map.graph.relative(job.reference, job.id))
                    self._match.hand_on(job.reference, job.id, step)
                self._loops.note_inserted(keyframe.id)
            yield results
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
        """Takes the keyframes that it lacks. Yields after each one that it has to encode."""
        yield from self._learn_places(self._adopt(saved), PlaceCache(saved.path))

    def loops_into(self, others: set[int], key: int) -> list[Correspondences | RelativePose]:
        keyframe = self._store.get(key)
        return (
            list(self._loops.loops_into(others, keyframe)) if keyframe and keyframe.frame.calibrated else []
        )

    def close(self) -> None:
        places, config = self._loops.detector.places, self._map.config.map
        if config.save and not config.localise_only and map_target(config.save).is_file():
            places.save(PlaceCache(config.save))
        places.close()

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

    def _retire(self, keys: Iterable[int]) -> None:
        for key in keys:
            self._match.ups.pop(key, None)
            self._loops.retire(key)

    @collector_paused()
    def _adopt(self, saved: MapFile) -> dict[int, int]:
        """Returns the stamps of the new keyframes that can be recognised."""
        graph = self._map.graph
        stored = (own for _, own in saved.outline) if saved.outline else saved.events()
        shared = (own for own in stored if isinstance(own, Keyframe) and own.id in graph.poses)
        if graph.poses and (first := next(shared, None)) and first.stamp_ns != self._store.stamp_ns(first.id):
            raise WamError(
                "the map has the ids of other keyframes in use: join the maps with `wam map merge`"
            )
        outlines = self._store.adopt(saved)
        keyframes = {outline.id: outline for outline in outlines if isinstance(outline, Keyframe)}
        for key in keyframes:
            graph.add(key, saved.poses[key])
            if (row := saved.alignments.get(key)) is not None and np.isfinite(row[3]):
                self._match.ups[key] = row[:3]
        poses = {(own.keyframe0, own.keyframe1): own for own in outlines if isinstance(own, RelativePose)}
        poses = {ends: own for ends, own in poses.items() if ends not in saved.rejected}
        # The new keyframes are in one frame already, and then move as a whole to those that were known.
        for ends in sorted(poses, key=lambda ends: ends[0] not in keyframes or ends[1] not in keyframes):
            if not graph.connected(*ends) and all(key in keyframes for key in ends):
                graph.merge(*sorted(ends, key=lambda key: -len(graph.map_of(key))))
            made = partial(_as_saved, poses[ends], saved.poses[ends[0]], saved.poses[ends[1]])
            graph.link(*ends, DeferredMeasurement(made), move_first=ends[0] in keyframes)
        if keyframes:
            largest = max(keyframes, key=lambda key: len(graph.map_of(key)))
            self._loops.detector.set_home(saved.anchors[0] if saved.anchors else largest)
        return {key: keyframe.stamp_ns for key, keyframe in keyframes.items() if keyframe.calibration}

    def _learn_places(self, stamps_ns: dict[int, int], cache: PlaceCache) -> Iterator[None]:
        places = self._loops.detector.places
        places.restore(cache, stamps_ns, self._encoding)
        missing = [key for key in stamps_ns if key not in places]
        for key in missing:
            if (encoding := self._encoding(key)) is not None:
                places.add(key, encoding, stamps_ns[key])
            yield
        if missing:
            places.save(cache)

    def _encoding(self, key: int) -> Encoding | None:
        keyframe = self._store.get(key)
        return None if keyframe is None else self._store.encoding(keyframe)


def _as_saved(pose: RelativePose, first: np.ndarray, second: np.ndarray) -> Measurement:
    """The saved poses were optimised, so they agree with each other better than the measurements do."""
    return Measurement(np.linalg.solve(first, second), Measurement.of(pose).covariance)
