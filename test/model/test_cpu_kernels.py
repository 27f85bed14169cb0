"""Every build of the compiled kernels against torch's own operators, through the whole network."""

import cv2
import numpy as np
import pytest
import torch
from room_views import room_pair, share_found_again

from wam_ros import Matcher
from wam_ros.core import native
from wam_ros.matching import polish
from wam_ros.matching.engine import Engine
from wam_ros.model import layers, tuned
from wam_ros.model.network import WovenAnchorMatcher
from wam_ros.model.presets import PAPER, MatchingRules
from wam_ros.model.swapping import Replacement, swap
from wam_ros.model.weight_arrays import BUNDLED
from wam_ros.model.weight_files import Weights, load_weights


@pytest.fixture(params=[*native.supported_instructions(), "without VNNI"])
def every_build(request, monkeypatch):
    if request.param == "without VNNI":
        monkeypatch.setenv("WAM_NO_VNNI", "1")
    else:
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

    true_loss, true = gradients()
    tuned.use_training_kernels(network)
    loss, found = gradients()
    torch.testing.assert_close(loss, true_loss, atol=1e-5, rtol=1e-4)
    for name in true:
        assert (found[name] - true[name]).norm() < 5e-3 * true[name].norm() + 1e-7, name


@pytest.mark.parametrize("size", [(40, 40), (48, 104), (88, 56), (128, 96)])
def test_fused_layers(every_build, size):
    """The sizes leave every remainder of cells past the last whole block of an anchor window."""
    network, generator = load_weights(BUNDLED).network, torch.Generator().manual_seed(0)
    images = torch.randn(1, *size, 1, generator=generator), torch.randn(1, 64, 72, 1, generator=generator)

    @torch.inference_mode()
    def outputs(network):
        first, second = map(network.encode, images)
        x0, x1 = network.wam(first, second)
        return *first.tensors(), x0, x1, network.inter_fpn(first.quarter, x0)

    torch.testing.assert_close(
        outputs(tuned.for_cpu_inference(network)), outputs(network), atol=5e-4, rtol=5e-4
    )


@pytest.mark.parametrize(("threads", "polished"), [(1, True), (3, False)])
def test_matches(every_build, threads, polished):
    """With polish the matches are sketched, and without it refined."""
    usual, (image0, image1, _) = torch.get_num_threads(), room_pair((328, 232))
    options = dict(device="cpu", size=None, polish=polished, threads=threads, thorough=False)
    found, true = (Matcher(**options, runtime=name)(image0, image1[:200]) for name in ("torch", "eager"))
    torch.set_num_threads(usual)
    assert len(true) > 100 and np.isclose(len(found), len(true), rtol=0.01)
    assert share_found_again(true, found, 0.01) > 0.99


@pytest.mark.parametrize(("gain", "threshold"), [(1, 0.0), (30, 0.1), (1, 1.0)])
def test_fused_fine_matching_keeps_the_authors_ties_and_fallback(gain, threshold):
    torch.manual_seed(0)
    network, features = WovenAnchorMatcher(PAPER), gain * torch.randn(1, 40, 40, 64)
    weights = Weights(network, 80, MatchingRules(fine_threshold=threshold))
    engine, plain = (Engine(weights, torch.device("cpu"), plain=flag) for flag in (False, True))
    maps, cells = (features, features.clone()), torch.tensor([[22, 22], [33, 45], [56, 56], [64, 27]])
    with torch.inference_mode():
        kept, offsets = engine._refine(maps, cells)
        plain_kept, plain_offsets = plain._refine(maps, cells)
    assert len(kept) > 4 if gain > 1 else len(kept) == (1 if threshold else 4)
    assert kept.tolist() == plain_kept.tolist()
    torch.testing.assert_close(offsets, plain_offsets, atol=1e-3, rtol=0)


def test_best_corners_are_opencvs(every_build):
    grey = cv2.cvtColor(room_pair((328, 232))[0], cv2.COLOR_RGB2GRAY)
    points = np.random.default_rng(0).uniform(6, 220, (203, 2))
    corners, partners, distinct = polish.at_corners(
        [grey], points, points + 9, np.tile(2 * np.eye(2), (203, 1, 1))
    )
    strength, (x, y), (u, v) = (
        cv2.cornerMinEigenVal(grey, 3),
        np.rint(points).astype(int).T,
        corners.astype(int).T,
    )
    np.testing.assert_allclose(
        strength[v, u], cv2.dilate(strength, np.ones((5, 5)))[y, x], rtol=1e-3, atol=1e-8
    )
    np.testing.assert_allclose(partners, points + 9 + 2 * (corners - points))
    assert len(distinct) == len(np.unique(corners, axis=0)) < 203


def test_a_replacement_with_another_signature_is_refused():
    class Careless(Replacement, layers.Linear):
        def forward(self, x):
            return x

    with pytest.raises(TypeError, match=r"Careless\.forward"):
        swap(layers.Linear(2, 2), [Careless])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.zeros((16, 4)), torch.empty(64), 16, 4), "weight, not float64"),
        ((torch.zeros(4, 16).T, torch.empty(64), 16, 4), "not contiguous"),
        ((torch.zeros(16, 4), torch.empty(64, device="meta"), 16, 4), "host's memory"),
        ((torch.zeros(16, 4), torch.empty(64), 16.0, 4), "int"),
        ((torch.zeros(16, 4), torch.empty(64), 16), "takes 4 arguments"),
    ],
)
def test_a_call_is_checked_against_the_kernels_prototype(arguments, cause):
    with pytest.raises(TypeError, match=cause):
        native.call("pack_linear", *arguments)
