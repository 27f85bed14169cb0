"""The compiled CPU kernels as differentiable torch functions."""

import enum
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wam_ros.core.native import call, strided

Gradients = tuple[Tensor | None, ...]
threads = torch.get_num_threads


class Activation(enum.IntEnum):
    IDENTITY = 0
    GELU = 1
    EXP = 2


class _NoGraph:
    """Stands in for autograd's context when nothing is recorded."""

    needs_input_grad = (False,)

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        pass


def fits(*widths: int) -> bool:
    """Whether the kernels take these channel counts."""
    return not any(width % 16 for width in widths)


def run(function: Any, *arguments: Any) -> Tensor:
    if torch.is_grad_enabled():
        return function.apply(*arguments)
    return function.forward(_NoGraph(), *arguments)


def _gemm(
    a: Tensor,
    b: Tensor,
    out: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: Activation = Activation.IDENTITY,
    slope: Tensor | None = None,
) -> Tensor:
    """out = activation(a b + bias + residual). All but the matrix b are contiguous."""
    k, n = b.shape
    call(
        "gemm",
        a,
        strided(b),
        bias,
        residual,
        out,
        slope,
        a.numel() // k,
        n,
        k,
        k,
        *b.stride(),
        activation,
        threads(),
    )
    return out


def weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    """gradientᵀ x, summed over all leading axes."""
    m, n = gradient.shape[-1], x.shape[-1]
    if n % 16:
        return weight_gradient(x, gradient).T
    out = x.new_zeros(m, n)
    call("gemm_transposed", gradient, x, out, m, n, x.numel() // n, m, threads())
    return out


def channel_sums(x: Tensor, channels: int) -> Tensor:
    """(2, C): each channel's sum and sum of squares."""
    sums = x.new_zeros(2, channels)
    call("channel_sums", x, sums, x.numel() // channels, channels, threads())
    return sums


def _slope(ctx: Any, y: Tensor, activation: Activation) -> Tensor | None:
    """Where the activation's derivative is kept."""
    if activation is Activation.IDENTITY or not any(ctx.needs_input_grad):
        return None
    return y if activation is Activation.EXP else torch.empty_like(y)


class Affine(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        residual: Tensor | None,
        activation: Activation,
    ) -> Tensor:
        x, y = x.contiguous(), x.new_empty(*x.shape[:-1], len(weight))
        slope = _slope(ctx, y, activation)
        ctx.save_for_backward(x, weight, slope)
        residual = None if residual is None else residual.expand_as(y).contiguous()
        return _gemm(x, weight.T, y, None if bias is None else bias.contiguous(), residual, activation, slope)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        x, weight, slope = ctx.saved_tensors
        gradient = (gradient if slope is None else gradient * slope).contiguous()
        to_x = None
        if ctx.needs_input_grad[0]:
            to_x = gradient @ weight if x.shape[-1] % 16 else _gemm(gradient, weight, torch.empty_like(x))
        return (
            to_x,
            weight_gradient(gradient, x) if ctx.needs_input_grad[1] else None,
            channel_sums(gradient, len(weight))[0] if ctx.needs_input_grad[2] else None,
            gradient if ctx.needs_input_grad[3] else None,
            None,
        )


class ResponseNormLinear(torch.autograd.Function):
    """The normalisation is a gain for each image and channel, so it is folded into the weight."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gamma: Tensor, weight: Tensor, bias: Tensor, residual: Tensor) -> Tensor:
        x, residual = x.contiguous(), residual.contiguous()
        strength = torch.stack([channel_sums(image, len(gamma))[1] for image in x]).sqrt_()
        mean = strength.mean(1, keepdim=True) + 1e-6
        gain = 1 + gamma * strength / mean
        y = torch.empty_like(residual)
        for i, folded in enumerate(weight * gain[:, None]):
            _gemm(x[i], folded.T, y[i], bias, residual[i])
        ctx.save_for_backward(x, gamma, weight, strength, mean, gain)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        x, gamma, weight, strength, mean, gain = ctx.saved_tensors
        gradient = gradient.contiguous()
        to_folded = torch.stack([weight_gradient(*pair) for pair in zip(gradient, x, strict=True)])
        to_gain = (to_folded * weight).sum(1)
        to_ratio = to_gain * gamma / mean
        to_strength = to_ratio - (to_ratio * strength).mean(1, keepdim=True) / mean
        to_x = x * (to_strength / strength.clamp(min=1e-12))[:, None, None]
        for i, folded in enumerate(weight * gain[:, None]):
            _gemm(gradient[i], folded, to_x[i], residual=to_x[i])
        to_gamma, to_weight = (to_gain * strength / mean).sum(0), (to_folded * gain[:, None]).sum(0)
        return to_x, to_gamma, to_weight, channel_sums(gradient, len(weight))[0], gradient


class Conv3x3(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation) -> Tensor:
        x, y = x.contiguous(), x.new_empty(*x.shape[:-1], len(weight))
        slope = _slope(ctx, y, activation)
        ctx.save_for_backward(x, weight, slope)
        kernel = weight.permute(2, 3, 1, 0).contiguous()
        call("conv3x3", x, kernel, bias, y, slope, *x.shape, len(weight), activation, threads())
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        x, weight, slope = ctx.saved_tensors
        gradient = (gradient if slope is None else gradient * slope).contiguous()
        outputs, inputs = weight.shape[:2]
        to_x, to_weight = torch.empty_like(x), x.new_zeros(3, 3, inputs, outputs)
        mirrored = weight.flip(2, 3).permute(2, 3, 0, 1).contiguous()
        call("conv3x3", gradient, mirrored, None, to_x, None, *gradient.shape, inputs, 0, threads())
        padded = F.pad(x, (0, 0, 1, 1, 1, 1)).contiguous()
        call("conv3x3_weight_gradient", padded, gradient, to_weight, *x.shape, outputs, threads())
        to_bias = channel_sums(gradient, outputs)[0] if ctx.needs_input_grad[2] else None
        return to_x, to_weight.permute(3, 2, 0, 1), to_bias, None


def _convolve_depthwise(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    y = x.new_empty(x.shape)
    call("depthwise", x, kernel, bias, y, *x.shape, len(kernel), threads())
    return y


class Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, kernel = x.contiguous(), weight[:, 0].permute(1, 2, 0).contiguous()
        ctx.save_for_backward(x, kernel)
        return _convolve_depthwise(x, kernel, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        x, kernel = ctx.saved_tensors
        gradient, to_kernel = gradient.contiguous(), torch.zeros_like(kernel)
        call("depthwise_weight_gradient", x, gradient, to_kernel, *x.shape, len(kernel), threads())
        to_bias = channel_sums(gradient, x.shape[-1])[0] if ctx.needs_input_grad[2] else None
        return (
            _convolve_depthwise(gradient, kernel.flip(0, 1), None),
            to_kernel.permute(2, 0, 1)[:, None],
            to_bias,
        )


class Norm(torch.autograd.Function):
    """Layer normalisation, or RMS normalisation where there is no bias."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
        x, y, rows = x.contiguous(), x.new_empty(x.shape), x.numel() // len(weight)
        moments = x.new_empty(rows, 2) if any(ctx.needs_input_grad) else None
        ctx.save_for_backward(x, weight, bias, moments)
        call("norm", x, weight, bias, y, moments, rows, len(weight), epsilon, threads())
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        x, weight, bias, moments = ctx.saved_tensors
        to_x, to_parameters = torch.empty_like(x), x.new_zeros(2, len(weight))
        sizes = len(moments), len(weight), bias is not None
        call("norm_backward", x, weight, moments, gradient.contiguous(), to_x, to_parameters, *sizes)
        return to_x, to_parameters[0], None if bias is None else to_parameters[1], None
