"""The group of processes that torchrun starts, or this process alone."""

import contextlib
import os
from collections.abc import Iterator

import torch
import torch.distributed as distributed

from wam_ros.model.devices import choose_device


def process_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def process_count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


@contextlib.contextmanager
def joined(device_name: str) -> Iterator[torch.device]:
    """Gives this process's device: under torchrun, each process on a machine takes a GPU of its own."""
    device = choose_device(device_name)
    if "LOCAL_RANK" not in os.environ:
        yield device
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        distributed.destroy_process_group()
