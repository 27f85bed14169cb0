import json
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch

from wam_ros import Matcher
from wam_ros.cli.main import main
from wam_ros.model.presets import ABLATIONS, SMALL
from wam_ros.model.weight_arrays import BUNDLED
from wam_ros.model.weight_files import load_weights
from wam_ros.scenes.textures import make_textures
from wam_ros.training import loop, small_recipe
from wam_ros.training.generated import GeneratedScenes

QUICK = ["--textures", "4", "--validation", "2", "--device", "cpu", "--json"]


def tiny_recipe(in_torch=False):
    torch.manual_seed(0)
    scenes = GeneratedScenes(make_textures(0, 4), 0, torch.device("cpu"), in_torch)
    recipe = small_recipe.scene_recipe(small_recipe.fresh_weights(SMALL), scenes, 2, None)
    return replace(recipe, batch=lambda step, share: scenes.batch(step, (64, 64), 2, 0.3))


def loss(recipe):
    torch.manual_seed(0)
    return recipe.objective(recipe.batch(0, 0))["loss"].item()


def test_a_killed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_EVERY_S", 0)
    whole, broken, resumed, budget = tiny_recipe(), tiny_recipe(), tiny_recipe(), loop.Budget(steps=6)
    (tmp_path / "whole").mkdir()
    loop.train(whole, budget, tmp_path / "whole")
    with pytest.raises(ZeroDivisionError):
        loop.train(
            replace(broken, rate=lambda step, share: whole.rate(step, share) + 0 / (step - 3)),
            budget,
            tmp_path,
        )
    assert loop.train(resumed, budget, tmp_path).step == 6
    torch.testing.assert_close(
        resumed.objective.state_dict(), whole.objective.state_dict(), atol=1e-4, rtol=0
    )


def test_the_gpus_path_learns_on_a_cpu(tmp_path):
    recipe = tiny_recipe(in_torch=True)
    batch, before = recipe.batch(0, 0), loss(recipe)
    recipe = replace(recipe, batch=lambda step, share: batch, rate=lambda step, share: 0.5)
    loop.train(recipe, loop.Budget(steps=8), tmp_path, half_precision=True)
    assert loss(recipe) < 0.9 * before


@pytest.mark.parametrize("component", ABLATIONS)
def test_the_command_writes_weights_without_a_component(tmp_path, capsys, component):
    assert main(["train", "--out", str(tmp_path), "--steps", "1", "--without", component, *QUICK]) == 0
    path = json.loads(capsys.readouterr().out)["weights"]
    assert not getattr(Matcher(path)._engine.network.preset, component)


def test_fine_tuning_reports_held_out_accuracy(tmp_path, capsys, recording_folder):
    options = ["--recording", str(recording_folder), "--steps", "3", "--size", "256"]
    assert main(["train", "--out", str(tmp_path), *options, *QUICK]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["auc_before"] > 50 and figures["auc"] > 50 and figures["steps"] == 3


def test_two_processes_train_paper_on_megadepth(tmp_path, megadepth_root):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "wam_ros", "train"]
    options = [
        "--out",
        tmp_path,
        "--megadepth",
        megadepth_root,
        "--steps",
        "3",
        "--size",
        "64",
        "--batch",
        "2",
    ]
    result = subprocess.run([*launch, *options, *QUICK], capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["steps"] == 3
    network = load_weights(tmp_path / "last.safetensors").network
    assert network.preset.name == "paper" and network.wam.layers[1].delta_proj.weight.any()


def test_time_spent_waiting_for_a_core_does_not_advance_the_schedule(tmp_path):
    recipe = tiny_recipe()
    starved = replace(recipe, rate=lambda step, share: time.sleep(1) or 0.5)
    start = time.monotonic()
    assert loop.train(starved, loop.Budget(steps=1), tmp_path).seconds <= time.monotonic() - start - 1


def test_refining_needs_weights_and_stays_near_them(tmp_path, capsys):
    command = ["train", "--out", str(tmp_path), "--steps", "1", "--refine", *QUICK]
    assert main(command) == 1 and "--weights" in capsys.readouterr().err
    assert main([*command, "--weights", "small", "--average"]) == 0
    paths = BUNDLED, tmp_path / "last.safetensors", tmp_path / "mean.safetensors"
    before, after, mean = (load_weights(path).network for path in paths)
    for a, b, halfway in zip(before.parameters(), after.parameters(), mean.parameters(), strict=True):
        assert (2 * halfway - a - b).abs().max() < 1e-6
    moves = [(a - b).abs().max() for a, b in zip(before.parameters(), after.parameters(), strict=True)]
    assert 0 < max(moves) < 1e-3
    assert main([*command, "--weights", str(paths[1]), "--average"]) == 1
