"""The first two stages of ConvNeXt V2, and the position encoding."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wam_ros.model import fused, ops
from wam_ros.model.presets import Preset


class GlobalResponseNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.zeros(1, 1, 1, width))
        self.beta = nn.Parameter(torch.zeros(1, 1, 1, width))


class Block(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.dwconv = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm = nn.LayerNorm(width, 1e-6)
        self.pwconv1 = nn.Linear(width, hidden)
        self.grn = GlobalResponseNorm(hidden)
        self.pwconv2 = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        if fused.applies(x, self.pwconv1.out_features):
            return fused.convnext_block(x, self, self.pwconv1.out_features, self.norm.eps)
        y = ops.linear(ops.layer_norm(ops.depthwise(x, self.dwconv), self.norm), self.pwconv1, gelu=True)
        return ops.response_norm_linear(y, self.grn.gamma, self.grn.beta, self.pwconv2, residual=x)


class ConvNeXt(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        narrow, wide = preset.stage_widths
        stem = nn.Conv2d(preset.input_channels, narrow, 4, stride=4), nn.LayerNorm(narrow, 1e-6)
        down = nn.LayerNorm(narrow, 1e-6), nn.Conv2d(narrow, wide, 2, stride=2)
        self.downsample_layers = nn.ModuleList([nn.ModuleList(stem), nn.ModuleList(down)])
        self.stages = nn.ModuleList(
            nn.Sequential(*(Block(width, hidden) for _ in range(depth)))
            for width, hidden, depth in zip(
                preset.stage_widths, preset.stage_hidden, preset.stage_depths, strict=True
            )
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        (stem, stem_norm), (down_norm, down) = ops.children(self.downsample_layers)
        quarter = self.stages[0](ops.layer_norm(ops.patch_embedding(images, stem), stem_norm))
        return quarter, self.stages[1](ops.patch_embedding(ops.layer_norm(quarter, down_norm), down))


class Backbone(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.cnn = ConvNeXt(preset)
        self.lin_4 = nn.Conv2d(preset.stage_widths[0], preset.quarter_width, 1)
        self.lin_8 = nn.Conv2d(preset.stage_widths[1], preset.width, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, H, W, 1 or 3) to features at a quarter and an eighth of that size."""
        quarter, eighth = self.cnn(images)
        return ops.linear(quarter, self.lin_4), ops.linear(eighth, self.lin_8)


class PositionEncoding(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        widths = (2, *preset.position_widths)
        self.encoder = nn.ModuleList()
        for inputs, outputs in pairwise(widths):
            norm = nn.ModuleDict({"ln": nn.LayerNorm(outputs)})
            self.encoder.extend([nn.Conv2d(inputs, outputs, 1), norm, nn.GELU()])
        self.encoder.append(nn.Conv2d(widths[-1], preset.width, 1))

    def forward(self, h: int, w: int, valid_size: Tensor) -> Tensor:
        """`valid_size` (B, 2) is each image's unpadded grid as (columns, rows). Gives (B, h, w, C)."""
        columns, rows = (torch.arange(n, device=valid_size.device) for n in (w, h))
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        half = valid_size[:, None, None] / 2
        layers = ops.children(self.encoder)
        x = ((cells - half) / half.amax(-1, keepdim=True)).to(layers[0].weight.dtype)
        for projection, norm in zip(layers[0::3], layers[1::3], strict=False):
            x = F.gelu(ops.layer_norm(ops.linear(x, projection), norm["ln"]))
        return ops.linear(x, layers[-1])
