"""The whole network, in the stages that training and matching share. Attribute names are the checkpoint's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wam_ros.model.anchors import AnchorCrossAttention, Anchors
from wam_ros.model.backbone import Backbone, PositionEncoding
from wam_ros.model.fine_map import FineMap
from wam_ros.model.fine_matching import FineMatching, Mixer
from wam_ros.model.layers import Linear, RMSNorm
from wam_ros.model.presets import TEMPERATURE, Preset
from wam_ros.model.woven_mamba import WovenMamba


@dataclass(frozen=True)
class Features:
    """All that the network computes from one image alone."""

    quarter: Tensor  # (B, 2h, 2w, C)
    coarse: Tensor  # (B, h, w, C), after the first WovenMamba
    anchors: Anchors | None
    mask: Tensor | None  # (B, h, w, 1), 0 on padding

    def tensors(self) -> list[Tensor]:
        anchors = vars(self.anchors).values() if self.anchors else ()
        return [tensor for tensor in (self.quarter, self.coarse, self.mask, *anchors) if tensor is not None]

    @classmethod
    def of(cls, tensors: Sequence[Tensor]) -> "Features":
        """The inverse of `tensors`. A mask brings the anchors' `occupied` with it."""
        quarter, coarse, *rest = tensors
        if len(rest) % 2 or len(rest) == 4:
            return cls(quarter, coarse, Anchors(*rest[1:]) if rest[1:] else None, rest[0])
        return cls(quarter, coarse, Anchors(rest[0], rest[1], None) if rest else None, None)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Features":
        anchors = self.anchors
        if anchors:
            occupied = None if anchors.occupied is None else change(anchors.occupied)
            anchors = Anchors(change(anchors.tokens), change(anchors.spread), occupied)
        mask = None if self.mask is None else change(self.mask)
        return Features(change(self.quarter), change(self.coarse), anchors, mask)


class FeedForward(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.norm = RMSNorm(preset.width)
        self.fc1 = Linear(preset.width, preset.ffn_hidden, axes=2)
        self.fc2 = Linear(preset.ffn_hidden, preset.width, axes=2)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        hidden = self.fc1(self.norm(x), gelu=True)
        if mask is None:
            return self.fc2(hidden, residual=x)
        return x + mask * self.fc2(hidden)


class _SwitchedOff(nn.Module):
    """Keeps an ablated layer's place, so that the others keep their keys."""

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return x


class Context(nn.Module):
    """Rounds of WovenMamba, anchor cross attention and a feed-forward layer."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for _ in range(preset.rounds):
            self.layers.append(WovenMamba(preset) if preset.woven_mamba else _SwitchedOff())
            self.layers.append(AnchorCrossAttention(preset) if preset.anchor_attention else _SwitchedOff())
            self.layers.append(FeedForward(preset))

    def weave(self, x: Tensor, mask: Tensor | None, start: int = 0) -> tuple[Tensor, Anchors | None]:
        """A round's work on one image."""
        x, attention = self.layers[start](x, mask), self.layers[start + 1]
        return x, attention.gather(x, mask) if isinstance(attention, AnchorCrossAttention) else None

    def forward(self, features0: Features, features1: Features) -> tuple[Tensor, Tensor]:
        x0, anchors0, mask0 = features0.coarse, features0.anchors, features0.mask
        x1, anchors1, mask1 = features1.coarse, features1.anchors, features1.mask
        for start in range(0, len(self.layers), 3):
            if start:
                (x0, anchors0), (x1, anchors1) = self.weave(x0, mask0, start), self.weave(x1, mask1, start)
            if anchors0 is not None:
                x0, x1 = self.layers[start + 1](x0, x1, anchors0, anchors1)
            x0, x1 = self.layers[start + 2](x0, mask0), self.layers[start + 2](x1, mask1)
        return x0, x1


class CoarseProjection(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.in_proj = Linear(preset.width, preset.width)
        self.scale = (preset.width * TEMPERATURE) ** -0.5

    def forward(self, x: Tensor) -> Tensor:
        """(B, h, w, C) to descriptors (B, hw, C), scaled so that their dot product is the similarity."""
        return self.in_proj(x.flatten(1, 2)) * self.scale


class WovenAnchorMatcher(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.preset = preset
        self.backbone = Backbone(preset)
        self.kenc = PositionEncoding(preset)
        self.wam = Context(preset)
        self.coarse_matching = CoarseProjection(preset)
        self.inter_fpn = FineMap(preset)
        self.fine_enc = Mixer(preset)
        self.fine_matching = FineMatching(preset)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Grey levels 0 to 255, (B, H, W, 1 or 3), to the network's input."""
        x = pixels.float()
        if self.preset.input_channels == 3:
            channels = x.expand(-1, -1, -1, 3).unbind(-1)
            statistics = zip(channels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), strict=True)
            return torch.stack([(channel / 255 - mean) / std for channel, mean, std in statistics], -1)
        x = x - x.mean((1, 2, 3), keepdim=True)
        return x / (x.square().mean((1, 2, 3), keepdim=True).sqrt() + 2)

    def position(self, h: int, w: int, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            device = self.coarse_matching.in_proj.weight.device
            return self.kenc(h, w, torch.tensor([[w, h]], device=device))
        return self.kenc(h, w, torch.cat([mask[:, 0].sum(1), mask[:, :, 0].sum(1)], 1).float())

    def encode(self, images: Tensor, mask: Tensor | None = None, position: Tensor | None = None) -> Features:
        """Normalised images whose sides are multiples of 8. `position` saves computing it again."""
        quarter, eighth = self.backbone(images)
        if position is None:
            position = self.position(eighth.shape[1], eighth.shape[2], mask)
        return Features(quarter, *self.wam.weave(eighth + position, mask), mask)
