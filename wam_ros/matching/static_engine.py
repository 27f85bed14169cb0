"""Runs the network with shapes that no match changes, so that a GPU replays it without the host."""

import copy
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from wam_ros.matching import fine
from wam_ros.matching.engine import Encoded, Engine, RawMatches
from wam_ros.matching.graphs import Replay
from wam_ros.model.network import Features
from wam_ros.model.weight_files import Weights

_GRAPHS = 12  # each holds GPU memory; all the looks at a hard pair of two image sizes take 11
_PLACES_STEP = 1024


class StaticEngine(Engine):
    """Fine matching fills a fixed number of places. If a pair needs more, they grow and it runs again."""

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        network = copy.deepcopy(weights.network)
        for name, value in network.named_parameters():
            if not name.endswith("_log"):  # the scans' decay rates compound over thousands of steps
                value.data = value.data.to(dtype)
        super().__init__(replace(weights, network=network), device)
        self._places = self.rules.max_matches or _PLACES_STEP
        self._graphs: dict[Hashable, Replay] = {}

    def _replay(
        self, key: Hashable, function: Callable[..., Sequence[Tensor]], *inputs: Tensor
    ) -> Sequence[Tensor]:
        key = key, *(tensor.shape for tensor in inputs)
        self._graphs[key] = self._graphs.pop(key) if key in self._graphs else Replay(function)
        if len(self._graphs) > _GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        return self._graphs[key](*inputs)

    def _features(self, pixels: Tensor, position: Tensor) -> Features:
        plain = super()._features
        return Features.of(self._replay("encode", lambda *both: plain(*both).tensors(), pixels, position))

    def match(self, a: Encoded, b: Encoded) -> RawMatches:
        first, second = a.features.tensors(), b.features.tensors()
        layout = len(first), a.valid, b.valid, self._places
        table = (
            self._replay(layout, functools.partial(self._table, *layout), *first, *second)[0].cpu().numpy()
        )
        if (needed := int(table[0, 5])) > self._places and self.rules.max_matches is None:
            self._places = needed + -needed % _PLACES_STEP
            return self.match(a, b)
        table = table[table[:, 4] > 0]
        return RawMatches(table[:, :4].reshape(-1, 2, 2), table[:, 4])

    def _table(
        self, split: int, valid0: tuple[int, int], valid1: tuple[int, int], places: int, *tensors: Tensor
    ) -> list[Tensor]:
        """A row for each place: both points, the confidence (0 if it is empty), and the candidates' count."""
        a, b = Encoded(Features.of(tensors[:split]), valid0), Encoded(Features.of(tensors[split:]), valid1)
        coarse, candidates = self._candidates(a, b)
        confidence, order = candidates.confidence.topk(min(places, len(candidates.confidence)))
        cells = candidates.cells[order]
        order = (cells[:, 0] * 2**32 + cells[:, 1]).argsort()
        inside = [torch.full_like(order, 2 * x.shape[2] + 2) for x in coarse]  # for the empty places
        confidence = confidence[order]
        cells = torch.where(confidence[:, None] > 0, cells[order], torch.stack(inside, 1))
        maps = self._fine_maps(a, b, coarse)
        probability, offsets = fine.choose(self.network, maps, cells)
        columns = confidence * (probability > self.rules.fine_threshold), (candidates.confidence > 0).sum()
        rest = torch.stack([column.float().expand(len(cells)) for column in columns], 1)
        return [torch.cat([fine.to_pixels(cells, offsets, maps).flatten(1), rest], 1)]
