"""Coarse matching: which cells pair up. The similarity matrix is never stored whole."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from wam_ros.matching.coarse_probe import OneWay
from wam_ros.model.fused import layers
from wam_ros.model.presets import BORDER_CELLS, CELL_PX, MatchingRules
from wam_ros.model.tuned.inference import on_tensors

_TILE_ELEMENTS = 2**24

Partners = tuple[Tensor, Tensor]  # for each row, then each column: the best partner, and its probability


@dataclass(frozen=True)
class Candidates:
    """A list whose length depends on the grids alone."""

    cells: Tensor  # (N, 2) flat indices in the two grids
    confidence: Tensor  # (N,), 0 where the entry is no match


def best_of(scores: Tensor, axis: int, rival: float | None) -> Partners:
    """Where the softmax along that axis is largest, and its value there."""
    best, index = scores.max(axis)
    total = (scores - best.unsqueeze(axis)).clamp_(min=-60).exp_().sum(axis)
    return index, 1 / (total if rival is None else total + (rival - best).exp())


def plain_one_way(own: Tensor, other: Tensor, rival: float | None) -> Partners:
    """Each row's best partner and its probability."""
    tiles = own.split(max(1, _TILE_ELEMENTS // len(other)))
    indices, probabilities = zip(
        *(best_of(tile.float() @ other.float().T, 1, rival) for tile in tiles), strict=True
    )
    return torch.cat(indices), torch.cat(probabilities)


def best_partners(f0: Tensor, f1: Tensor, rules: MatchingRules, one_way: OneWay = plain_one_way) -> Partners:
    """The row and column softmaxes' maxima for descriptors (n0, C) and (n1, C)."""
    rows, columns = one_way(f0, f1, rules.no_match_logit), one_way(f1, f0, rules.no_match_logit)
    return torch.cat([rows[0], columns[0]]), torch.cat([rows[1], columns[1]])


def best_partners_fused(f0: Tensor, f1: Tensor, rules: MatchingRules) -> Partners:
    """The same, in one CPU kernel."""
    settings = rules.no_match_logit, rules.coarse_threshold, torch.get_num_threads()
    return on_tensors(layers.best_partners, f0, f1, *settings)


def find_candidates(
    f0: Tensor,
    f1: Tensor,
    valid0: tuple[int, int],
    valid1: tuple[int, int],
    rules: MatchingRules,
    partners: Callable[[Tensor, Tensor, MatchingRules], Partners] = best_partners,
) -> Candidates:
    """Descriptors are (h, w, C), of which the top left `valid` (rows, columns) are no padding."""
    (h0, w0), (h1, w1) = valid0, valid1
    index, probability = partners(f0[:h0, :w0].flatten(0, 1), f1[:h1, :w1].flatten(0, 1), rules)
    counts = [h0 * w0, h1 * w1]
    of_row, of_column = index[: counts[0]], index[counts[0] :]
    row_p, column_p = probability[: counts[0]], probability[counts[0] :]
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
        keep = keep & (
            (torch.minimum(row, column) >= BORDER_CELLS)
            & (row < h - BORDER_CELLS)
            & (column < w - BORDER_CELLS)
        )
        cells.append(row * grid.shape[1] + column)
    return Candidates(torch.stack(cells, 1), confidence * keep)


def with_empty_places_inside(cells: Tensor, confidence: Tensor, widths: tuple[int, int]) -> Tensor:
    """An entry that is no match gets a cell off the border, so that windows can be cut around all."""
    sides = [torch.where(confidence > 0, cells[:, k], BORDER_CELLS * (widths[k] + 1)) for k in (0, 1)]
    return torch.stack(sides, 1)


def cell_offsets(f0: Tensor, f1: Tensor, cells: Tensor) -> Tensor:
    """(N, image, xy) in cells: where each cell's partner lies among its 3×3 neighbours, by their softmax.

    Training shares a cell's label among the cells around its true place, so the softmax interpolates.
    Descriptors are (h, w, C), and `cells` (N, 2) lie off the borders.
    """
    ticks, offsets = torch.arange(9, device=cells.device), []
    x, y = ticks % 3 - 1, ticks // 3 - 1
    for side, (own, other) in enumerate(((f0, f1), (f1, f0))):
        around = own.flatten(0, 1)[cells[:, side, None] + y * own.shape[1] + x].float()
        scores = (around * other.flatten(0, 1)[cells[:, 1 - side]].float()[:, None]).sum(-1)
        offsets.append(scores.softmax(1) @ torch.stack([x, y], 1).float())
    return torch.stack(offsets, 1)


def cell_offsets_fused(f0: Tensor, f1: Tensor, cells: Tensor) -> Tensor:
    """The same, in one CPU kernel."""
    return on_tensors(layers.cell_offsets, f0, f1, cells)


def cell_pixels(cells: Tensor, widths: tuple[int, int]) -> Tensor:
    """(N, image, xy): the pixels that cells (N, 2) stand for, in grids of these widths."""
    sides = [torch.stack([cells[:, k] % widths[k], cells[:, k] // widths[k]], -1) for k in (0, 1)]
    return CELL_PX * torch.stack(sides, 1).float()


def sketch(cells: Tensor, offsets: Tensor, widths: tuple[int, int]) -> Tensor:
    """Each image's offset alone would close the gap, so each point goes half of its way."""
    return cell_pixels(cells, widths) + CELL_PX / 2 * offsets
