"""Runs the network on prepared images, doing only the work that the matches found call for."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wam_ros.matching import fine
from wam_ros.matching.coarse import Candidates, find_candidates
from wam_ros.matching.stopwatch import Stopwatch
from wam_ros.model import ops
from wam_ros.model.network import CELL_PX, Features
from wam_ros.model.weight_files import Weights

_SATURATED = 0.999  # float32 probabilities tie exactly only near 1, and the fused kernel gives no ties


@dataclass(frozen=True)
class Encoded:
    features: Features
    valid: tuple[int, int]  # the rows and columns of cells that are no padding


@dataclass(frozen=True)
class RawMatches:
    """Ordered by cell."""

    points: np.ndarray  # (N, image, xy) in the pixels that the network saw
    confidence: np.ndarray  # (N,)


class Engine:
    def __init__(self, weights: Weights, device: torch.device) -> None:
        self.network, self.rules, self.device = weights.network.to(device), weights.rules, device
        self.stopwatch = Stopwatch()
        self._position = functools.lru_cache(6)(self._encode_position)

    def _encode_position(self, h: int, w: int, valid: tuple[int, int]) -> Tensor:
        return self.network.kenc(h, w, torch.tensor([valid[::-1]], device=self.device))

    def encode(self, pixels: np.ndarray, pad_to: int | None = None) -> Encoded:
        """`pixels` is (H, W, 1 or 3) uint8, with sides that are multiples of 8."""
        valid = pixels.shape[0] // CELL_PX, pixels.shape[1] // CELL_PX
        h, w = (pad_to // CELL_PX,) * 2 if pad_to else valid
        given = torch.tensor(pixels)
        if self.device.type == "cuda":
            given = given.pin_memory().to(self.device, non_blocking=True)
        return Encoded(self._features(given, self._position(h, w, valid)), valid)

    def _features(self, pixels: Tensor, position: Tensor) -> Features:
        images, mask = self.network.normalise(pixels[None]).to(position.dtype), None
        right, below = (
            CELL_PX * position.shape[2] - pixels.shape[1],
            CELL_PX * position.shape[1] - len(pixels),
        )
        if right or below:
            mask = F.pad(torch.ones_like(images[..., :1]), (0, 0, 0, right, 0, below))[
                :, ::CELL_PX, ::CELL_PX
            ]
            images = F.pad(images, (0, 0, 0, right, 0, below))
        with self.stopwatch("backbone"):
            quarter, eighth = self.network.backbone(images)
        with self.stopwatch("context"):
            return Features(quarter, *self.network.wam.weave(eighth + position, mask), mask)

    def _candidates(self, a: Encoded, b: Encoded) -> tuple[tuple[Tensor, Tensor], Candidates]:
        with self.stopwatch("context"):
            coarse = self.network.wam(a.features, b.features)
        with self.stopwatch("coarse matching"):
            f0, f1 = (self.network.coarse_matching(x).view(*x.shape[1:]) for x in coarse)
            return coarse, find_candidates(f0, f1, a.valid, b.valid, self.rules)

    def _fine_maps(self, a: Encoded, b: Encoded, coarse: tuple[Tensor, Tensor]) -> fine.Maps:
        with self.stopwatch("fine map"):
            build = self.network.inter_fpn
            return build(a.features.quarter, coarse[0]), build(b.features.quarter, coarse[1])

    def match(self, a: Encoded, b: Encoded) -> RawMatches:
        coarse, candidates = self._candidates(a, b)
        with self.stopwatch("coarse matching"):
            order = self._strongest(candidates)
        if not len(order):
            return RawMatches(np.zeros((0, 2, 2), np.float32), np.zeros(0, np.float32))
        cells = candidates.cells[order]
        maps = self._fine_maps(a, b, coarse)
        with self.stopwatch("fine matching"):
            kept, offsets = self._refine(maps, cells)
            points = fine.to_pixels(cells[kept], offsets, maps)
        return RawMatches(points.cpu().numpy(), candidates.confidence[order[kept]].cpu().numpy())

    def _strongest(self, candidates: Candidates) -> Tensor:
        order, most = candidates.confidence.nonzero()[:, 0], self.rules.max_matches
        if most is not None and len(order) > most:
            order = order[candidates.confidence[order].topk(most).indices]
        first, second = candidates.cells[order].T
        return order[(first * 2**32 + second).argsort()]

    def _refine(self, maps: fine.Maps, cells: Tensor) -> tuple[Tensor, Tensor]:
        fused = ops.compiled_inference(maps[0], maps[0].shape[-1])
        if self.rules.as_released and not fused:
            return self._refine_as_released(maps, cells)
        probability, offsets = (fine.choose_fused if fused else fine.choose)(self.network, maps, cells)
        passed = probability > self.rules.fine_threshold
        if self.rules.as_released and not passed.any():
            return self._refine_as_released(maps, cells[:1])
        kept = passed.nonzero()[:, 0]
        saturated = probability[kept] > _SATURATED
        if not (self.rules.as_released and saturated.any()):
            return kept, offsets[kept]
        rest, (again, tied) = kept[~saturated], self._refine_as_released(maps, cells[kept[saturated]])
        kept, order = torch.cat([rest, kept[saturated][again]]).sort(stable=True)
        return kept, torch.cat([offsets[rest], tied])[order]

    def _refine_as_released(self, maps: fine.Maps, cells: Tensor) -> tuple[Tensor, Tensor]:
        tokens = fine.mixed_tokens(self.network, maps, cells)
        kept, pairs = fine.choose_as_released(self.network, tokens, self.rules.fine_threshold)
        return kept, self.network.fine_matching.locate(tokens[kept], pairs[:, None])[:, 0]
