"""Weights in the layouts that the CPU kernels read, and the memory that those kernels work in."""

import threading

import torch
import torch.nn.functional as F
from torch import Tensor

from wam_ros.core.native import call

_MOST_KEPT = 2**21  # floats
_local = threading.local()


def panels(weight: Tensor) -> Tensor:
    """Of a linear layer. Its outputs are padded to a multiple of 16."""
    padded = F.pad(weight.flatten(1), (0, 0, 0, -len(weight) % 16)).contiguous()
    packed = padded.new_empty(padded.numel())
    call("pack_linear", padded, packed, *padded.shape)
    return packed


def taps(weight: Tensor) -> Tensor:
    """Of a depthwise convolution: (size, size, channels)."""
    return weight[:, 0].permute(1, 2, 0).contiguous()


def winograd_panels(weight: Tensor) -> Tensor:
    packed = weight.new_empty(36 * weight.shape[0] * weight.shape[1])
    call("pack_winograd", weight.contiguous(), packed, *weight.shape[:2])
    return packed


def scratch(count: int) -> Tensor:
    """Floats for use inside one kernel. A thread reuses them, because fresh pages are slow to fault in."""
    if count > _MOST_KEPT:
        return torch.empty(count)
    if not hasattr(_local, "floats"):
        _local.floats = torch.empty(_MOST_KEPT)
    return _local.floats
