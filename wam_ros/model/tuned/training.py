"""Layers on the compiled CPU kernels that have a backward pass."""

from typing import Any

import torch
from torch import Tensor

from wam_ros.model import backbone, cpu_ops, layers
from wam_ros.model.cpu_ops import Activation, run
from wam_ros.model.swapping import Replacement


class ByWeight(Replacement):
    """Suits a layer whose outputs fill the kernels' vectors."""

    @classmethod
    def suits(cls, module: Any) -> bool:
        return cpu_ops.fits(len(module.weight))


class Linear(ByWeight, layers.Linear):
    def forward(self, x: Tensor, gelu: bool = False, residual: Tensor | None = None) -> Tensor:
        return run(cpu_ops.Affine, x, self.weight.flatten(1), self.bias, residual, Activation(gelu))


class Patches(ByWeight, layers.Patches):
    def forward(self, x: Tensor) -> Tensor:
        return run(cpu_ops.Affine, self.cut(x), self.matrix(), self.bias, None, Activation.IDENTITY)


class Depthwise(ByWeight, layers.Depthwise):
    def forward(self, x: Tensor) -> Tensor:
        return run(cpu_ops.Depthwise, x, self.weight, self.bias)


class Conv3x3(Replacement, layers.Conv3x3):
    @classmethod
    def suits(cls, module: Any) -> bool:
        return cpu_ops.fits(module.in_channels, module.out_channels)

    def forward(self, x: Tensor, more: Tensor | None = None, gelu: bool = True) -> Tensor:
        return run(cpu_ops.Conv3x3, layers.joined(x, more), self.weight, self.bias, Activation(gelu))


class LayerNorm(ByWeight, layers.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return run(cpu_ops.Norm, x, self.weight, self.bias, self.eps)


class RMSNorm(ByWeight, layers.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return run(cpu_ops.Norm, x, self.weight, None, self.eps)


class Block(Replacement, backbone.Block):
    @classmethod
    def suits(cls, module: Any) -> bool:
        return cpu_ops.fits(*module.pwconv2.weight.shape)

    def contract(self, hidden: Tensor, residual: Tensor) -> Tensor:
        weight, gamma = self.pwconv2.weight, self.grn.gamma.flatten()
        bias = torch.addmv(self.pwconv2.bias, weight, self.grn.beta.flatten())
        return run(cpu_ops.ResponseNormLinear, hidden, gamma, weight, bias, residual)


LAYERS = (Linear, Patches, Depthwise, Conv3x3, LayerNorm, RMSNorm, Block)
