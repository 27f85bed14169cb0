"""Whole layers as single CPU kernels, on weights that are packed once.

A batch or a padded image takes the layer's ordinary path, through the smaller kernels.
"""

import math
from typing import Any

import torch
from torch import Tensor

from wam_ros.core.native import call
from wam_ros.model import anchors, fine_map, network, woven_mamba
from wam_ros.model.cpu_ops import fits, threads
from wam_ros.model.swapping import Replacement
from wam_ros.model.tuned import packing, training


class _Product:
    """activation(x weightᵀ + bias + residual)."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._panels, self._bias, self._shape = packing.panels(weight), bias, weight.flatten(1).shape

    def __call__(self, x: Tensor, gelu: bool = False, residual: Tensor | None = None) -> Tensor:
        (n, k), y = self._shape, x.new_empty(*x.shape[:-1], self._shape[0])
        residual = None if residual is None else residual.contiguous()
        call(
            "linear",
            x.contiguous(),
            self._panels,
            self._bias,
            residual,
            y,
            x.numel() // k,
            n,
            k,
            gelu,
            threads(),
        )
        return y


class Linear(training.Linear):
    def prepare(self) -> None:
        self._product = _Product(self.weight, self.bias)

    def forward(self, x: Tensor, gelu: bool = False, residual: Tensor | None = None) -> Tensor:
        return self._product(x, gelu, residual)


class Patches(training.Patches):
    def prepare(self) -> None:
        self._panels = packing.panels(self.matrix())

    def forward(self, x: Tensor) -> Tensor:
        (batch, h, w, channels), size = x.shape, self.kernel_size[0]
        y = x.new_empty(batch, h // size, w // size, self.out_channels)
        sizes = batch * h // size, w // size, size, channels, self.out_channels
        call("patches", x.contiguous(), self._panels, self.bias, y, *sizes, threads())
        return y


class Conv3x3(training.Conv3x3):
    def prepare(self) -> None:
        self._panels = packing.winograd_panels(self.weight)

    def forward(self, x: Tensor, more: Tensor | None = None, gelu: bool = True) -> Tensor:
        batch, h, w, channels = x.shape
        if batch > 1 or not fits(channels):
            return super().forward(x, more, gelu)
        y, second = x.new_empty(1, h, w, self.out_channels), None if more is None else more.contiguous()
        sizes = h, w, channels, self.in_channels - channels, self.out_channels
        call("winograd", x.contiguous(), second, self._panels, self.bias, y, *sizes, gelu, threads())
        return y


class Block(training.Block):
    def prepare(self) -> None:
        first, second = self.pwconv1, self.pwconv2
        self._packed = (
            *(packing.taps(self.dwconv.weight), self.dwconv.bias),
            # The normalisation's own gain and offset fold into the layer after it.
            *(packing.panels(first.weight * self.norm.weight), first.bias + first.weight @ self.norm.bias),
            self.grn.gamma,
            *(packing.panels(second.weight), second.bias + second.weight @ self.grn.beta.flatten()),
        )

    def forward(self, x: Tensor) -> Tensor:
        if len(x) > 1:
            return super().forward(x)
        (_, h, w, channels), wide, y = x.shape, self.pwconv1.out_features, x.new_empty(x.shape)
        tensors = x.contiguous(), *self._packed, packing.scratch(h * w * wide), y
        call("convnext_block", *tensors, h, w, channels, wide, self.norm.eps, threads())
        return y


class Upsample(Replacement, fine_map.Upsample):
    @classmethod
    def suits(cls, module: Any) -> bool:
        return fits(module.conv.depthwise.in_channels, module.norm.num_channels)

    def prepare(self) -> None:
        by_row = self.conv.pointwise.weight.view(self.norm.num_channels, 2, 2, -1).permute(1, 2, 0, 3)
        halves = (packing.panels(half.flatten(0, 1)) for half in by_row)
        self._packed = packing.taps(self.conv.depthwise.weight), *halves, self.norm.weight, self.norm.bias

    def forward(self, x: Tensor) -> Tensor:
        (batch, h, w, inputs), norm = x.shape, self.norm
        if batch > 1:
            return super().forward(x)
        y = x.new_empty(1, 2 * h, 2 * w, norm.num_channels)
        sizes = h, w, inputs, norm.num_channels, norm.num_groups
        call("upsample", x.contiguous(), *self._packed, y, *sizes, norm.eps, threads())
        return y


class WovenMamba(Replacement, woven_mamba.WovenMamba):
    @classmethod
    def suits(cls, module: Any) -> bool:
        return module.scan.kernel == "cpu" and fits(module.out_proj.in_features)

    def prepare(self) -> None:
        self._halves = [_Product(half) for half in self.in_proj.weight.chunk(2)]
        self._packed = {}
        for axis in "hv" if self.vertical else "h":
            conv, x_proj, dt_proj, log_decay, skip = self.parts(axis)
            self._packed[axis] = (
                *(packing.taps(conv.weight), conv.bias, packing.panels(x_proj.weight)),
                *(dt_proj.weight.flatten(1).T.contiguous(), dt_proj.bias),
                *((-log_decay.exp() / math.log(2)).T.contiguous(), skip),
            )

    def expand(self, normed: Tensor) -> tuple[Tensor, Tensor]:
        return self._halves[0](normed), self._halves[1](normed)

    def weave(self, a: Tensor, mask: Tensor | None, axis: str) -> Tensor:
        if len(a) > 1 or mask is not None:
            return super().weave(a, mask, axis)
        y, sizes = a.new_empty(a.shape), (*a.shape[1:], *self.split[:2])
        call(
            "weave",
            a.contiguous(),
            *self._packed[axis],
            y,
            *sizes,
            axis == "v",
            woven_mamba.SEPARATOR_STEP,
            threads(),
        )
        return y


class CrossAttention(Replacement, anchors.CrossAttention):
    @classmethod
    def suits(cls, module: Any) -> bool:
        return fits(module.o_proj.in_features // module.heads)

    def attend(self, own: Tensor, other: Tensor, occupied: Tensor | None) -> Tensor:
        batch, windows, count, width = own.shape
        if batch > 1 or occupied is not None:
            return super().attend(own, other, occupied)
        heard, sizes = own.new_empty(1, windows, count, width // 3), (windows, other.shape[1], count)
        call("attend", own, other, heard, *sizes, self.heads, width // 3 // self.heads, threads())
        return heard


class AnchorCrossAttention(Replacement, anchors.AnchorCrossAttention):
    @classmethod
    def suits(cls, module: Any) -> bool:
        return fits(module.delta_proj.in_features)

    def prepare(self) -> None:
        self._packed = self.directions(), self.geo_encoder.pos
        self._overlap = self.overlap_weight_scale.item(), self.overlap_weight_bias.item()

    def gather(self, x: Tensor, mask: Tensor | None) -> anchors.Anchors:
        batch, h, w, channels = x.shape
        if batch > 1 or mask is not None:
            return super().gather(x, mask)
        windows, count = ((h - 1) // 4) * ((w - 1) // 4), self.cluster_conv.out_features
        pools, moments = x.new_empty(1, windows, count, 2 * channels), x.new_empty(1, windows, count, 6)
        spread = x.new_empty(1, windows, 64, count)
        tensors = x.contiguous(), *self._packed, pools, moments, spread
        call("gather_anchors", *tensors, h, w, channels, count, *self._overlap, threads())
        described = torch.cat([pools, self.geo_encoder.proj(moments)], -1)
        return anchors.Anchors(self.anchor_proj(described), spread, None)

    def scatter(self, x: Tensor, spread: Tensor, updates: Tensor) -> Tensor:
        if len(x) > 1:
            return super().scatter(x, spread, updates)
        y = x.new_empty(x.shape)
        tensors = x.contiguous(), spread.contiguous(), updates.contiguous(), y
        call("scatter_anchors", *tensors, *x.shape[1:], spread.shape[-1], threads())
        return y


class CoarseProjection(Replacement, network.CoarseProjection):
    @classmethod
    def suits(cls, module: Any) -> bool:
        return fits(module.in_proj.out_features)

    def prepare(self) -> None:
        self._product = _Product(self.in_proj.weight * self.scale, self.in_proj.bias * self.scale)

    def forward(self, x: Tensor) -> Tensor:
        return self._product(x.flatten(1, 2))


LAYERS = (
    *(Linear, Patches, Conv3x3, Block, Upsample),
    *(WovenMamba, CrossAttention, AnchorCrossAttention, CoarseProjection),
)
