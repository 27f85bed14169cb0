"""The paper's schedule on MegaDepth."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from wam_ros.model.weight_files import Weights
from wam_ros.training.batch import Batch, PosedImage, stack_pairs
from wam_ros.training.loop import Recipe
from wam_ros.training.megadepth import MegaDepthPairs
from wam_ros.training.paper_loss import PaperLoss
from wam_ros.training.processes import process_count, process_rank

SIZE, BATCH, EPOCHS = 832, 8, 20
_PAIRS_PER_SCENE = 100  # in an epoch
_RATE_PER_PAIR, _WARM_UP_PAIRS = 5e-5, 116_400


def rate(pairs_seen: int, share: float) -> float:
    """A linear warm-up, and a cosine that steps once an epoch."""
    return min(1, pairs_seen / _WARM_UP_PAIRS) * (1 + math.cos(math.pi * int(share * EPOCHS) / EPOCHS)) / 2


class Epochs:
    """This process's share of each step's pairs. Threads read the next step's while this one trains."""

    def __init__(self, source: MegaDepthPairs, batch: int, seed: int) -> None:
        self._source, self._seed, self.batch = source, seed, batch
        self._scenes = np.split(np.arange(len(source)), np.flatnonzero(np.diff(source.scene_of)) + 1)
        self.steps_per_epoch = max(1, _PAIRS_PER_SCENE * len(self._scenes) // batch)
        self._order = functools.lru_cache(2)(self._draw)
        self._readers = ThreadPoolExecutor(4)
        self._ahead: dict[int, list[Future[tuple[PosedImage, PosedImage]]]] = {}

    def _draw(self, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([self._seed, epoch])
        return rng.permutation(np.concatenate([rng.choice(own, _PAIRS_PER_SCENE) for own in self._scenes]))

    def indices(self, step: int) -> np.ndarray:
        epoch, within = divmod(step, self.steps_per_epoch)
        places = within * self.batch + np.arange(process_rank(), self.batch, process_count())
        return self._order(epoch).take(places, mode="wrap")

    def pairs(self, step: int) -> list[tuple[PosedImage, PosedImage]]:
        self._ahead = {
            wanted: self._ahead.get(wanted)
            or [self._readers.submit(self._source.__getitem__, index) for index in self.indices(wanted)]
            for wanted in (step, step + 1)
        }
        return [future.result() for future in self._ahead[step]]


def paper_recipe(start: Weights, epochs: Epochs, validate: Callable[[Weights], float] | None) -> Recipe:
    device = next(start.network.parameters()).device

    def batch(step: int, share: float) -> Batch:
        return stack_pairs(epochs.pairs(step), device, start.size)

    objective = PaperLoss(start)
    exempt: dict[bool, list[torch.Tensor]] = {True: [], False: []}
    for name, value in objective.named_parameters():
        exempt[name.endswith(("_log", "_D"))].append(value)
    groups: list[dict[str, object]] = [
        {"params": exempt[False]},
        {"params": exempt[True], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, _RATE_PER_PAIR * epochs.batch, weight_decay=0.1)
    return Recipe(
        objective, [optimiser], batch, lambda step, share: rate(step * epochs.batch, share), 0.5, validate
    )
