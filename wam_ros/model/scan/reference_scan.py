"""The selective scan in plain torch, on any device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def scan(u: Tensor, step: Tensor, decay: Tensor, b: Tensor, c: Tensor, skip: Tensor) -> Tensor:
    """Steps through about √L chunks side by side, twice: for each chunk's end state, then for the output."""
    length = u.shape[1]
    span = math.isqrt(length) + 1

    def by_time(x: Tensor) -> tuple[Tensor, ...]:
        return F.pad(x.float(), (0, 0, 0, -length % span)).unflatten(1, (-1, span)).unbind(2)

    delta = F.softplus(step.float())
    deltas, drives, bs, cs = by_time(delta), by_time(delta * u), by_time(b), by_time(c)

    def advance(state: Tensor, t: int) -> Tensor:
        return (deltas[t][..., None] * decay).exp() * state + drives[t][..., None] * bs[t][:, :, None]

    ends = decay.new_zeros(())
    for t in range(span):
        ends = advance(ends, t)
    fades = (torch.stack(deltas).sum(0)[..., None] * decay).exp()
    entries = [torch.zeros_like(ends[:, 0])]
    for fade, end in zip(fades.unbind(1)[:-1], ends.unbind(1), strict=False):
        entries.append(fade * entries[-1] + end)
    state, outputs = torch.stack(entries, 1), []
    for t in range(span):
        state = advance(state, t)
        outputs.append((state * cs[t][:, :, None]).sum(-1))
    return (torch.stack(outputs, 2).flatten(1, 2)[:, :length] + skip * u).to(u.dtype)
