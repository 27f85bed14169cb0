"""The weights that training starts from."""

from pathlib import Path

import torch

from wam_ros.core.errors import WamError
from wam_ros.model.anchors import AnchorCrossAttention
from wam_ros.model.layers import Linear, children
from wam_ros.model.network import WovenAnchorMatcher
from wam_ros.model.presets import Preset
from wam_ros.model.weight_files import read_checkpoint


@torch.no_grad()
def fresh_network(preset: Preset) -> WovenAnchorMatcher:
    """Cross attention starts silent, and the scans' steps as in Mamba: between 0.001 and 0.1."""
    network = WovenAnchorMatcher(preset)
    for name, module in network.named_modules():
        if isinstance(module, AnchorCrossAttention):
            module.delta_proj.weight.zero_()
            module.delta_proj.bias.zero_()
        elif name.endswith("dt_proj") and isinstance(module, Linear) and module.bias is not None:
            module.bias.uniform_(-6.9, -2.3)
    return network


@torch.no_grad()
def ease_start(network: WovenAnchorMatcher) -> None:
    """Lets image detail reach fine matching from the first step. Without this its loss sits on a plateau."""
    stem = children(network.backbone.cnn.downsample_layers[0])[0]
    stem.weight.sub_(stem.weight.mean((1, 2, 3), keepdim=True)).mul_(3)
    stem.bias.mul_(0.3)
    children(network.kenc.encoder)[-1].weight.mul_(0.1)
    fine = network.inter_fpn
    for up in (fine.up2, fine.up3):  # nearest-neighbour upsampling
        up.conv.depthwise.weight.mul_(0.3)[:, :, 1, 1] += 1
        up.conv.pointwise.weight.copy_(up.conv.pointwise.weight[::4].repeat_interleave(4, 0))
    fine.up2.norm.weight.mul_(0.3)
    for convolution in (fine.conv7a, fine.conv7b, fine.conv8a, fine.conv8b):
        convolution.weight.mul_(0.5)[:, :, 1, 1].diagonal().add_(1)
    for layer in children(network.fine_enc.layers):
        layer.mlp1[-1].weight.mul_(0.2)
        layer.mlp2[-1].weight.mul_(0.2)


def load_convnext(network: WovenAnchorMatcher, path: Path) -> None:
    """Fills the backbone from the first two stages of a ConvNeXt V2 Nano file, as it was published."""
    given, own = read_checkpoint(path, "model"), network.backbone.cnn.state_dict()
    if wrong := [key for key, value in own.items() if key not in given or given[key].shape != value.shape]:
        raise WamError(f"{path}: not ConvNeXt V2 Nano weights: {wrong[0]} is missing or has another shape")
    network.backbone.cnn.load_state_dict({key: given[key] for key in own})
