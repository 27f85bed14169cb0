"""WovenMamba: a selective scan along the rows, then one along the columns."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wam_ros.model import fused, ops
from wam_ros.model.presets import Preset
from wam_ros.model.scan import active_kernel, selective_scan

SEPARATOR_STEP = 6.0  # added before softplus, so that the state fades between lines
MASKED_STEP = -20.0  # the state passes over padding unchanged


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.weight)


class WovenMamba(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        inner, states, rank = preset.scan_width, preset.scan_states, preset.scan_rank
        self.split = [rank, states, states]
        self.vertical = preset.vertical_scan
        self.in_norm = RMSNorm(preset.width)
        self.in_proj = nn.Conv2d(preset.width, 2 * inner, 1, bias=False)
        for axis in "hv" if self.vertical else "h":
            setattr(self, f"{axis}_conv", nn.Conv2d(inner, inner, 3, padding=1, groups=inner))
            setattr(self, f"{axis}_x_proj", nn.Conv1d(inner, rank + 2 * states, 1, bias=False))
            setattr(self, f"{axis}_dt_proj", nn.Conv1d(rank, inner, 1))
            setattr(self, f"A_{axis}_log", nn.Parameter(torch.arange(1.0, states + 1).log().repeat(inner, 1)))
            setattr(self, f"{axis}_D", nn.Parameter(torch.ones(inner)))
        if self.vertical:
            self.mid_norm = RMSNorm(inner)
        self.out_proj = nn.Conv2d(inner, preset.width, 1, bias=False)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """x: (B, h, w, C); mask: (B, h, w, 1), 0 on padding."""
        normed = self.in_norm(x)
        a, gate = (ops.affine(normed, half) for half in self.in_proj.weight.flatten(1).chunk(2))
        y = self._scan(a, mask, "h")
        if self.vertical:
            y = self._scan(self.mid_norm(y), mask, "v")
        # y is zero on padding and out_proj has no bias, so the update needs no mask of its own.
        return ops.linear(y * F.silu(gate), self.out_proj, residual=x)

    def _scan(self, a: Tensor, mask: Tensor | None, axis: str) -> Tensor:
        """Scans an image as one sequence, in which a separator ends each line."""
        conv, x_proj, dt_proj = (getattr(self, f"{axis}_{name}") for name in ("conv", "x_proj", "dt_proj"))
        log_decay, skip = getattr(self, f"A_{axis}_log"), getattr(self, f"{axis}_D")
        if fused.applies(a, mask=mask) and active_kernel(a.device) == "cpu":
            weights = [conv.weight, conv.bias, x_proj.weight, dt_proj.weight, dt_proj.bias, log_decay, skip]
            return fused.weave(a, weights, self.split[0], self.split[1], axis == "v", SEPARATOR_STEP)
        u = ops.masked(F.silu(ops.depthwise(ops.masked(a, mask), conv)), mask)
        lines = F.pad(u.transpose(1, 2) if axis == "v" else u, (0, 0, 0, 1))
        low_rank, b, c = ops.linear(lines, x_proj).split(self.split, -1)
        step = ops.linear(low_rank, dt_proj)
        step[:, :, -1] += SEPARATOR_STEP
        if mask is not None:
            padding = F.pad(mask.transpose(1, 2) if axis == "v" else mask, (0, 0, 0, 1), value=1) == 0
            step = step.masked_fill(padding, MASKED_STEP)
        decay = -log_decay.float().exp()
        sequence, step, b, c = (tensor.flatten(1, 2) for tensor in (lines, step, b, c))
        y = selective_scan(sequence, step, decay, b, c, skip).view_as(lines)[:, :, :-1]
        return ops.masked(y.transpose(1, 2) if axis == "v" else y, mask)
