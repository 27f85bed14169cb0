"""Turns a user's name for a device into one that works."""

import re

import torch

from wam_ros.core.errors import WamError


def choose_device(name: str) -> torch.device:
    if torch.__version__ < "2.4.0a0":  # torch compares these as versions; NVIDIA's builds are alphas
        raise WamError(f"torch {torch.__version__} is too old for the network: install 2.4 or later")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not (parsed := re.fullmatch(r"cpu|cuda(?::(\d+))?", str(name))):
        raise WamError(f"device {name!r} is unknown: choose from auto, cpu, cuda, cuda:N")
    if parsed[0] == "cpu":
        return torch.device("cpu")
    if int(parsed[1] or 0) >= (count := torch.cuda.device_count()):
        raise WamError(f"device {name!r}: torch {torch.__version__} finds {count} CUDA devices")
    return torch.device("cuda", int(parsed[1]) if parsed[1] else torch.cuda.current_device())
