"""The selective scan by the fused, vectorised, threaded CPU kernel."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wam_ros.core.native import call
from wam_ros.model import cpu_ops


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        u, decay = inputs[0], inputs[2]
        y = torch.empty_like(u)
        history = u.new_empty(*u.shape[:2], *decay.shape) if any(ctx.needs_input_grad) else None
        call("scan", *inputs, y, history, *u.shape, len(decay), cpu_ops.threads())
        ctx.save_for_backward(*inputs, history)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> cpu_ops.Gradients:
        saved = u, _, decay, b, _, skip, _ = ctx.saved_tensors
        to_u, to_step, to_b, to_c = (torch.empty_like(like) for like in (u, u, b, b))
        to_decay, to_skip = u.new_zeros(len(u), *decay.shape), u.new_zeros(len(u), len(skip))
        outputs = to_u, to_step, to_decay, to_b, to_c, to_skip
        call(
            "scan_backward", *saved, gradient.contiguous(), *outputs, *u.shape, len(decay), cpu_ops.threads()
        )
        return to_u, to_step, to_decay.sum(0), to_b, to_c, to_skip.sum(0)


def scan(u: Tensor, step: Tensor, decay: Tensor, b: Tensor, c: Tensor, skip: Tensor) -> Tensor:
    if spare := -len(skip) % 16:
        wide_u, wide_step, wide_skip = (F.pad(tensor, (0, spare)) for tensor in (u, step, skip))
        return scan(wide_u, wide_step, F.pad(decay, (0, 0, 0, spare)), b, c, wide_skip)[..., :-spare]
    inputs = (tensor.float().contiguous() for tensor in (u, step, decay.T, b, c, skip))
    return cpu_ops.run(_Scan, *inputs).to(u.dtype)
