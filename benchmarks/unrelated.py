"""Counts the pairs of unrelated real images for which `estimate_pose` accepts the matches.

python benchmarks/unrelated.py pairs.tsv [--quick]
"""

import argparse
from pathlib import Path

import numpy as np

from wam_ros import Calibration, Matcher
from wam_ros.core.allocator import keep_freed_memory
from wam_ros.evaluation.pairs import PosePair, pixels, read_pair_list
from wam_ros.geometry.two_view import estimate_pose
from wam_ros.matching.matcher import ImageEncoding

FIRST = {"hololens-keyframe": 13, "hololens-wide": 12}
SECOND = {"euroc": 16, "strecha": 16, "kitti": 8}


def images(matcher: Matcher, path: Path, counts: dict[str, int]) -> list[tuple[ImageEncoding, Calibration]]:
    """So many different images of each set, spread evenly over it."""
    pairs, found = [pair for pair in read_pair_list(path) if isinstance(pair, PosePair)], []
    for name, count in counts.items():
        own = list({pair.image0: pair for pair in pairs if pair.set_name == name}.values())
        for index in np.linspace(0, len(own) - 1, count).astype(int):
            image, pair = pixels(own[index].image0), own[index]
            distortion = () if pair.distortion0 is None else tuple(pair.distortion0)
            lens = Calibration(*image.shape[1::-1], *pair.intrinsics0, distortion=distortion)
            found.append((matcher.encode(image), lens))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path)
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    keep_freed_memory(512)
    matcher, pairs, matched, posed = Matcher(thorough=not args.quick), 0, 0, 0
    others = images(matcher, args.list, SECOND)
    for first, lens0 in images(matcher, args.list, FIRST):
        for second, lens1 in others:
            matches = matcher.match(first, second)
            pairs, matched = pairs + 1, matched + bool(len(matches))
            posed += estimate_pose(matches.points0, matches.points1, lens0, lens1) is not None
        print(f"{pairs} pairs: {matched} give matches, and {posed} a pose", flush=True)


if __name__ == "__main__":
    main()
