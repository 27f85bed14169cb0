"""Fine matching: from pairs of cells to pairs of points."""

import torch
from torch import Tensor

from wam_ros.core.native import call
from wam_ros.model.fine_map import window_indices
from wam_ros.model.fine_matching import TEMPERATURE, TOKENS, token_offsets
from wam_ros.model.network import CELL_PX, WovenAnchorMatcher

_WINDOWS_AT_ONCE = 256  # on a CPU, so that they stay in its cache

Maps = tuple[Tensor, Tensor]  # the two fine maps, (1, 4h, 4w, C) each
Choice = tuple[Tensor, Tensor]  # each match's probability (N,), and its offsets (N, image, xy) in fine cells


def mixed_tokens(network: WovenAnchorMatcher, maps: Maps, cells: Tensor) -> Tensor:
    """(N, 50, C) for cells (N, 2)."""
    windows = [
        fine.flatten(0, 2)[window_indices(own, fine.shape[2])]
        for fine, own in zip(maps, cells.T, strict=True)
    ]
    tokens = torch.cat(windows, 1)
    return torch.cat(
        [network.fine_enc(part) for part in tokens.split(_WINDOWS_AT_ONCE if tokens.is_cpu else len(tokens))]
    )


def choose(network: WovenAnchorMatcher, maps: Maps, cells: Tensor) -> Choice:
    """The best token pair of each window."""
    tokens = mixed_tokens(network, maps, cells)
    best, pair = network.fine_matching.log_probability(tokens).flatten(1).max(1)
    return best.exp(), network.fine_matching.locate(tokens, pair[:, None])[:, 0]


def choose_fused(network: WovenAnchorMatcher, maps: Maps, cells: Tensor) -> Choice:
    """As `choose`, in one CPU kernel."""
    count, channels = len(cells), network.preset.half_width
    weights = (*network.fine_enc.parameters(), network.fine_matching.in_proj.weight)
    parameters = torch.cat([weight.flatten() for weight in weights])
    pair, probability, chosen = cells.new_empty(count, 2), torch.empty(count), torch.empty(count, 2, channels)
    tensors = *maps, cells.contiguous(), parameters, pair, probability, chosen
    sizes = maps[0].shape[2], maps[1].shape[2], count, channels, network.preset.mixer_layers
    call("fine_matching", *tensors, *sizes, 1 / (channels * TEMPERATURE), torch.get_num_threads())
    return probability, token_offsets(pair) + network.fine_matching.refiner(chosen)


def choose_as_released(
    network: WovenAnchorMatcher, tokens: Tensor, threshold: float
) -> tuple[Tensor, Tensor]:
    """The windows (M,) that give a match, and the token pairs (M,), with the authors' two quirks.

    Exact ties give a match for each tied row, and where no window passes the first is kept all the same.
    """
    best, column = network.fine_matching.log_probability(tokens).exp().max(2)
    window, row = ((best == best.amax(1, keepdim=True)) & (best > threshold)).nonzero(as_tuple=True)
    if not len(window):
        return window.new_zeros(1), window.new_zeros(1)
    return window, row * TOKENS + column[window, row]


def to_pixels(cells: Tensor, offsets: Tensor, maps: Maps) -> Tensor:
    """(N, image, xy) in the pixels that the network saw."""
    grids = zip(cells.T, (fine.shape[2] // 4 for fine in maps), strict=True)
    centres = torch.stack([torch.stack([own % columns, own // columns], -1) for own, columns in grids], 1)
    return CELL_PX * centres + 2 * offsets
