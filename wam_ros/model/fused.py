"""Whole layers of the network as single CPU kernels, for inference on one unpadded image."""

from torch import Tensor, nn

from wam_ros.core.native import call
from wam_ros.model import ops
from wam_ros.model.cpu_ops import threads


def applies(x: Tensor, *widths: int, mask: Tensor | None = None) -> bool:
    """Whether these kernels take x, (1, h, w, C), in a layer with these other channel counts."""
    return mask is None and len(x) == 1 and ops.compiled_inference(x, x.shape[-1], *widths)


def convnext_block(x: Tensor, block: nn.Module, hidden: int, epsilon: float) -> Tensor:
    y = x.new_empty(x.shape)
    call("convnext_block", x.contiguous(), *block.parameters(), y, *x.shape[1:], hidden, epsilon, threads())
    return y


def upsample(x: Tensor, depthwise: Tensor, pointwise: Tensor, norm: nn.GroupNorm) -> Tensor:
    _, h, w, inputs = x.shape
    y = x.new_empty(1, 2 * h, 2 * w, norm.num_channels)
    sizes = h, w, inputs, norm.num_channels, norm.num_groups
    call(
        "upsample",
        x.contiguous(),
        depthwise,
        pointwise,
        norm.weight,
        norm.bias,
        y,
        *sizes,
        norm.eps,
        threads(),
    )
    return y


def weave(
    x: Tensor, weights: list[Tensor], rank: int, states: int, vertical: bool, separator: float
) -> Tensor:
    y = x.new_empty(x.shape)
    call("weave", x.contiguous(), *weights, y, *x.shape[1:], rank, states, vertical, separator, threads())
    return y


def gather_anchors(
    x: Tensor, directions: Tensor, positions: Tensor, overlap: tuple[float, float]
) -> tuple[Tensor, Tensor, Tensor]:
    """Both pools (1, N, K, 2C), the moments (1, N, K, 6) and the spread (1, N, 64, K)."""
    _, h, w, channels = x.shape
    windows, anchors = ((h - 1) // 4) * ((w - 1) // 4), len(directions)
    pools, moments = x.new_empty(1, windows, anchors, 2 * channels), x.new_empty(1, windows, anchors, 6)
    spread = x.new_empty(1, windows, 64, anchors)
    tensors = x.contiguous(), directions, positions, pools, moments, spread
    call("gather_anchors", *tensors, h, w, channels, anchors, *overlap, threads())
    return pools, moments, spread


def scatter_anchors(x: Tensor, spread: Tensor, updates: Tensor) -> Tensor:
    y = x.new_empty(x.shape)
    tensors = x.contiguous(), spread.contiguous(), updates.contiguous(), y
    call("scatter_anchors", *tensors, *x.shape[1:], spread.shape[-1], threads())
    return y


def attend(own: Tensor, other: Tensor, heads: int) -> Tensor:
    """Two images' queries, keys and values, (1, N, K, 3C), to what the first hears, (1, N, K, C)."""
    _, windows, anchors, width = own.shape
    heard = own.new_empty(1, windows, anchors, width // 3)
    call("attend", own, other, heard, windows, other.shape[1], anchors, heads, width // 3 // heads, threads())
    return heard


def conv3x3(layer: nn.Conv2d, x: Tensor, more: Tensor | None, gelu: bool) -> Tensor:
    """Of x, followed by the channels of `more`."""
    _, h, w, channels = x.shape
    y, second = x.new_empty(1, h, w, layer.out_channels), None if more is None else more.contiguous()
    sizes = h, w, channels, layer.in_channels - channels, layer.out_channels
    call("winograd", x.contiguous(), second, layer.weight, layer.bias, y, *sizes, gelu, threads())
    return y
