"""Compares weights on generated pairs that training never sees, as docs/training.md describes.

python benchmarks/weights.py small run/last.safetensors
"""

import argparse

import numpy as np

from wam_ros import Matcher
from wam_ros.evaluation.degradations import Degradation
from wam_ros.evaluation.pairs import PosePair
from wam_ros.evaluation.scoring import score_pairs
from wam_ros.evaluation.tables import markdown_table
from wam_ros.geometry.rigid import invert
from wam_ros.scenes.paths import loop_pose
from wam_ros.scenes.simulation import pinhole
from wam_ros.scenes.world import World
from wam_ros.training.validation import VALIDATION_SEED, generated_pairs

PAIRS = 120
ROOMS, PLACES = 3, 40
APART = 4  # places, which is 36°


def repeated_pairs() -> list[PosePair]:
    camera, pairs = pinhole((640, 480)), []
    intrinsics = np.array(camera.intrinsics)
    poses = [loop_pose(time_s) for time_s in np.linspace(0, 12, PLACES, endpoint=False)]
    for seed in range(ROOMS):
        world = World.room(seed, repeated=True)
        images = [world.render(pose, camera.intrinsics, camera.size).image for pose in poses]
        for first in range(PLACES):
            second = (first + APART) % PLACES
            motion = invert(poses[second]) @ poses[first]
            pairs.append(PosePair("repeated", images[first], images[second], intrinsics, intrinsics, motion))
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="+")
    args = parser.parse_args()
    ordinary = generated_pairs(PAIRS, changes=0)
    sets = {
        "Ordinary": (ordinary, None),
        "Hard": (generated_pairs(PAIRS, changes=3, seed=VALIDATION_SEED + 1), None),
        "Blurred": (ordinary, Degradation.parse("blur")),
        "Repeated texture": (repeated_pairs(), None),
    }
    rows = []
    for weights in args.weights:
        matcher = Matcher(weights, thorough=False)
        scores = (score_pairs(matcher, pairs, 1, degradation) for pairs, degradation in sets.values())
        rows.append([weights, *(f"{score.auc(10):.1f}" for score in scores)])
    print(markdown_table(["Pose AUC@10°", *sets], rows))


if __name__ == "__main__":
    main()
