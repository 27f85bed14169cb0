"""Builds the half-resolution features on which matches are refined."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wam_ros.model.layers import Conv3x3, Depthwise, Linear
from wam_ros.model.presets import NORM_GROUPS, Preset


class SeparableConv(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.depthwise = Depthwise(inputs, 3, bias=False)
        self.pointwise = Linear(inputs, outputs, bias=False, axes=2)


class Upsample(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = SeparableConv(inputs, 4 * outputs)
        self.norm = nn.GroupNorm(NORM_GROUPS, outputs)

    def forward(self, x: Tensor) -> Tensor:
        batch, h, w, _ = x.shape
        y = self.conv.pointwise(self.conv.depthwise(x)).view(batch, h, w, -1, 2, 2)
        y = y.permute(0, 1, 4, 2, 5, 3).reshape(batch, 2 * h, 2 * w, self.norm.num_channels)
        return F.gelu(self.norm(y.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class FineMap(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        quarter, half = preset.quarter_width, preset.half_width
        self.up2 = Upsample(preset.width, quarter)
        self.conv7a = Conv3x3(2 * quarter, quarter)
        self.conv7b = Conv3x3(quarter, quarter)
        self.up3 = Upsample(quarter, half)
        self.conv8a = Conv3x3(half, half)
        self.conv8b = Conv3x3(half, half, bias=True)

    def forward(self, quarter: Tensor, coarse: Tensor) -> Tensor:
        """Gives (B, 4h, 4w, C)."""
        y = self.conv7b(self.conv7a(quarter, self.up2(coarse)))
        return self.conv8b(self.conv8a(self.up3(y)), gelu=False)


def window_indices(cells: Tensor, fine_width: int) -> Tensor:
    """Flat indices (N, 25) into the fine map, row-major, around cells that are off its border."""
    ticks = torch.arange(-2, 3, device=cells.device)
    columns = fine_width // 4
    centres = 4 * (cells // columns * fine_width + cells % columns)
    return centres[:, None] + (ticks[:, None] * fine_width + ticks).flatten()
