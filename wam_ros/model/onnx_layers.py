"""The layers that an ONNX graph writes in another way than torch does."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wam_ros.model import layers
from wam_ros.model.swapping import Replacement

OPSET = 17

# Tensors are (length, lines, ...). All lines advance side by side, twice: for the state in which each ends,
# and, once those are chained, for the output. The steps are one line's length, not the whole image's.
SCAN_FUNCTION = f"""
<domain: "wam", opset_import: ["" : {OPSET}]>
SelectiveScan (delta, drive, b, c, decay, fades, zeros, zero) => (y) {{
  ends = Scan <num_scan_inputs = 3, body = to_ends (state, d, x, bt) => (next) {{
    exponent = Mul (d, decay)
    fade = Exp (exponent)
    kept = Mul (fade, state)
    added = Mul (x, bt)
    next = Add (kept, added)
  }}> (zeros, delta, drive, b)
  last, entries = Scan <num_scan_inputs = 2, body = chain (entry, whole_fade, end) => (following, seen) {{
    carried = Mul (whole_fade, entry)
    following = Add (carried, end)
    seen = Identity (entry)
  }}> (zero, fades, ends)
  states, y = Scan <num_scan_inputs = 4, body = to_outputs (state2, d2, x2, bt2, ct) => (next2, output) {{
    exponent2 = Mul (d2, decay)
    fade2 = Exp (exponent2)
    kept2 = Mul (fade2, state2)
    added2 = Mul (x2, bt2)
    next2 = Add (kept2, added2)
    output = MatMul (ct, next2)
  }}> (entries, delta, drive, b, c)
}}
"""


class _Opaque(torch.autograd.Function):
    """The tracer keeps it as one call of `SCAN_FUNCTION`, and needs only its result's shape."""

    @staticmethod
    def forward(ctx: Any, delta: Tensor, *rest: Tensor) -> Tensor:
        return torch.zeros_like(delta)

    @staticmethod
    def symbolic(graph: Any, delta: Any, *rest: Any) -> Any:
        return graph.op("wam::SelectiveScan", delta, *rest).setType(delta.type())


class Scan(Replacement, layers.Scan):
    """For one image, and for export only."""

    def forward(self, u: Tensor, step: Tensor, decay: Tensor, b: Tensor, c: Tensor, skip: Tensor) -> Tensor:
        def by_time(x: Tensor) -> Tensor:
            return x[0].transpose(0, 1).unsqueeze(2)

        delta, decay = by_time(F.softplus(step)), decay.transpose(0, 1)
        fades = (delta.sum(0) * decay).exp()  # (lines, states, channels)
        inputs = delta, delta * by_time(u), by_time(b).transpose(2, 3), by_time(c), decay, fades
        y = _Opaque.apply(*inputs, torch.zeros_like(fades), torch.zeros_like(decay))
        return y[:, :, 0].transpose(0, 1).unsqueeze(0) + skip * u


class RMSNorm(Replacement, layers.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        return x / ((x * x).mean(-1, keepdim=True) + self.eps).sqrt() * self.weight


LAYERS = (Scan, RMSNorm)
