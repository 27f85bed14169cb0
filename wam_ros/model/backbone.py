"""The first two stages of ConvNeXt V2, and the position encoding."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wam_ros.model.layers import Depthwise, LayerNorm, Linear, Patches, children
from wam_ros.model.presets import BACKBONE_EPSILON, Preset


class GlobalResponseNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.zeros(1, 1, 1, width))
        self.beta = nn.Parameter(torch.zeros(1, 1, 1, width))

    def forward(self, x: Tensor) -> Tensor:
        strength = torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True, dtype=torch.float32)
        gain = 1 + self.gamma * strength / (strength.mean(-1, keepdim=True) + 1e-6)
        return torch.addcmul(self.beta, x, gain.to(x.dtype))


class Block(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.dwconv = Depthwise(width, 7)
        self.norm = LayerNorm(width, BACKBONE_EPSILON)
        self.pwconv1 = Linear(width, hidden)
        self.grn = GlobalResponseNorm(hidden)
        self.pwconv2 = Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.contract(self.pwconv1(self.norm(self.dwconv(x)), gelu=True), x)

    def contract(self, hidden: Tensor, residual: Tensor) -> Tensor:
        return self.pwconv2(self.grn(hidden), residual=residual)


class ConvNeXt(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        narrow, wide = preset.stage_widths
        stem = Patches(preset.input_channels, narrow, 4), LayerNorm(narrow, BACKBONE_EPSILON)
        down = LayerNorm(narrow, BACKBONE_EPSILON), Patches(narrow, wide, 2)
        self.downsample_layers = nn.ModuleList([nn.ModuleList(stem), nn.ModuleList(down)])
        self.stages = nn.ModuleList(
            nn.Sequential(*(Block(width, hidden) for _ in range(depth)))
            for width, hidden, depth in zip(
                preset.stage_widths, preset.stage_hidden, preset.stage_depths, strict=True
            )
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        (stem, stem_norm), (down_norm, down) = children(self.downsample_layers)
        quarter = self.stages[0](stem_norm(stem(images)))
        return quarter, self.stages[1](down(down_norm(quarter)))


class Backbone(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.cnn = ConvNeXt(preset)
        self.lin_4 = Linear(preset.stage_widths[0], preset.quarter_width, axes=2)
        self.lin_8 = Linear(preset.stage_widths[1], preset.width, axes=2)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, H, W, 1 or 3) to features at a quarter and an eighth of that size."""
        quarter, eighth = self.cnn(images)
        return self.lin_4(quarter), self.lin_8(eighth)


class PositionEncoding(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        widths = (2, *preset.position_widths)
        self.encoder = nn.ModuleList()
        for inputs, outputs in pairwise(widths):
            norm = nn.ModuleDict({"ln": LayerNorm(outputs)})
            self.encoder.extend([Linear(inputs, outputs, axes=2), norm, nn.GELU()])
        self.encoder.append(Linear(widths[-1], preset.width, axes=2))

    def forward(self, h: int, w: int, valid_size: Tensor) -> Tensor:
        """`valid_size` (B, 2) is each image's unpadded grid as (columns, rows). Gives (B, h, w, C)."""
        columns, rows = (torch.arange(n, device=valid_size.device) for n in (w, h))
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        half = valid_size[:, None, None] / 2
        layers = children(self.encoder)
        x = ((cells - half) / half.amax(-1, keepdim=True)).to(layers[0].weight.dtype)
        for projection, norm in zip(layers[0::3], layers[1::3], strict=False):
            x = F.gelu(norm["ln"](projection(x)))
        return layers[-1](x)
