"""Coarse matching: which cells pair up. The similarity matrix is never stored whole."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from wam_ros.core.native import call
from wam_ros.matching.coarse_probe import OneWay, coarse_kernel
from wam_ros.model import ops
from wam_ros.model.presets import MatchingRules
from wam_ros.model.scan import active_kernel

_BORDER_CELLS = 2
_TILE_ELEMENTS = 2**24

Partners = tuple[Tensor, Tensor]  # for each row, then each column: the best partner, and its probability


@dataclass(frozen=True)
class Candidates:
    """A list whose length depends on the grids alone."""

    cells: Tensor  # (N, 2) flat indices in the two grids
    confidence: Tensor  # (N,), 0 where the entry is no match


def one_way(own: Tensor, other: Tensor, rival: float | None) -> Partners:
    """Each row's best partner and its probability."""
    return choose_one_way(own.device, own.dtype, own.shape[1])(own, other, rival)


def choose_one_way(device: torch.device, dtype: torch.dtype, width: int) -> OneWay:
    """The first call for a GPU probes it, so that call must come before any graph is recorded."""
    if device.type == "cuda" and dtype is torch.float16 and active_kernel(device) == "triton":
        return coarse_kernel(device, width, plain_one_way)
    return plain_one_way


def plain_one_way(own: Tensor, other: Tensor, rival: float | None) -> Partners:
    indices, probabilities = [], []
    for tile in own.split(max(1, _TILE_ELEMENTS // len(other))):
        scores = tile.float() @ other.float().T
        best, index = scores.max(1)
        total = scores.sub_(best[:, None]).clamp_(min=-60).exp_().sum(1)
        indices.append(index)
        probabilities.append(1 / (total if rival is None else total + (rival - best).exp()))
    return torch.cat(indices), torch.cat(probabilities)


def best_partners(f0: Tensor, f1: Tensor, rules: MatchingRules) -> Partners:
    """The row and column softmaxes' maxima for descriptors (n0, C) and (n1, C)."""
    rival = rules.no_match_logit
    if not ops.compiled_inference(f0):
        rows, columns = one_way(f0, f1, rival), one_way(f1, f0, rival)
        return torch.cat([rows[0], columns[0]]), torch.cat([rows[1], columns[1]])
    index, probability = torch.empty(len(f0) + len(f1), dtype=torch.int64), f0.new_empty(len(f0) + len(f1))
    tensors = f0.contiguous(), F.pad(f1, (0, 0, 0, -len(f1) % 64)).contiguous(), index, probability
    settings = rival is not None, float(rival or 0), float(rules.coarse_threshold), torch.get_num_threads()
    call("best_partners", *tensors, len(f0), len(f1), f0.shape[1], *settings)
    return index, probability


def find_candidates(
    f0: Tensor, f1: Tensor, valid0: tuple[int, int], valid1: tuple[int, int], rules: MatchingRules
) -> Candidates:
    """Descriptors are (h, w, C), of which the top left `valid` (rows, columns) are no padding."""
    (h0, w0), (h1, w1) = valid0, valid1
    index, probability = best_partners(f0[:h0, :w0].flatten(0, 1), f1[:h1, :w1].flatten(0, 1), rules)
    counts = [h0 * w0, h1 * w1]
    (of_row, of_column), (row_p, column_p) = index.split(counts), probability.split(counts)
    rows, columns = (torch.arange(count, device=index.device) for count in counts)
    mutual = of_column[of_row] == rows
    confidence = torch.maximum(row_p, column_p[of_row] * mutual)
    if rules.mutual:
        i, j, confidence = rows, of_row, confidence * mutual
    else:
        i, j = torch.cat([rows, of_column]), torch.cat([of_row, columns])
        confidence = torch.cat([confidence, column_p * (of_row[of_column] != columns)])
    keep, cells = confidence > rules.coarse_threshold, []
    for flat, (h, w), grid in ((i, valid0, f0), (j, valid1, f1)):
        row, column = flat // w, flat % w
        keep &= (
            (torch.minimum(row, column) >= _BORDER_CELLS)
            & (row < h - _BORDER_CELLS)
            & (column < w - _BORDER_CELLS)
        )
        cells.append(row * grid.shape[1] + column)
    return Candidates(torch.stack(cells, 1), confidence * keep)
