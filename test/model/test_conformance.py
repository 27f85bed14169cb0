import csv

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conformance import FOLDER, assert_conforms, case, needs_conformance, synthetic_state, write_checkpoint

from wam_ros import Matcher
from wam_ros.matching import fine
from wam_ros.matching.coarse import best_partners, best_partners_fused, find_candidates
from wam_ros.model import tuned
from wam_ros.model.weight_files import load_weights

pytestmark = needs_conformance


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("weights") / "outdoor.ckpt")


@pytest.fixture(params=["torch", "eager"])
def runtime(request):
    with torch.no_grad():
        yield request.param


def test_keys_shapes_and_fill(checkpoint):
    with (FOLDER / "checkpoint_keys.tsv").open() as file:
        keys = [row[0] for row in csv.reader(file, delimiter="\t") if row[0].startswith("matcher.")]
    state = synthetic_state()
    assert sorted(keys) == sorted(state)
    sums = [[state[key].double().sum(), state[key].double().abs().sum()] for key in keys]
    np.testing.assert_allclose(sums, np.load(FOLDER / "conformance.npz")["weight_sums"], atol=1e-4)
    assert sum(value.numel() for value in load_weights(checkpoint).network.parameters()) == 4_493_894


@pytest.mark.parametrize("letter", "ABC")
def test_the_matcher_gives_the_specified_matches_in_order(checkpoint, runtime, letter):
    assert_conforms(Matcher(checkpoint, "cpu", size=None, polish=False, runtime=runtime), letter)


@pytest.mark.parametrize("letter", "ABC")
def test_every_stage(checkpoint, runtime, letter):
    weights, given = load_weights(checkpoint), case(letter)
    network, unchecked = (
        tuned.for_cpu_inference(weights.network) if runtime == "torch" else weights.network,
        {name for name in given if name.startswith(("layer", "back", "pos"))},
    )

    def check(name, tensors, tolerance):
        for side, tensor in enumerate(tensors):
            if (true := given.get(f"{name}_{side}")) is not None:
                found = tensor[0].permute(2, 0, 1)[:: tensor.shape[-1] // len(true)]
                np.testing.assert_allclose(found, true, atol=tolerance, rtol=0, err_msg=name)
                unchecked.discard(f"{name}_{side}")

    images = [network.normalise(torch.tensor(given[f"image{side}"])[None]) for side in (0, 1)]
    valid, masks = [(image.shape[1] // 8, image.shape[2] // 8) for image in images], [None, None]
    if letter == "C":
        images = [F.pad(image, (0, 0, 0, 176 - image.shape[2], 0, 176 - image.shape[1])) for image in images]
        masks = [torch.tensor(given[f"mask{side}"]).float().view(1, 22, 22, 1) for side in (0, 1)]
    quarters, xs = zip(*map(network.backbone, images), strict=True)
    check("backbone4", quarters, 1e-4)
    check("backbone8", xs, 1e-4)
    xs = [x + network.position(*x.shape[1:3], mask) for x, mask in zip(xs, masks, strict=True)]
    check("posenc", xs, 1e-4)
    for number, layer in enumerate(network.wam.layers):
        crosses = number % 3 == 1
        xs = layer(*xs, *map(layer.gather, xs, masks)) if crosses else list(map(layer, xs, masks))
        check(f"layer{number}", xs, 5e-4)
    assert not unchecked

    f0, f1 = (network.coarse_matching(x).view(x.shape[1:]) for x in xs)
    found = find_candidates(
        f0, f1, *valid, weights.rules, best_partners_fused if runtime == "torch" else best_partners
    )
    cells, confidence = found.cells[found.confidence > 0], found.confidence[found.confidence > 0]
    order = np.lexsort(cells.numpy().T[::-1])
    np.testing.assert_array_equal(cells[order], given["coarse_ij"])
    np.testing.assert_allclose(confidence[order], given["coarse_conf"], atol=5e-4)
    maps = tuple(map(network.inter_fpn, quarters, xs))
    check("fine", maps, 2e-4)
    tokens = fine.mixed_tokens(network, maps, cells[order])
    probability = network.fine_matching.log_probability(tokens).exp()
    window, pair = fine.choose_as_released(network, tokens, 0.1)
    np.testing.assert_array_equal(torch.stack([window, pair // 25, pair % 25], 1), given["fine_index"])
    np.testing.assert_allclose(probability.flatten(1)[window, pair], given["conf_fine"], atol=5e-4)
    if letter == "A":
        np.testing.assert_allclose(f0.flatten(0, 1) @ f1.flatten(0, 1).T, given["similarity"], atol=2e-3)
        np.testing.assert_allclose(tokens[:8], given["mixer"], atol=2e-4)
        np.testing.assert_allclose(probability[:8], given["fine_prob"], atol=2e-4)
