"""Tries the GPU's coarse kernel at a network's own width. What compiles for one card may not fit another."""

import functools
import logging
from collections.abc import Callable

import torch
from torch import Tensor

OneWay = Callable[[Tensor, Tensor, float | None], tuple[Tensor, Tensor]]

_TILES = (64, 32, 16)  # fastest first; halving one halves the shared memory that the kernel needs
_log = logging.getLogger(__name__)


@functools.cache
def coarse_kernel(device: torch.device, width: int, reference: OneWay) -> OneWay:
    """The Triton kernel with the largest tile that runs and agrees with `reference`, or else `reference`."""
    generator = torch.Generator().manual_seed(0)
    other = (torch.randn(150, width, generator=generator) * 2 / width**0.5).half().to(device)
    own = other[25:125].flip(0)  # each row has one clear partner, so rounding cannot change it
    index, probability = reference(own, other, 1.0)
    for tile in _TILES:
        try:
            kernel = _triton_kernel(tile)
            found = kernel(own, other, 1.0)
            if torch.equal(found[0], index) and torch.allclose(found[1], probability, atol=1e-2, rtol=1e-2):
                return kernel
            failure = "its result differs from the reference"
        except Exception as error:  # Triton fails in any way: too little shared memory, no compiler
            failure = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        _log.warning("the coarse kernel with tiles of %d does not work on %s: %s", tile, device, failure)
    return reference


def _triton_kernel(tile: int) -> OneWay:
    from wam_ros.matching import triton_coarse

    return functools.partial(triton_coarse.one_way, tile=tile)
