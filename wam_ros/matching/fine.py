"""Fine matching: from pairs of cells to pairs of points."""

from collections.abc import Callable

import torch
from torch import Tensor

from wam_ros.matching.coarse import cell_pixels
from wam_ros.model.fine_map import window_indices
from wam_ros.model.fine_matching import TOKENS
from wam_ros.model.fused.layers import FineChoice
from wam_ros.model.network import WovenAnchorMatcher
from wam_ros.model.tuned.inference import on_tensors, parameters_of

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


def fused_choice(network: WovenAnchorMatcher) -> Callable[[Maps, Tensor], Choice]:
    """As `choose`, in one CPU kernel."""
    layer = FineChoice(parameters_of(network), network.preset.mixer_layers)
    return lambda maps, cells: on_tensors(layer, *maps, cells)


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
