"""The GPU's path, on the CPU."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from conformance import write_checkpoint
from room_views import room_pair, share_found_again

from wam_ros import Matcher
from wam_ros.matching import static_engine
from wam_ros.matching.engine import Engine
from wam_ros.matching.engine_interface import Encoded, RawMatches
from wam_ros.matching.static_engine import StaticEngine
from wam_ros.model.presets import preset_named
from wam_ros.model.weight_arrays import BUNDLED
from wam_ros.model.weight_files import load_weights
from wam_ros.training.small_recipe import fresh_weights

CPU = torch.device("cpu")


@pytest.fixture(params=["small", "paper"])
def weights(request, tmp_path):
    return load_weights(BUNDLED if request.param == "small" else write_checkpoint(tmp_path / "paper.ckpt"))


def pixels(weights):
    image = room_pair((328, 232))[0][..., : weights.network.preset.input_channels]
    return image[:160, :200], image[8:152, 16:224]


def matches(engine, images, pad_to):
    with torch.inference_mode():
        cells = engine.pair(*(engine.encode(image, pad_to) for image in images))
        both = cells.refined(), cells.sketched()
    return RawMatches(
        *(np.concatenate([getattr(own, name) for own in both]) for name in ("points", "confidence"))
    )


@pytest.mark.parametrize("pad_to", [None, 208])
def test_equals_the_plain_engine_even_when_places_run_out(weights, pad_to, monkeypatch):
    monkeypatch.setattr(static_engine, "_PLACES_STEP", 16)
    engines = Engine(weights, CPU, plain=True), StaticEngine(weights, CPU, torch.float32)
    true, found = (matches(engine, pixels(weights), pad_to) for engine in engines)
    assert len(true.points) > 50
    np.testing.assert_allclose(found.points, true.points, atol=1e-3)
    np.testing.assert_allclose(found.confidence, true.confidence, atol=1e-4)


@pytest.mark.parametrize("pad_to", [None, 208])
def test_takes_a_preset_without_anchors(pad_to):
    weights = fresh_weights(preset_named("small", ("anchor_attention",)))
    weights = replace(weights, rules=replace(weights.rules, coarse_threshold=0, fine_threshold=0))
    engines = Engine(weights, CPU, plain=True), StaticEngine(weights, CPU, torch.float32)
    true, found = (matches(engine, pixels(weights), pad_to) for engine in engines)
    np.testing.assert_allclose(found.confidence, true.confidence, atol=1e-4)


def test_no_value_reaches_the_host_inside_the_network(weights):
    """Meta tensors have no values, so reading one, or a shape that depends on one, raises."""
    engine = StaticEngine(weights, torch.device("meta"), torch.float16)
    image = torch.empty(96, 128, weights.network.preset.input_channels, dtype=torch.uint8, device="meta")
    with torch.inference_mode():
        encoded = Encoded(engine._features(image, engine._position(12, 16, (12, 16))), (12, 16))
        tensors = encoded.features.tensors()
        (table,) = engine._table(len(tensors), encoded.valid, encoded.valid, 100, *tensors, *tensors)
    assert table.shape == (100, 11)


def test_the_least_recently_used_graphs_are_freed(monkeypatch):
    made = []

    class Watched(static_engine.Replay):
        def __init__(self, function):
            super().__init__(function)
            made.append(weakref.ref(self))

    monkeypatch.setattr(static_engine, "Replay", Watched)
    monkeypatch.setattr(static_engine, "_GRAPHS", 2)
    engine = StaticEngine(load_weights(BUNDLED), CPU, torch.float32)
    with torch.inference_mode():
        for width in (40, 48, 40, 56, 40, 64):
            engine.encode(np.zeros((40, width, 1), np.uint8))
        with engine.running(one_off=True):
            engine.encode(np.zeros((40, 72, 1), np.uint8))
    assert [graph() is not None for graph in made] == [True, False, False, True]


def test_half_precision_finds_the_same_matches(weights):
    matchers = (Matcher(weights, "cpu", None, polish=False, precision=kind) for kind in ("float32", "half"))
    true, found = (matcher(*pixels(weights)) for matcher in matchers)
    assert len(true) > 50 and share_found_again(true, found) >= 0.95
