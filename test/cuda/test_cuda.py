import json

import pytest
import torch
from conformance import assert_conforms, needs_conformance, write_checkpoint
from room_views import room_pair, share_found_again
from scans import assert_scans_right

from wam_ros import Matcher
from wam_ros.cli.main import main
from wam_ros.model import scan

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize("kernel", ["reference", "triton", "mamba"])
@pytest.mark.parametrize("shape", [(2, 77, 64, 4), (1, 700, 512, 8)])
def test_scans(kernel, shape):
    pytest.importorskip({"reference": "torch", "triton": "triton", "mamba": "mamba_ssm"}[kernel])
    assert_scans_right(scan.kernel_function(kernel), *shape, device="cuda")


@needs_conformance
@pytest.mark.parametrize("letter", "ABC")
def test_float32_conforms(tmp_path, letter):
    weights = write_checkpoint(tmp_path / "paper.ckpt")
    assert_conforms(Matcher(weights, "cuda", None, polish=False, precision="float32"), letter)


@pytest.mark.parametrize("preset", ["small", "paper"])
def test_replayed_half_precision_follows_its_inputs(tmp_path, preset):
    weights = "small" if preset == "small" else write_checkpoint(tmp_path / "paper.ckpt")
    exact, fast = (Matcher(weights, device, None, polish=False) for device in ("cpu", "cuda"))
    images = [room_pair(seed=seed)[0] for seed in (3, 8)]
    pairs = [(image[:-8, :-16], image[8:, 16:]) for image in images]
    encoded = [[fast.encode(image) for image in pair] for pair in pairs]
    for pair, encodings in zip(pairs, encoded, strict=True):
        assert share_found_again(exact(*pair), fast.match(*encodings)) >= 0.95


def test_training_learns(tmp_path, capsys):
    options = "--device cuda --steps 200 --textures 50 --validation 10 --json"
    assert main(["train", "--out", str(tmp_path), *options.split()]) == 0
    assert json.loads(capsys.readouterr().out)["auc"] > 5
