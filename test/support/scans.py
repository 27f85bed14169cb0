"""Compares a scan kernel with the recurrence written out step by step in float64."""

import torch
import torch.nn.functional as F


def stepwise(u, step, decay, b, c, skip):
    delta, state, outputs = F.softplus(step), 0, []
    for t in range(u.shape[1]):
        state = (delta[:, t, :, None] * decay).exp() * state + (delta * u)[:, t, :, None] * b[:, t, None]
        outputs.append((state * c[:, t, None]).sum(-1) + skip * u[:, t])
    return torch.stack(outputs, 1)


def assert_scans_right(scan, batch, length, width, states, device="cpu"):
    """Values and all six gradients."""
    generator = torch.Generator().manual_seed(length)
    sequence, vectors = (batch, length, width), (batch, length, states)
    shapes = sequence, sequence, (width, states), vectors, vectors, (width,), sequence
    u, step, decay, b, c, skip, push = (torch.randn(shape, generator=generator) for shape in shapes)
    inputs = u, 3 * step - 2, -(decay - 2).exp(), b, c, skip
    results = []
    for function, kind in ((scan, dict(device=device)), (stepwise, dict(dtype=torch.float64))):
        own = [tensor.to(**kind, copy=True).requires_grad_() for tensor in inputs]
        y = function(*own)
        results.append([y, *torch.autograd.grad(y, own, push.to(y))])
    for found, true in zip(*results, strict=True):
        torch.testing.assert_close(
            found.cpu().double(), true, rtol=0, atol=1e-4 * true.abs().max().item() + 1e-6
        )
