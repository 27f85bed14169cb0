"""Fine matching: from pairs of cells to pairs of points."""

import torch
from torch import Tensor

from wam_ros.core.native import call
from wam_ros.matching.coarse import cell_pixels
from wam_ros.model.fine_map import window_indices
from wam_ros.model.fine_matching import TEMPERATURE, TOKENS, token_offsets
from wam_ros.model.network import WovenAnchorMatcher

Maps = tuple[Tensor, Tensor]  # the two fine maps, (1, 4h, 4w, C) each
Choice = tuple[Tensor, Tensor]  # each match's probability (N,), and its offsets (N, image, xy) in fine cells


def mixed_tokens(network: WovenAnchorMatcher, maps: Maps, cells: Tensor) -> Tensor:
    """(N, 50, C) for cells (N, 2)."""
    windows = [fine.flatten(0, 2)[window_indices(cells[:, k], fine.shape[2])] for k, fine in enumerate(maps)]
    return network.fine_enc(torch.cat(windows, 1))


def choose(network: WovenAnchorMatcher, maps: Maps, cells: Tensor) -> Choice:
    """The best token pair of each window."""
    tokens = mixed_tokens(network, maps, cells)
    best, pair = network.fine_matching.log_probability(tokens).flatten(1).max(1)
    return best.exp(), network.fine_matching.locate(tokens, pair[:, None])[:, 0]


class FusedChoice:
    """As `choose`, in one CPU kernel."""

    def __init__(self, network: WovenAnchorMatcher) -> None:
        weights = (*network.fine_enc.parameters(), network.fine_matching.in_proj.weight)
        self._network, self._parameters = network, torch.cat([weight.flatten() for weight in weights])

    def __call__(self, maps: Maps, cells: Tensor) -> Choice:
        network, count, channels = self._network, len(cells), self._network.preset.half_width
        pair, probability, chosen = (
            cells.new_empty(count, 2),
            torch.empty(count),
            torch.empty(count, 2, channels),
        )
        tensors = (
            *(fine.contiguous() for fine in maps),
            cells.contiguous(),
            self._parameters,
            pair,
            probability,
            chosen,
        )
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
    return cell_pixels(cells, (maps[0].shape[2] // 4, maps[1].shape[2] // 4)) + 2 * offsets
