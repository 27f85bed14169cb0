"""Refines a coarse match inside two 5×5 windows of the fine map."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wam_ros.model.layers import LayerNorm, Linear, children
from wam_ros.model.presets import TEMPERATURE, Preset

TOKENS = 25  # in one window


def token_offsets(token: Tensor) -> Tensor:
    """A token's (x, y) from its window's centre, in fine cells."""
    return torch.stack([token % 5, token // 5], -1) - 2


class MixerLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        both = 2 * TOKENS
        self.mlp1 = nn.Sequential(Linear(both, both), nn.GELU(), Linear(both, both))
        self.mlp2 = nn.Sequential(Linear(width, width), LayerNorm(width), nn.GELU(), Linear(width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        """(N, 50, C): image 0's window, then image 1's."""
        tokens = tokens + self.mlp1(tokens.transpose(-1, -2).contiguous()).transpose(-1, -2)
        first, norm, _, second = children(self.mlp2)
        return second(F.gelu(norm(first(tokens))), residual=tokens)


class Mixer(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(MixerLayer(preset.half_width) for _ in range(preset.mixer_layers)))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(tokens)


class Refiner(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.subpixel_mlp = nn.Sequential(
            Linear(2 * width, 2 * width, bias=False), nn.ReLU(), Linear(2 * width, 4, bias=False)
        )

    def forward(self, chosen: Tensor) -> Tensor:
        """Two tokens (…, 2, C) to their offsets (…, 2, 2) in fine cells."""
        return 0.5 * self.subpixel_mlp(chosen.flatten(-2)).float().tanh().unflatten(-1, (2, 2))


class FineMatching(nn.Module):
    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.in_proj = Linear(preset.half_width, preset.half_width, bias=False)
        self.refiner = Refiner(preset.half_width)

    def log_probability(self, tokens: Tensor) -> Tensor:
        """(N, 25, 25): the dual softmax over pairs of tokens."""
        projected0, projected1 = self.in_proj(tokens).float().chunk(2, 1)
        scores = (projected0 @ projected1.transpose(-1, -2)).float() / (tokens.shape[-1] * TEMPERATURE)
        return scores.log_softmax(1) + scores.log_softmax(2)

    def locate(self, tokens: Tensor, pairs: Tensor) -> Tensor:
        """Token pairs u·25 + v (N, M) to (N, M, image, xy), in fine cells from the windows' centres."""
        both = torch.stack([pairs // TOKENS, pairs % TOKENS], -1)
        rows = torch.stack([pairs // TOKENS, pairs % TOKENS + TOKENS], -1).flatten(1)
        chosen = tokens.gather(1, rows[..., None].expand(-1, -1, tokens.shape[-1])).unflatten(
            1, both.shape[1:]
        )
        return token_offsets(both) + self.refiner(chosen)
