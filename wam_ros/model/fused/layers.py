"""Each layer packs its weights once. It takes contiguous float32 maps of one image, (1, h, w, C)."""

import math

import numpy as np

from wam_ros.core.native import call
from wam_ros.model.fused.packing import Parameters, floats, panels, scratch, taps, winograd_panels
from wam_ros.model.presets import BACKBONE_EPSILON, EPSILON, NORM_GROUPS, SEPARATOR_STEP, TEMPERATURE


class Linear:
    """activation(x weightᵀ + bias + residual), of any shape of x. It may keep only some `outputs`."""

    def __init__(self, own: Parameters, outputs: slice = slice(None), gain: float = 1.0) -> None:
        weight, bias = gain * own["weight"][outputs], own.get("bias")
        self._packed = panels(weight), None if bias is None else gain * bias[outputs]
        self._outputs, self._threads = len(weight), own.threads

    def __call__(self, x: np.ndarray, gelu: bool = False, residual: np.ndarray | None = None) -> np.ndarray:
        y, sizes = floats(*x.shape[:-1], self._outputs), (x.size // x.shape[-1], self._outputs, x.shape[-1])
        call("linear", x, *self._packed, residual, y, *sizes, gelu, self._threads())
        return y


class Norm:
    """A layer norm, or without a bias an RMS norm."""

    def __init__(self, own: Parameters, epsilon: float = EPSILON) -> None:
        self._weight, self._bias, self._epsilon, self._threads = (
            own["weight"],
            own.get("bias"),
            epsilon,
            own.threads,
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        y, sizes = floats(*x.shape), (x.size // x.shape[-1], x.shape[-1])
        call("norm", x, self._weight, self._bias, y, None, *sizes, self._epsilon, self._threads())
        return y


class Patches:
    def __init__(self, own: Parameters) -> None:
        self._packed, self._threads = (panels(own["weight"].transpose(0, 2, 3, 1)), own["bias"]), own.threads
        self._outputs, _, self._size, _ = own["weight"].shape

    def __call__(self, x: np.ndarray) -> np.ndarray:
        (batch, h, w, channels), size = x.shape, self._size
        y = floats(batch, h // size, w // size, self._outputs)
        sizes = batch * h // size, w // size, size, channels, self._outputs
        call("patches", x, *self._packed, y, *sizes, self._threads())
        return y


class Conv3x3:
    def __init__(self, own: Parameters) -> None:
        self._packed, self._threads = (winograd_panels(own["weight"]), own.get("bias")), own.threads
        self._outputs, self._inputs = own["weight"].shape[:2]

    def __call__(self, x: np.ndarray, more: np.ndarray | None = None, gelu: bool = True) -> np.ndarray:
        _, h, w, channels = x.shape
        y, sizes = floats(1, h, w, self._outputs), (h, w, channels, self._inputs - channels, self._outputs)
        call("winograd", x, more, *self._packed, y, *sizes, gelu, self._threads())
        return y


class Block:
    def __init__(self, own: Parameters) -> None:
        first, second = own["pwconv1.weight"], own["pwconv2.weight"]
        self._packed = (
            *(taps(own["dwconv.weight"]), own["dwconv.bias"]),
            # The normalisation's own gain and offset fold into the layer after it.
            *(panels(first * own["norm.weight"]), own["pwconv1.bias"] + first @ own["norm.bias"]),
            own["grn.gamma"],
            *(panels(second), own["pwconv2.bias"] + second @ own["grn.beta"].ravel()),
        )
        self._wide, self._threads = len(first), own.threads

    def __call__(self, x: np.ndarray) -> np.ndarray:
        (_, h, w, channels), y = x.shape, floats(*x.shape)
        arrays = x, *self._packed, scratch(h * w * self._wide), y
        call("convnext_block", *arrays, h, w, channels, self._wide, BACKBONE_EPSILON, self._threads())
        return y


class Upsample:
    def __init__(self, own: Parameters) -> None:
        self._outputs, self._threads = len(own["norm.weight"]), own.threads
        by_row = own["conv.pointwise.weight"].reshape(self._outputs, 2, 2, -1).transpose(1, 2, 0, 3)
        halves = (panels(half.reshape(2 * self._outputs, -1)) for half in by_row)
        self._packed = taps(own["conv.depthwise.weight"]), *halves, own["norm.weight"], own["norm.bias"]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        _, h, w, inputs = x.shape
        y, sizes = floats(1, 2 * h, 2 * w, self._outputs), (h, w, inputs, self._outputs, NORM_GROUPS)
        call("upsample", x, *self._packed, y, *sizes, EPSILON, self._threads())
        return y


class Weave:
    """One scan of a WovenMamba, along the axis "h" or "v"."""

    def __init__(self, own: Parameters, axis: str) -> None:
        steps, log_decay = own[f"{axis}_dt_proj.weight"], own[f"A_{axis}_log"]
        self._packed = (
            *(
                taps(own[f"{axis}_conv.weight"]),
                own[f"{axis}_conv.bias"],
                panels(own[f"{axis}_x_proj.weight"]),
            ),
            *(np.ascontiguousarray(steps[..., 0].T), own[f"{axis}_dt_proj.bias"]),
            *(np.ascontiguousarray(-np.exp(log_decay).T / math.log(2)), own[f"{axis}_D"]),
        )
        self._settings, self._threads = (
            (steps.shape[1], log_decay.shape[1], axis == "v", SEPARATOR_STEP),
            own.threads,
        )

    def __call__(self, a: np.ndarray) -> np.ndarray:
        y = floats(*a.shape)
        call("weave", a, *self._packed, y, *a.shape[1:], *self._settings, self._threads())
        return y


class AnchorGathering:
    """Of an AnchorCrossAttention: gives each window's anchors, and their shares in its cells' updates."""

    def __init__(self, own: Parameters) -> None:
        self._count, self._threads = len(own["cluster_conv.weight"]), own.threads
        directions = own["cluster_conv.weight"].reshape(self._count, -1)
        self._packed = directions / float(np.logaddexp(0, own["cluster_temp"])), own["geo_encoder.pos"]
        self._overlap = float(own["overlap_weight_scale"]), float(own["overlap_weight_bias"])
        self._geometry = own["geo_encoder.proj.weight"].T, own["geo_encoder.proj.bias"]
        self._project = Linear(own / "anchor_proj")

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (_, h, w, channels), count = x.shape, self._count
        windows = ((h - 1) // 4) * ((w - 1) // 4)
        pools, moments = floats(1, windows, count, 2 * channels), floats(windows * count, 6)
        spread = floats(1, windows, 64, count)
        arrays = x, *self._packed, pools, moments, spread
        call("gather_anchors", *arrays, h, w, channels, count, *self._overlap, self._threads())
        geometry = (moments @ self._geometry[0] + self._geometry[1]).reshape(1, windows, count, -1)
        return self._project(np.concatenate([pools, geometry], -1)), spread


def attend(own: np.ndarray, other: np.ndarray, heads: int, threads: int) -> np.ndarray:
    """Both hold queries, keys and values, as (1, windows, anchors, 3C)."""
    _, windows, count, width = own.shape
    heard = floats(1, windows, count, width // 3)
    call("attend", own, other, heard, windows, other.shape[1], count, heads, width // 3 // heads, threads)
    return heard


def scatter(x: np.ndarray, spread: np.ndarray, updates: np.ndarray, threads: int) -> np.ndarray:
    y = floats(*x.shape)
    call("scatter_anchors", x, spread, updates, y, *x.shape[1:], spread.shape[-1], threads)
    return y


class FineChoice:
    """The mixer, the dual softmax and the refiner. `own` are the whole network's parameters."""

    def __init__(self, own: Parameters, layers: int) -> None:
        parts = "mlp1.0", "mlp1.2", "mlp2.0", "mlp2.1", "mlp2.3"
        keys = [
            f"fine_enc.layers.{n}.{part}.{kind}"
            for n in range(layers)
            for part in parts
            for kind in ("weight", "bias")
        ]
        self._packed = np.concatenate([own[key].ravel() for key in (*keys, "fine_matching.in_proj.weight")])
        self._hidden = Linear(own / "fine_matching.refiner.subpixel_mlp.0")
        self._last = own["fine_matching.refiner.subpixel_mlp.2.weight"].T
        self._layers, self._threads = layers, own.threads

    def __call__(
        self, map0: np.ndarray, map1: np.ndarray, cells: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For cells (N, 2): each match's probability, and its offsets (N, image, xy) in fine cells."""
        count, channels = len(cells), map0.shape[-1]
        pair, probability, chosen = np.empty((count, 2), np.int64), floats(count), floats(count, 2 * channels)
        sizes = map0.shape[2], map1.shape[2], count, channels, self._layers
        arrays = map0, map1, cells, self._packed, pair, probability, chosen
        call("fine_matching", *arrays, *sizes, 1 / (channels * TEMPERATURE), self._threads())
        within = 0.5 * np.tanh(np.maximum(self._hidden(chosen), 0) @ self._last).reshape(count, 2, 2)
        return probability, (np.stack([pair % 5, pair // 5], -1) - 2).astype(np.float32) + within


def best_partners(
    f0: np.ndarray, f1: np.ndarray, rival: float | None, threshold: float, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each of (n0, C) descriptors, then each of (n1, C): its best partner, and that one's probability."""
    index, probability = np.empty(len(f0) + len(f1), np.int64), floats(len(f0) + len(f1))
    padded = floats(len(f1) + -len(f1) % 64, f1.shape[1])
    padded[: len(f1)], padded[len(f1) :] = f1, 0
    settings = rival is not None, float(rival or 0), float(threshold), threads
    call("best_partners", f0, padded, index, probability, len(f0), len(f1), f0.shape[1], *settings)
    return index, probability


def cell_offsets(f0: np.ndarray, f1: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """As in `matching/coarse.py`."""
    offsets = floats(len(cells), 2, 2)
    call("cell_offsets", f0, f1, cells, offsets, f0.shape[1], *f1.shape[1:], len(cells))
    return offsets
