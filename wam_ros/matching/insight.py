"""Pictures of what the network does inside."""

import cv2
import numpy as np
import torch
from torch import Tensor

from wam_ros.core.errors import WamError
from wam_ros.matching import preparation
from wam_ros.model.anchors import AnchorCrossAttention, sum_windows
from wam_ros.model.presets import CELL_PX
from wam_ros.model.tuned import plain_copy
from wam_ros.model.weight_files import Weights

_COLOURS = np.array([[230, 60, 50], [40, 170, 230], [250, 200, 40], [70, 200, 90]], np.float32)
_DECADES = 4  # of the receptive field's colour scale


def _input(weights: Weights, image: np.ndarray, size: int | None) -> Tensor:
    source = preparation.to_grey(image) if weights.network.preset.input_channels == 1 else image
    shape = preparation.network_size(image.shape, size or weights.size)
    pixels = preparation.resized(source, shape, weights.rules.as_released)
    return weights.network.normalise(torch.tensor(pixels)[None])


def _overlaid(image: np.ndarray, colours: np.ndarray, interpolation: int) -> np.ndarray:
    large = cv2.resize(colours.astype(np.float32), image.shape[1::-1], interpolation=interpolation)
    return (0.45 * preparation.to_grey(image)[..., None] + 0.55 * large).astype(np.uint8)


@torch.no_grad()
def draw_anchors(weights: Weights, image: np.ndarray, size: int | None = None) -> np.ndarray:
    """RGB: each cell in the colours of the first round's anchors, mixed as it is assigned to them."""
    network = plain_copy(weights.network)
    attention = network.wam.layers[1]
    if not isinstance(attention, AnchorCrossAttention):
        raise WamError("these weights were trained without anchor cross attention: there are no anchors")
    cells = network.encode(_input(weights, image, size)).coarse
    shares = sum_windows(attention.cluster(cells, None)[0], *cells.shape[1:3])[0]
    mixed = (shares / shares.sum(-1, keepdim=True)).numpy() @ np.resize(_COLOURS, (shares.shape[-1], 3))
    return _overlaid(image, mixed, cv2.INTER_NEAREST)


def receptive_field(
    weights: Weights, images: tuple[np.ndarray, np.ndarray], size: int | None = None
) -> list[np.ndarray]:
    """For each cell of both images, the gradient's size of the descriptor at the middle of the first."""
    network = plain_copy(weights.network)
    inputs = [_input(weights, image, size).requires_grad_() for image in images]
    cells = network.wam(*map(network.encode, inputs))[0]
    middle = cells[0, cells.shape[1] // 2, cells.shape[2] // 2]
    gradients = torch.autograd.grad(middle.norm(), inputs, materialize_grads=True)
    pooled = (torch.nn.functional.avg_pool2d(g.abs().sum(-1), CELL_PX) for g in gradients)
    return [field[0].detach().numpy() for field in pooled]


def draw_receptive_field(
    weights: Weights, images: tuple[np.ndarray, np.ndarray], size: int | None = None
) -> list[np.ndarray]:
    """RGB, one for each image, on one logarithmic scale."""
    fields = receptive_field(weights, images, size)
    peak, pictures = max(1e-30, *(field.max() for field in fields)), []
    for image, field in zip(images, fields, strict=True):
        level = 1 + np.log10(np.maximum(field / peak, 10.0**-_DECADES)) / _DECADES
        heat = cv2.applyColorMap((255 * level).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
        pictures.append(_overlaid(image, heat, cv2.INTER_LINEAR))
    return pictures
