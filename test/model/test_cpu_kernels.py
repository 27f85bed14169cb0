"""Every build of the compiled kernels against torch's own operators, through the whole network."""

import numpy as np
import pytest
import torch
from room_views import room_pair, share_found_again

from wam_ros import Matcher
from wam_ros.core import native
from wam_ros.matching.engine import Engine
from wam_ros.model import ops
from wam_ros.model.network import WovenAnchorMatcher
from wam_ros.model.presets import PAPER, MatchingRules
from wam_ros.model.weight_files import Weights, load_weights
from wam_ros.model.weight_sources import BUNDLED


@pytest.fixture(params=native.supported_instructions())
def every_build(request, monkeypatch):
    monkeypatch.setattr(native, "instructions", lambda: request.param)


def test_gradients(every_build):
    network = load_weights(BUNDLED).network
    images = torch.randn(4, 56, 72, 1, generator=torch.Generator().manual_seed(0))

    def gradients():
        first, second = network.encode(images[:2]), network.encode(images[2:])
        x0, x1 = network.wam(first, second)
        tokens = network.inter_fpn(first.quarter, x0).flatten(0, 2)[:2000].view(40, 50, -1)
        loss = network.coarse_matching(x1).sin().mean() + network.fine_enc(tokens).sin().mean()
        named = {name: value for name, value in network.named_parameters() if "fine_matching" not in name}
        return loss, dict(zip(named, torch.autograd.grad(loss, list(named.values())), strict=True))

    loss, found = gradients()
    with ops.plain_torch():
        true_loss, true = gradients()
    torch.testing.assert_close(loss, true_loss, atol=1e-5, rtol=1e-4)
    for name in true:
        assert (found[name] - true[name]).norm() < 5e-3 * true[name].norm() + 1e-7, name


@pytest.mark.parametrize("size", [(40, 40), (48, 104), (88, 56), (128, 96)])
def test_fused_layers(every_build, size):
    """The sizes leave every remainder of cells past the last whole block of an anchor window."""
    network, generator = load_weights(BUNDLED).network, torch.Generator().manual_seed(0)
    images = torch.randn(1, *size, 1, generator=generator), torch.randn(1, 64, 72, 1, generator=generator)

    @torch.inference_mode()
    def outputs():
        first, second = map(network.encode, images)
        x0, x1 = network.wam(first, second)
        return *first.tensors(), x0, x1, network.inter_fpn(first.quarter, x0)

    with ops.plain_torch():
        true = outputs()
    torch.testing.assert_close(outputs(), true, atol=5e-4, rtol=5e-4)


@pytest.mark.parametrize("threads", [1, 3])
def test_matches(every_build, threads):
    usual, (image0, image1, _) = torch.get_num_threads(), room_pair((328, 232))
    matcher = Matcher(device="cpu", size=None, polish=False, threads=threads)
    found = matcher(image0, image1[:200])
    with ops.plain_torch():
        true = matcher(image0, image1[:200])
    torch.set_num_threads(usual)
    assert len(true) > 100 and np.isclose(len(found), len(true), rtol=0.01)
    assert share_found_again(true, found, 0.01) > 0.99


@pytest.mark.parametrize(("gain", "threshold"), [(1, 0.0), (30, 0.1), (1, 1.0)])
def test_fused_fine_matching_keeps_the_authors_ties_and_fallback(gain, threshold):
    torch.manual_seed(0)
    network, features = WovenAnchorMatcher(PAPER), gain * torch.randn(1, 40, 40, 64)
    engine = Engine(Weights(network, 80, MatchingRules(fine_threshold=threshold)), torch.device("cpu"))
    maps, cells = (features, features.clone()), torch.tensor([[22, 22], [33, 45], [56, 56], [64, 27]])
    with torch.inference_mode():
        kept, offsets = engine._refine(maps, cells)
        with ops.plain_torch():
            plain_kept, plain_offsets = engine._refine(maps, cells)
    assert len(kept) > 4 if gain > 1 else len(kept) == (1 if threshold else 4)
    assert kept.tolist() == plain_kept.tolist()
    torch.testing.assert_close(offsets, plain_offsets, atol=1e-3, rtol=0)
