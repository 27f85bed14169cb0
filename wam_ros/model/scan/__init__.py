"""The selective scan, and the choice among its kernels.

With Δ = softplus(step) and a state S that starts at zero:

    S_t[k, n] = exp(Δ_t[k]·decay[k, n])·S_{t-1}[k, n] + Δ_t[k]·b_t[n]·u_t[k]
    y_t[k] = Σ_n c_t[n]·S_t[k, n] + skip[k]·u_t[k]

u, step and y are (B, L, K); b and c are (B, L, N). The state is float32 whatever the inputs are.
"""

import functools
import importlib
import logging
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from wam_ros.core.errors import WamError

KERNELS = ("reference", "cpu", "triton", "mamba")
_PREFERENCE = {"cpu": ("cpu",), "cuda": ("triton", "mamba")}
_log = logging.getLogger(__name__)
_PROBE_STEPS = 80  # more than one of the Triton kernel's chunks


@dataclass(frozen=True)
class ScanShape:
    """What a GPU kernel is compiled for, and so what it has to be probed at."""

    width: int = 32
    states: int = 4
    dtype: torch.dtype = torch.float32


_ANY_SHAPE = ScanShape()


@functools.cache
def kernel_function(name: str) -> Callable[..., Tensor]:
    return importlib.import_module(f"{__name__}.{name}_scan").scan


def _failure(name: str, device: torch.device, shape: ScanShape) -> str | None:
    """Why the kernel is unusable. An import proves nothing, so it is run against the reference."""
    if name == "cpu" and device.type != "cpu":
        return "it takes CPU tensors only"
    generator = torch.Generator().manual_seed(0)
    wide, narrow = (1, _PROBE_STEPS, shape.width), (1, _PROBE_STEPS, shape.states)
    sizes = wide, wide, (shape.width, shape.states), narrow, narrow, (shape.width,)
    u, step, decay, b, c, skip = (torch.randn(size, generator=generator).to(shape.dtype) for size in sizes)
    inputs = u, step, -decay.float().exp(), b, c, skip
    try:
        result = kernel_function(name)(*(tensor.to(device) for tensor in inputs)).cpu()
    except Exception as error:  # foreign extensions fail in any way: a missing symbol, no compiler, no device
        return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    expected = kernel_function("reference")(*(tensor.float() for tensor in inputs))
    tolerance = max(1e-3, 10 * torch.finfo(shape.dtype).eps)
    agrees = torch.allclose(result.float(), expected, atol=tolerance, rtol=tolerance)
    return None if agrees else "its result differs from the reference"


@functools.cache
def choose_kernel(device: torch.device, wanted: str = "auto", shape: ScanShape = _ANY_SHAPE) -> str:
    """The kernel asked for, or the fastest that works on the device."""
    if wanted != "auto":
        if wanted not in KERNELS:
            raise WamError(f"scan kernel {wanted!r} is unknown: choose from auto, {', '.join(KERNELS)}")
        if failure := _failure(wanted, device, shape):
            raise WamError(f"scan kernel {wanted!r} does not work on {device}: {failure}")
        return wanted
    for name in _PREFERENCE.get(device.type, ()):
        if not (failure := _failure(name, device, shape)):
            return name
        _log.warning("scan kernel %r does not work on %s: %s", name, device, failure)
    return "reference"
