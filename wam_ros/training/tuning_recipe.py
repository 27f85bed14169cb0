"""Fine-tuning on a robot's own recording."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wam_ros.model.weight_files import Weights
from wam_ros.training import small_recipe
from wam_ros.training.batch import Batch, PairSource, stack_pairs
from wam_ros.training.camera_faults import photograph
from wam_ros.training.generated import GeneratedScenes
from wam_ros.training.loop import Recipe
from wam_ros.training.small_loss import SmallLoss

_RATE_SCALE = 0.1  # of the rate that trains from nothing
_REHEARSAL_EVERY = 3  # steps; generated scenes keep up what one recording lacks: roll, and other places
_REHEARSAL_SIZE = 288, 224


def tuning_recipe(
    start: Weights,
    recording: PairSource,
    scenes: GeneratedScenes,
    pairs_per_step: int,
    validate: Callable[[Weights], float],
) -> Recipe:
    def batch(step: int, share: float) -> Batch:
        if step % _REHEARSAL_EVERY == _REHEARSAL_EVERY - 1:
            return scenes.batch(step, _REHEARSAL_SIZE, scenes=2)
        rng = np.random.default_rng([scenes.seed, step, 2])
        chosen = [recording[index] for index in rng.integers(len(recording), size=pairs_per_step)]
        real = stack_pairs([pair[::-1] if rng.random() < 0.5 else pair for pair in chosen], scenes.device)
        brightness = real.images @ real.images.new_tensor([0.299, 0.587, 0.114]) / 255
        return replace(real, images=photograph(rng, brightness + 1e-3, difficulty=0.5)[..., None])

    objective = SmallLoss(start).to(scenes.device)
    optimisers = small_recipe.optimisers(objective, _RATE_SCALE)
    return Recipe(objective, optimisers, batch, small_recipe.rate, 5.0, validate)
