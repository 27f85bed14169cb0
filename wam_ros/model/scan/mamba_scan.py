"""The selective scan by mamba-ssm's CUDA kernel, which wants time as the last axis."""

from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
from torch import Tensor


def scan(u: Tensor, step: Tensor, decay: Tensor, b: Tensor, c: Tensor, skip: Tensor) -> Tensor:
    x, delta, into, read = (tensor.to(u.dtype).mT.contiguous() for tensor in (u, step, b, c))
    y = selective_scan_fn(x, delta, decay.float(), into, read, skip.float(), delta_softplus=True)
    return y.mT.contiguous()
