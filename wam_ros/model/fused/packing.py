"""Weights in the layouts that the CPU kernels read, and the memory that those kernels work in."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from wam_ros.core.native import address_of, call

_MOST_KEPT = 2**21  # floats
_local = threading.local()


@dataclass(frozen=True)
class Parameters:
    """One module's, by the checkpoint's keys. `parameters / "name"` is a child's."""

    arrays: Mapping[str, np.ndarray]
    threads: Callable[[], int]
    prefix: str = ""

    def __truediv__(self, child: str) -> "Parameters":
        return replace(self, prefix=f"{self.prefix}{child}.")

    def __getitem__(self, key: str) -> np.ndarray:
        return self.arrays[self.prefix + key]

    def get(self, key: str) -> np.ndarray | None:
        return self.arrays.get(self.prefix + key)


def floats(*shape: int) -> np.ndarray:
    """Aligned to a cache line, which the kernels' widest vectors fill."""
    count = math.prod(shape)
    memory = np.empty(count + 16, np.float32)
    start = -address_of(memory) % 64 // 4
    return memory[start : start + count].reshape(shape)


def panels(weight: np.ndarray) -> np.ndarray:
    """Of a linear layer. Its outputs are padded to a multiple of 16."""
    padded = np.ascontiguousarray(np.pad(weight.reshape(len(weight), -1), ((0, -len(weight) % 16), (0, 0))))
    packed = floats(padded.size)
    call("pack_linear", padded, packed, *padded.shape)
    return packed


def taps(weight: np.ndarray) -> np.ndarray:
    """Of a depthwise convolution: (size, size, channels)."""
    return np.ascontiguousarray(weight[:, 0].transpose(1, 2, 0))


def winograd_panels(weight: np.ndarray) -> np.ndarray:
    packed = floats(36 * weight.shape[0] * weight.shape[1])
    call("pack_winograd", np.ascontiguousarray(weight), packed, *weight.shape[:2])
    return packed


def scratch(count: int) -> np.ndarray:
    """Floats for use inside one kernel. A thread reuses them, because fresh pages are slow to fault in."""
    if count > _MOST_KEPT:
        return floats(count)
    if not hasattr(_local, "floats"):
        _local.floats = floats(_MOST_KEPT)
    return _local.floats
