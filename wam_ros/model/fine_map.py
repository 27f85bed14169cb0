"""Builds the half-resolution features on which matches are refined."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wam_ros.model import fused, ops
from wam_ros.model.presets import Preset


class SeparableConv(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs, bias=False)
        self.pointwise = nn.Conv2d(inputs, outputs, 1, bias=False)


class Upsample(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = SeparableConv(inputs, 4 * outputs)
        self.norm = nn.GroupNorm(8, outputs)

    def forward(self, x: Tensor) -> Tensor:
        batch, h, w, _ = x.shape
        depthwise, pointwise, outputs = (
            self.conv.depthwise,
            self.conv.pointwise.weight,
            self.norm.num_channels,
        )
        if fused.applies(x, outputs):
            return fused.upsample(x, depthwise.weight, pointwise, self.norm)
        # Reordering the weight's rows keeps each output pixel's channels together in the shuffle.
        y = ops.affine(
            ops.depthwise(x, depthwise), pointwise.view(outputs, 4, -1).transpose(0, 1).flatten(0, 1)
        )
        y = y.view(batch, h, w, 2, -1).transpose(2, 3).reshape(batch, 2 * h, 2 * w, -1)
        return F.gelu(self.norm(y.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class FineMap(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        quarter, half = preset.quarter_width, preset.half_width
        self.up2 = Upsample(preset.width, quarter)
        self.conv7a = nn.Conv2d(2 * quarter, quarter, 3, padding=1, bias=False)
        self.conv7b = nn.Conv2d(quarter, quarter, 3, padding=1, bias=False)
        self.up3 = Upsample(quarter, half)
        self.conv8a = nn.Conv2d(half, half, 3, padding=1, bias=False)
        self.conv8b = nn.Conv2d(half, half, 3, padding=1)

    def forward(self, quarter: Tensor, coarse: Tensor) -> Tensor:
        """Gives (B, 4h, 4w, C)."""
        y = _convolve(self.conv7b, _convolve(self.conv7a, quarter, self.up2(coarse)))
        return _convolve(self.conv8b, _convolve(self.conv8a, self.up3(y)), gelu=False)


def _convolve(layer: nn.Conv2d, x: Tensor, more: Tensor | None = None, gelu: bool = True) -> Tensor:
    if fused.applies(x, layer.in_channels, layer.out_channels):
        return fused.conv3x3(layer, x, more, gelu)
    return ops.conv3x3(x if more is None else torch.cat([x, more], -1), layer, gelu)


def window_indices(cells: Tensor, fine_width: int) -> Tensor:
    """Flat indices (N, 25) into the fine map, row-major, around cells that are off its border."""
    ticks = torch.arange(-2, 3, device=cells.device)
    columns = fine_width // 4
    centres = 4 * (cells // columns * fine_width + cells % columns)
    return centres[:, None] + (ticks[:, None] * fine_width + ticks).flatten()
