"""The network's operations on channels-last tensors: compiled kernels where they apply, else plain torch."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wam_ros.model import cpu_ops
from wam_ros.model.cpu_ops import Activation

_tuned = contextvars.ContextVar("tuned", default=True)


@contextlib.contextmanager
def plain_torch(enabled: bool = True) -> Iterator[None]:
    """Inside, this thread uses torch's own operators alone."""
    token = _tuned.set(not enabled)
    try:
        yield
    finally:
        _tuned.reset(token)


def tuned() -> bool:
    return _tuned.get()


def compiled(x: Tensor, *widths: int) -> bool:
    """Whether the CPU kernels take this tensor and these channel counts."""
    return (
        x.is_cpu
        and x.dtype is torch.float32
        and x.numel() > 0
        and _tuned.get()
        and not any(width % 16 for width in widths)
        and not torch.is_autocast_enabled("cpu")
    )


def compiled_inference(x: Tensor, *widths: int) -> bool:
    """As `compiled`, for the kernels that have no backward pass."""
    return not torch.is_grad_enabled() and compiled(x, *widths)


def _activate(x: Tensor, activation: Activation) -> Tensor:
    if activation is Activation.EXP:
        return x.float().clamp(max=70).exp()
    return F.gelu(x) if activation is Activation.GELU else x


def _convolve(x: Tensor, layer: nn.Conv2d) -> Tensor:
    return layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def affine(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: Activation = Activation.IDENTITY,
    residual: Tensor | None = None,
) -> Tensor:
    """activation(x weightᵀ + bias + residual) over the last axis."""
    if compiled(x, len(weight)):
        return cpu_ops.run(cpu_ops.Affine, x, weight, bias, residual, activation)
    y = F.linear(x, weight, bias)
    return _activate(y if residual is None else y + residual, activation)


def transposed_product(a: Tensor, b: Tensor) -> Tensor:
    """aᵀ b, for contiguous matrices."""
    return cpu_ops.weight_gradient(a, b) if compiled_inference(a, b.shape[1]) else a.T @ b


def linear(
    x: Tensor, layer: nn.Linear | nn.Conv1d | nn.Conv2d, gelu: bool = False, residual: Tensor | None = None
) -> Tensor:
    """A linear layer, or a convolution of size 1."""
    return affine(x, layer.weight.flatten(1), layer.bias, Activation(gelu), residual)


def patch_embedding(x: Tensor, layer: nn.Conv2d) -> Tensor:
    """A convolution whose stride is its size."""
    batch, h, w, channels = x.shape
    size = layer.kernel_size[0]
    patches = x.reshape(batch, h // size, size, w // size, size * channels).transpose(2, 3).flatten(3)
    return affine(patches, layer.weight.permute(0, 2, 3, 1).flatten(1), layer.bias)


def conv3x3(x: Tensor, layer: nn.Conv2d, gelu: bool = False) -> Tensor:
    if compiled(x, layer.in_channels, layer.out_channels):
        return cpu_ops.run(cpu_ops.Conv3x3, x, layer.weight, layer.bias, Activation(gelu))
    return _activate(_convolve(x, layer), Activation(gelu))


def depthwise(x: Tensor, layer: nn.Conv2d) -> Tensor:
    if compiled(x, x.shape[-1]):
        return cpu_ops.run(cpu_ops.Depthwise, x, layer.weight, layer.bias)
    return _convolve(x, layer)


def layer_norm(x: Tensor, layer: nn.LayerNorm) -> Tensor:
    if compiled(x, x.shape[-1]):
        return cpu_ops.run(cpu_ops.Norm, x, layer.weight, layer.bias, layer.eps)
    return layer(x)


def rms_norm(x: Tensor, weight: Tensor, epsilon: float = 1e-5) -> Tensor:
    if compiled(x, x.shape[-1]):
        return cpu_ops.run(cpu_ops.Norm, x, weight, None, epsilon)
    return F.rms_norm(x, weight.shape, weight.to(x.dtype), epsilon)


def response_norm_linear(
    x: Tensor, gamma: Tensor, beta: Tensor, layer: nn.Linear, residual: Tensor
) -> Tensor:
    """residual + layer(GRN(x)), with ConvNeXt V2's global response normalisation."""
    if compiled(x, layer.in_features, layer.out_features):
        bias = torch.addmv(layer.bias, layer.weight, beta.flatten())
        return cpu_ops.run(cpu_ops.ResponseNormLinear, x, gamma.flatten(), layer.weight, bias, residual)
    strength = torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True, dtype=torch.float32)
    gain = 1 + gamma * strength / (strength.mean(-1, keepdim=True) + 1e-6)
    return residual + layer(torch.addcmul(beta, x, gain.to(x.dtype)))


def children(module: nn.Module) -> list[Any]:
    """A container's layers. The checkpoint's keys number them, so they have no typed names."""
    return list(module.children())


def masked(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else x * mask
