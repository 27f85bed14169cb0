"""WovenMamba: a selective scan along the rows, then one along the columns."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wam_ros.model.layers import Depthwise, Linear, RMSNorm, Scan, masked
from wam_ros.model.presets import SEPARATOR_STEP, Preset

MASKED_STEP = -20.0  # the state passes over padding unchanged


class WovenMamba(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        inner, states, rank = preset.scan_width, preset.scan_states, preset.scan_rank
        self.split = [rank, states, states]
        self.vertical = preset.vertical_scan
        self.in_norm = RMSNorm(preset.width)
        self.in_proj = Linear(preset.width, 2 * inner, bias=False, axes=2)
        for axis in "hv" if self.vertical else "h":
            setattr(self, f"{axis}_conv", Depthwise(inner, 3))
            setattr(self, f"{axis}_x_proj", Linear(inner, rank + 2 * states, bias=False, axes=1))
            setattr(self, f"{axis}_dt_proj", Linear(rank, inner, axes=1))
            setattr(self, f"A_{axis}_log", nn.Parameter(torch.arange(1.0, states + 1).log().repeat(inner, 1)))
            setattr(self, f"{axis}_D", nn.Parameter(torch.ones(inner)))
        if self.vertical:
            self.mid_norm = RMSNorm(inner)
        self.out_proj = Linear(inner, preset.width, bias=False, axes=2)
        self.scan = Scan()

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """x: (B, h, w, C); mask: (B, h, w, 1), 0 on padding."""
        a, gate = self.expand(self.in_norm(x))
        y = self.weave(a, mask, "h")
        if self.vertical:
            y = self.weave(self.mid_norm(y), mask, "v")
        # y is zero on padding and out_proj has no bias, so the update needs no mask of its own.
        return self.out_proj(y * F.silu(gate), residual=x)

    def expand(self, normed: Tensor) -> tuple[Tensor, Tensor]:
        """What is scanned, and its gate."""
        a, gate = self.in_proj(normed).chunk(2, -1)
        return a, gate

    def parts(self, axis: str) -> list[Any]:
        names = "{}_conv", "{}_x_proj", "{}_dt_proj", "A_{}_log", "{}_D"
        return [getattr(self, name.format(axis)) for name in names]

    def weave(self, a: Tensor, mask: Tensor | None, axis: str) -> Tensor:
        """Scans an image as one sequence, in which a separator ends each line."""
        conv, x_proj, dt_proj, log_decay, skip = self.parts(axis)
        u = masked(F.silu(conv(masked(a, mask))), mask)
        lines = F.pad(u.transpose(1, 2) if axis == "v" else u, (0, 0, 0, 1))
        low_rank, b, c = x_proj(lines).split(self.split, -1)
        step = dt_proj(low_rank)
        step = step + F.pad(torch.zeros_like(step[0, 0, 1:, :1]), (0, 0, 0, 1), value=SEPARATOR_STEP)
        if mask is not None:
            padding = F.pad(mask.transpose(1, 2) if axis == "v" else mask, (0, 0, 0, 1), value=1) == 0
            step = step.masked_fill(padding, MASKED_STEP)
        y = self.scan(lines, step, -log_decay.float().exp(), b, c, skip)[:, :, :-1]
        return masked(y.transpose(1, 2) if axis == "v" else y, mask)
