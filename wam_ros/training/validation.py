"""Scores weights on pairs that training never sees."""

from collections.abc import Iterable

import numpy as np
import torch

from wam_ros.evaluation.pairs import PosePair
from wam_ros.evaluation.scoring import score_pairs
from wam_ros.matching.matcher import Matcher
from wam_ros.model.weight_files import Weights
from wam_ros.scenes.textures import make_textures
from wam_ros.training.batch import PairSource, PosedImage
from wam_ros.training.generated import GeneratedScenes

VALIDATION_SEED = 2**31  # above every seed that `wam train` takes
_TEXTURES = 100


def _pose_pair(first: PosedImage, second: PosedImage) -> PosePair:
    motion = np.linalg.inv(second.world_from_camera) @ first.world_from_camera
    intrinsics = np.array(first.intrinsics), np.array(second.intrinsics)
    return PosePair("validation", first.image, second.image, *intrinsics, motion)


def sampled_pairs(source: PairSource, count: int) -> list[PosePair]:
    """At most `count`, spread evenly over the source."""
    indices = np.unique(np.linspace(0, len(source) - 1, count).astype(int))
    return [_pose_pair(*source[index]) for index in indices]


def generated_pairs(
    count: int, size: tuple[int, int] = (640, 480), changes: float = 1.0, seed: int = VALIDATION_SEED
) -> list[PosePair]:
    """Pairs with layouts and textures of their own, at training's full difficulty.

    `changes` is 0 for views under one light, 1 for training's mixture, and 3 for mostly changed views.
    """
    textures = make_textures(seed, min(_TEXTURES, 4 * count))
    scenes, pairs = GeneratedScenes(textures, seed, torch.device("cpu"), changes=changes), []
    for index in range(count):
        batch = scenes.batch(index, size, scenes=1)
        views = (
            PosedImage(
                batch.images[view, ..., 0].byte().numpy(),
                batch.depth_m[view].numpy(),
                tuple(batch.intrinsics[view].tolist()),
                batch.world_from_camera[view].numpy(),
            )
            for view in batch.pairs[0]
        )
        pairs.append(_pose_pair(*views))
    return pairs


def pose_auc(weights: Weights, pairs: Iterable[PosePair]) -> float:
    """Pose AUC@10° in percent, without the search of hard pairs, on the device that holds the weights."""
    device = str(next(weights.network.parameters()).device)
    return score_pairs(Matcher(weights, device, precision="float32", thorough=False), pairs, seeds=1).auc(10)
