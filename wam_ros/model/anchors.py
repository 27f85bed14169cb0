"""Anchor cross attention: windows are summarised by a few anchors, which attend to the other image's."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wam_ros.model import fused, ops
from wam_ros.model.presets import Preset
from wam_ros.model.woven_mamba import RMSNorm

WINDOW, STRIDE = 8, 4
_TINY_MASS = 64e-6


@dataclass(frozen=True)
class Anchors:
    """What one image contributes. N counts its windows, K the anchors of a window."""

    tokens: Tensor  # (B, N, K, C)
    spread: Tensor  # (B, N, 64, K): each anchor's share in the update of each cell
    occupied: Tensor | None  # (B, N) bool: windows with a valid cell


def to_windows(x: Tensor) -> Tensor:
    """(B, h, w, C) to (B, N, 64, C). A window is 2×2 blocks of 4×4 cells, listed block by block."""
    batch, h, w, channels = x.shape
    if h % STRIDE or w % STRIDE:
        x = F.pad(x, (0, 0, 0, -w % STRIDE, 0, -h % STRIDE))
    blocks = x.reshape(batch, -1, STRIDE, x.shape[2] // STRIDE, STRIDE * channels).transpose(2, 3).flatten(3)
    corners = blocks[:, :-1, :-1], blocks[:, :-1, 1:], blocks[:, 1:, :-1], blocks[:, 1:, 1:]
    return torch.stack(corners, 3).view(batch, -1, WINDOW * WINDOW, channels)


def sum_windows(windows: Tensor, h: int, w: int) -> Tensor:
    """The adjoint of `to_windows`: each cell's sum over the windows that contain it."""
    batch, channels = len(windows), windows.shape[-1]
    rows, columns = -(-h // STRIDE), -(-w // STRIDE)
    corners = windows.reshape(batch, rows - 1, columns - 1, 4, -1).unbind(3)
    blocks = F.pad(corners[0], (0, 0, 0, 1, 0, 1))
    blocks[:, :-1, 1:] += corners[1]
    blocks[:, 1:, :-1] += corners[2]
    blocks[:, 1:, 1:] += corners[3]
    cells = blocks.view(batch, rows, columns, STRIDE, -1).transpose(2, 3)
    return cells.reshape(batch, rows * STRIDE, columns * STRIDE, channels)[:, :h, :w]


class GeometryEncoder(nn.Module):
    """Describes where in its window an anchor's cells lie: their centre, spread and mass."""

    pos: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        ticks = torch.linspace(-1, 1, WINDOW)
        self.register_buffer("pos", torch.stack(torch.meshgrid(ticks, ticks, indexing="xy"), -1))
        self.proj = nn.Linear(6, width)

    def forward(self, assignment: Tensor) -> Tensor:
        """(B, N, 64, K) to (B, N, K, width)."""
        xi, eta = to_windows(self.pos[None])[0, 0].unbind(-1)
        powers = torch.stack([torch.ones_like(xi), xi, eta, xi * xi, eta * eta, xi * eta], -1)
        sums = (assignment.mT @ powers.to(assignment.dtype)).float()
        mass = sums[..., 0] + 1e-6
        whole, a, b, aa, bb, ab = (sums / mass[..., None]).unbind(-1)
        twice = 2 - whole  # central moments, where the weights sum to slightly under one
        moments = a, b, aa - twice * a * a, bb - twice * b * b, ab - twice * a * b, mass.log()
        return self.proj(torch.stack(moments, -1).to(self.proj.weight.dtype))


class CrossAttention(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.heads = preset.heads
        self.norm = RMSNorm(preset.width)
        self.qkv_proj = nn.Linear(preset.width, 3 * preset.width, bias=False)
        self.o_proj = nn.Linear(preset.width, preset.width, bias=False)

    def forward(self, anchors0: Anchors, anchors1: Anchors) -> tuple[Tensor, Tensor]:
        qkv0, qkv1 = (ops.linear(self.norm(own.tokens), self.qkv_proj) for own in (anchors0, anchors1))
        heard0, heard1 = (
            self._attend(qkv0, qkv1, anchors1.occupied),
            self._attend(qkv1, qkv0, anchors0.occupied),
        )
        return (
            ops.linear(heard0, self.o_proj, residual=anchors0.tokens),
            ops.linear(heard1, self.o_proj, residual=anchors1.tokens),
        )

    def _split(self, qkv: Tensor) -> Tensor:
        """Queries, keys and values as (3, B, K·heads, N, C/heads): anchor k meets only anchors k."""
        return qkv.unflatten(-1, (3, self.heads, -1)).permute(3, 0, 2, 4, 1, 5).flatten(2, 3)

    def _attend(self, own: Tensor, other: Tensor, occupied: Tensor | None) -> Tensor:
        if fused.applies(own, self.o_proj.in_features // self.heads, mask=occupied):
            return fused.attend(own, other, self.heads)
        allowed = None if occupied is None else occupied[:, None, None]
        _, keys, values = self._split(other)
        heard = F.scaled_dot_product_attention(self._split(own)[0], keys, values, allowed)
        return heard.transpose(1, 2).reshape(*own.shape[:3], -1)


class AnchorCrossAttention(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.cluster_temp = nn.Parameter(torch.tensor(0.5))
        self.overlap_weight_scale = nn.Parameter(torch.tensor(2.0))
        self.overlap_weight_bias = nn.Parameter(torch.tensor(-1.0))
        self.cluster_conv = nn.Conv2d(preset.width, preset.anchors, 1, bias=False)
        self.geo_encoder = GeometryEncoder(preset.geometry_width)
        self.anchor_proj = nn.Linear(2 * preset.width + preset.geometry_width, preset.width)
        self.cross_attn = CrossAttention(preset)
        self.delta_proj = nn.Linear(preset.width, preset.width)

    def _directions(self) -> Tensor:
        return self.cluster_conv.weight.flatten(1) / F.softplus(self.cluster_temp)

    def cluster(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Assigns each window's cells to its anchors (B, N, 64, K), and pools them raw and standardised."""
        cells = to_windows(ops.masked(x, mask).float())
        valid = to_windows(torch.ones_like(x[..., :1]) if mask is None else mask).float()
        count = valid.sum(2, keepdim=True).clamp(min=_TINY_MASS)
        mean = cells.sum(2, keepdim=True) / count
        variance = ((cells * cells).sum(2, keepdim=True) / count - mean * mean).clamp(min=0)
        scale = (variance + 1e-5).rsqrt()
        # Standardising is linear, so it is applied to the few directions and pools, not to the many cells.
        directions = self._directions() * scale
        logits = directions @ cells.mT - (directions * mean).sum(-1, keepdim=True)
        assignment = logits.softmax(2) * valid.mT
        mass = assignment.sum(-1, keepdim=True)
        raw = assignment @ cells / mass.clamp(min=_TINY_MASS)
        return assignment.mT, raw, (raw - mean * (mass / mass.clamp(min=_TINY_MASS))) * scale

    def gather(self, x: Tensor, mask: Tensor | None) -> Anchors:
        """The part that depends on one image alone."""
        if fused.applies(x, mask=mask):
            return self._gather_fused(x)
        assignment, raw, normed = self.cluster(x, mask)
        described = torch.cat([raw, normed, self.geo_encoder(assignment)], -1).to(x.dtype)
        entropy = -(assignment * (assignment + 1e-6).log()).sum(-1, keepdim=True)
        weight = torch.sigmoid(self.overlap_weight_scale * entropy + self.overlap_weight_bias)
        total = to_windows(sum_windows(weight, *x.shape[1:3])).clamp(min=1e-6)
        occupied = None if mask is None else to_windows(mask).sum((2, 3)) > 0
        return Anchors(
            ops.linear(described, self.anchor_proj), (assignment * (weight / total)).to(x.dtype), occupied
        )

    def _gather_fused(self, x: Tensor) -> Anchors:
        overlap = self.overlap_weight_scale.item(), self.overlap_weight_bias.item()
        pools, moments, spread = fused.gather_anchors(x, self._directions(), self.geo_encoder.pos, overlap)
        described = torch.cat([pools, self.geo_encoder.proj(moments)], -1)
        return Anchors(ops.linear(described, self.anchor_proj), spread, None)

    def forward(self, x0: Tensor, x1: Tensor, anchors0: Anchors, anchors1: Anchors) -> tuple[Tensor, Tensor]:
        heard0, heard1 = self.cross_attn(anchors0, anchors1)
        return self._scatter(x0, anchors0, heard0), self._scatter(x1, anchors1, heard1)

    def _scatter(self, x: Tensor, anchors: Anchors, heard: Tensor) -> Tensor:
        updates = ops.linear(heard, self.delta_proj)
        if fused.applies(x):
            return fused.scatter_anchors(x, anchors.spread, updates)
        return x + sum_windows(anchors.spread @ updates, *x.shape[1:3])
