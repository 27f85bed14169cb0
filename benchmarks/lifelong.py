"""A map over months: opening a large one, and passing over the same ground again.

The camera is that of `wam bench --explore`. Times are processor seconds on one thread.
"""

import argparse
import gc
import itertools
import multiprocessing
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from wam_ros.core.config import Config
from wam_ros.core.events import Correspondences, GraphEvent, Keyframe, Kind, RelativePose
from wam_ros.evaluation.survey import CAMERA, Surveyor, frames, three_lanes
from wam_ros.formats.map_file import MapFile
from wam_ros.formats.map_layout import MapLayout
from wam_ros.formats.map_writer import write_map
from wam_ros.formats.place_cache import PlaceCache
from wam_ros.formats.records import encode_event
from wam_ros.geometry.rigid import make_pose
from wam_ros.loops.places import Places
from wam_ros.matching import create_matcher
from wam_ros.matching.interface import PairMatcher

MIB = 2**20


def matcher_named(name: str) -> PairMatcher:
    cv2.setNumThreads(1)
    return create_matcher(name, size=CAMERA.width, threads=1, thorough=False)


def passes(matcher: PairMatcher, path: Path, numbers: range) -> None:
    """Each is a run of its own. Every second one goes backwards."""
    for number in numbers:
        with closing(Surveyor(Config(), matcher, load=str(path) * bool(number), save=str(path))) as robot:
            for at, (index, frame) in enumerate(list(enumerate(three_lanes()))[:: -1 if number % 2 else 1]):
                robot.error_m(replace(frame, stamp_ns=number * 10**14 + (at + 1) * 10**8), index)
            robot.backend.finish()
            robot.backend.save(path)
            print(f"pass {number + 1}: {len(robot.backend)} keyframes, {path.stat().st_size / MIB:.1f} MiB")


def enlarge(matcher: PairMatcher, small: Path, large: Path, keyframes: int) -> None:
    """Repeats the map's records side by side. Only the first copy is retrieved by its own images: the others
    get those of unseen ground, which spares hours of encoding."""
    saved = MapFile(small)
    events, stride = list(saved.events()), max(saved.poses)
    copies = range(-(-keyframes // len(saved.poses)))
    aside = make_pose(np.eye(3), (100, 0, 0))
    link = next(event for event in events if isinstance(event, RelativePose))

    def copied(copy: int) -> Iterator[GraphEvent]:
        shift = copy * stride
        for event in events:
            if isinstance(event, Keyframe):
                yield replace(event, id=event.id + shift)
            else:
                assert isinstance(event, Correspondences | RelativePose)
                yield replace(event, keyframe0=event.keyframe0 + shift, keyframe1=event.keyframe1 + shift)
        if copy:
            ends = {"keyframe0": shift - stride + 1, "keyframe1": shift + 1}
            yield replace(link, **ends, kind=Kind.LOOP, camera0_from_camera1=aside)

    poses = {
        key + copy * stride: np.linalg.matrix_power(aside, copy) @ pose
        for copy in copies
        for key, pose in saved.poses.items()
    }
    write_map(large, (encode_event(e) for copy in copies for e in copied(copy)), MapLayout(poses, (), [1]))
    own = {frame.stamp_ns: frame for frame in three_lanes()}
    unseen = [matcher.encode(f.image) for f in itertools.islice(frames(), 400, 1000, 4)]
    with closing(Places(1 << 28)) as places:
        stored = [event for event in events if isinstance(event, Keyframe)]
        for copy, keyframe in itertools.product(reversed(copies), stored):
            key = keyframe.id + copy * stride
            # The cache is checked against its last keyframe's image.
            real = copy == 0 or key == max(poses)
            found = matcher.encode(own[keyframe.stamp_ns].image) if real else unseen[key % len(unseen)]
            places.add(key, found, keyframe.stamp_ns)
        places.save(PlaceCache(large))


def open_and_relocalise(name: str, path: Path) -> None:
    matcher, views = matcher_named(name), three_lanes()
    began = time.process_time()
    with closing(Surveyor(Config(), matcher, load=str(path), localise_only=True)) as robot:
        gc.freeze()  # as the nodes do once they have started
        opened = time.process_time()
        print(f"{len(robot.backend):,} keyframes, {path.stat().st_size / MIB:,.0f} MiB")
        print(f"both ends open it in {opened - began:.1f} s")
        for index in range(70, len(views)):
            if np.isfinite(error_m := robot.error_m(views[index], index)):
                spent = time.process_time() - opened
                print(f"localised within {error_m:.3f} m at frame {index - 69}, after {spent:.2f} s")
                break
    peak_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    print(f"at most {peak_kib / 1024:,.0f} MiB of memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--matcher", choices=["wam", "sift", "orb"], default="wam")
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--keyframes", type=int, default=20_000, help="0 leaves this out")
    args = parser.parse_args()
    matcher = matcher_named(args.matcher)
    with tempfile.TemporaryDirectory() as folder:
        first, small, large = (Path(folder, f"{name}.wam") for name in ("first", "small", "large"))
        passes(matcher, first, range(1))
        passes(matcher, Path(shutil.copy(first, small)), range(1, args.passes))
        if args.keyframes:
            enlarge(matcher, first, large, args.keyframes)
            fresh = multiprocessing.get_context("spawn").Process(
                target=open_and_relocalise, args=(args.matcher, large)
            )
            fresh.start()
            fresh.join()


if __name__ == "__main__":
    main()
