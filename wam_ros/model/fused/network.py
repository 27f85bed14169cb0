"""A network of one round, such as `small`, on the fused layers alone. It mirrors `model/network.py`."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from wam_ros.core.native import call
from wam_ros.model.fused import layers
from wam_ros.model.fused.layers import Block, Conv3x3, Linear, Norm, Patches, Upsample, Weave
from wam_ros.model.fused.packing import Parameters
from wam_ros.model.presets import BACKBONE_EPSILON, EPSILON, TEMPERATURE, Preset


class Features(NamedTuple):
    quarter: np.ndarray
    coarse: np.ndarray
    tokens: np.ndarray
    spread: np.ndarray

    def tensors(self) -> list[np.ndarray]:
        return list(self)


class Backbone:
    def __init__(self, own: Parameters, preset: Preset) -> None:
        stem, down = (own / f"cnn.downsample_layers.{n}" for n in (0, 1))
        first, second = (
            [Block(own / f"cnn.stages.{stage}.{n}") for n in range(depth)]
            for stage, depth in enumerate(preset.stage_depths)
        )
        self._stages: tuple[Sequence[Callable[[np.ndarray], np.ndarray]], ...] = (
            (Patches(stem / "0"), Norm(stem / "1", BACKBONE_EPSILON), *first),
            (Norm(down / "0", BACKBONE_EPSILON), Patches(down / "1"), *second),
        )
        self._outputs = Linear(own / "lin_4"), Linear(own / "lin_8")

    def __call__(self, grey: np.ndarray) -> list[np.ndarray]:
        """(H, W, 1) uint8 to features at a quarter and an eighth of that size."""
        x, maps = grey[None].astype(np.float32), []
        x -= x.mean()
        x /= np.sqrt(np.vdot(x, x) / x.size) + 2
        for stage, output in zip(self._stages, self._outputs, strict=True):
            for layer in stage:
                x = layer(x)
            maps.append(output(x))
        return maps


_STEPS = np.linspace(-6, 6, 4801)  # between these, the normal distribution is linear to 1e-6
_NORMAL_SHARES = [(1 + math.erf(step / math.sqrt(2))) / 2 for step in _STEPS.tolist()]


def position_encoding(own: Parameters, preset: Preset, h: int, w: int) -> np.ndarray:
    """(h, w, C). It is made once for a size, and its layers are too narrow for the kernels."""
    x = (np.stack(np.meshgrid(np.arange(w), np.arange(h)), -1) - (w / 2, h / 2)) / (max(h, w) / 2)
    for n in range(0, 3 * len(preset.position_widths) + 1, 3):
        x = x @ own[f"encoder.{n}.weight"][:, :, 0, 0].T + own[f"encoder.{n}.bias"]
        if n < 3 * len(preset.position_widths):
            x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + EPSILON)
            x = x * own[f"encoder.{n + 1}.ln.weight"] + own[f"encoder.{n + 1}.ln.bias"]
            x = x * np.interp(x, _STEPS, _NORMAL_SHARES)
    return x.astype(np.float32)


class Context:
    def __init__(self, own: Parameters, preset: Preset) -> None:
        mamba, anchors, forward = (own / f"layers.{n}" for n in range(3))
        self._in_norm, self._mid_norm = Norm(mamba / "in_norm"), Norm(mamba / "mid_norm")
        self._scanned = Linear(mamba / "in_proj", slice(preset.scan_width))
        self._gate = Linear(mamba / "in_proj", slice(preset.scan_width, None))
        self._rows, self._columns, self._out = (
            Weave(mamba, "h"),
            Weave(mamba, "v"),
            Linear(mamba / "out_proj"),
        )
        self._gather, self._anchor_norm = layers.AnchorGathering(anchors), Norm(anchors / "cross_attn.norm")
        self._qkv, self._heard = (
            Linear(anchors / "cross_attn.qkv_proj"),
            Linear(anchors / "cross_attn.o_proj"),
        )
        self._delta, self._heads, self._threads = Linear(anchors / "delta_proj"), preset.heads, own.threads
        self._norm, self._fc1, self._fc2 = (
            Norm(forward / "norm"),
            Linear(forward / "fc1"),
            Linear(forward / "fc2"),
        )

    def weave(self, quarter: np.ndarray, x: np.ndarray) -> Features:
        normed = self._in_norm(x)
        y, gate = self._columns(self._mid_norm(self._rows(self._scanned(normed)))), self._gate(normed)
        call("gate", y, gate, y.size)
        x = self._out(y, residual=x)
        return Features(quarter, x, *self._gather(x))

    def __call__(self, *features: Features) -> list[np.ndarray]:
        """Both images' coarse maps, each in the other's context."""
        qkv, maps = [self._qkv(self._anchor_norm(own.tokens)) for own in features], []
        for own, mine, other in zip(features, qkv, qkv[::-1], strict=True):
            heard = self._heard(layers.attend(mine, other, self._heads, self._threads()), residual=own.tokens)
            x = layers.scatter(own.coarse, own.spread, self._delta(heard), self._threads())
            maps.append(self._fc2(self._fc1(self._norm(x), gelu=True), residual=x))
        return maps


class FineMap:
    def __init__(self, own: Parameters) -> None:
        self._up2, self._up3 = Upsample(own / "up2"), Upsample(own / "up3")
        self._convs = [Conv3x3(own / f"conv{name}") for name in ("7a", "7b", "8a", "8b")]

    def __call__(self, quarter: np.ndarray, coarse: np.ndarray) -> np.ndarray:
        conv7a, conv7b, conv8a, conv8b = self._convs
        return conv8b(conv8a(self._up3(conv7b(conv7a(quarter, self._up2(coarse))))), gelu=False)


def coarse_projection(own: Parameters, preset: Preset) -> Linear:
    return Linear(own / "in_proj", gain=(preset.width * TEMPERATURE) ** -0.5)
