"""The file from which a killed run resumes."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch.optim import Optimizer

from wam_ros.core.errors import WamError
from wam_ros.core.outputs import writing
from wam_ros.training.objective import Objective

VERSION = 1
_NAME = "state.pt"
_log = logging.getLogger(__name__)


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    best_score: float = float("-inf")
    validated_tenth: int = 0


def save_state(folder: Path, objective: Objective, optimisers: list[Optimizer], progress: Progress) -> None:
    state = {
        "version": VERSION,
        "progress": asdict(progress),
        "objective": objective.state_dict(),
        "optimisers": [optimiser.state_dict() for optimiser in optimisers],
    }
    with writing(folder / _NAME) as partial:
        torch.save(state, partial)


def restore_state(folder: Path, objective: Objective, optimisers: list[Optimizer]) -> Progress:
    """Where the run in `folder` stopped, or the start if there is none."""
    path = folder / _NAME
    if not path.exists():
        return Progress()
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        version = state["version"]
    except Exception as error:  # torch raises many kinds for a damaged archive
        raise WamError(f"{path}: the training state is damaged; delete it to start again") from error
    if version != VERSION:
        raise WamError(f"{path}: training state of format {version} needs a newer release of wam_ros")
    try:
        objective.load_state_dict(state["objective"])
        for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
    except (RuntimeError, ValueError) as error:
        raise WamError(
            f"{path}: belongs to a run with another preset or recipe; choose another --out"
        ) from error
    progress = Progress(**state["progress"])
    _log.info("resuming at step %d, after %.1f minutes", progress.step, progress.seconds / 60)
    return progress
