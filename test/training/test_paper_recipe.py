import numpy as np
import pytest
import torch

from wam_ros.core.errors import WamError
from wam_ros.model.presets import PAPER, MatchingRules
from wam_ros.model.weight_files import Weights
from wam_ros.training import paper_loss, paper_recipe
from wam_ros.training.batch import PosedImage, stack_pairs
from wam_ros.training.initial import fresh_network, load_convnext
from wam_ros.training.megadepth import MegaDepthPairs, scene_files

CPU = torch.device("cpu")


@pytest.fixture
def wall():
    """A wall 2 m away, seen again so that it moves 18 px to the left. Both views are padded."""
    moved = np.eye(4)
    moved[0, 3] = 18 * 2 / 100
    views = (
        PosedImage(np.zeros((48, 64), np.uint8), np.full((48, 64), 2.0), (100, 100, 31.5, 23.5), pose)
        for pose in (np.eye(4), moved)
    )
    return stack_pairs([tuple(views)], CPU, side=80)


def test_coarse_labels_are_the_union_of_both_directions(wall):
    expected = {(0, 10 * row + column, 10 * row + column - 2) for row in range(6) for column in range(2, 8)}
    assert set(map(tuple, paper_loss.coarse_labels(wall).tolist())) == expected


def test_fine_labels_follow_the_remaining_shift(wall):
    true = paper_loss.fine_labels(wall, wall.pairs, torch.tensor([[[32.0, 24], [16, 24]]]))[0]
    assert true.nonzero().tolist() == [[u, u - 1] for u in range(25) if u % 5]


def test_epipolar_distance_counts_only_the_miss_across_the_line(wall):
    points = torch.tensor([[[30.0, 20], [5, 20]], [[30, 20], [12, 23]]])
    distances = paper_loss.epipolar_distances(wall, wall.pairs.expand(2, -1), points)
    torch.testing.assert_close(distances, torch.tensor([0, 2 * 0.03**2]), atol=1e-7, rtol=1e-3)


def test_the_schedule():
    assert [paper_recipe.rate(pairs, 0) for pairs in (0, 58_200, 116_400)] == [0, 0.5, 1]
    assert paper_recipe.rate(10**6, 0.5) == paper_recipe.rate(10**6, 0.549) == pytest.approx(0.5)


def test_an_epoch_takes_a_hundred_pairs_of_each_scene(megadepth_root):
    source = MegaDepthPairs(megadepth_root, scene_files(megadepth_root), 96)
    epochs = paper_recipe.Epochs(source, 8, seed=0)
    drawn = np.concatenate([epochs.indices(step) for step in range(epochs.steps_per_epoch)])
    assert np.bincount(source.scene_of[drawn]).tolist() == [100, 100]


def test_paper_overfits_a_few_pairs(megadepth_root):
    torch.manual_seed(0)
    source = MegaDepthPairs(megadepth_root, scene_files(megadepth_root), 96)
    batches = [stack_pairs([source[index]], CPU) for index in (0, 7)]
    objective = paper_loss.PaperLoss(Weights(fresh_network(PAPER), 96, MatchingRules()))
    optimiser, history = torch.optim.AdamW(objective.parameters(), 4e-4), []
    for step in range(50):
        figures = objective(batches[step % 2])
        figures["loss"].backward()
        torch.nn.utils.clip_grad_norm_(objective.parameters(), 0.5)
        optimiser.step()
        optimiser.zero_grad()
        history.append([figures["coarse"].item(), figures["fine"].item()])
    coarse, fine = np.mean(history[-2:], 0) / np.mean(history[:2], 0)
    assert coarse < 0.1 and fine < 0.7


def test_the_backbone_starts_from_a_convnext_file(tmp_path):
    given, network = fresh_network(PAPER).backbone.cnn.state_dict(), fresh_network(PAPER)
    torch.save({"model": {**given, "head.weight": torch.ones(1000, 640)}}, tmp_path / "nano.pt")
    load_convnext(network, tmp_path / "nano.pt")
    torch.testing.assert_close(network.backbone.cnn.state_dict(), given)
    torch.save({"model": {"head.weight": torch.ones(1)}}, tmp_path / "other.pt")
    with pytest.raises(WamError, match=r"other\.pt: not ConvNeXt V2 Nano"):
        load_convnext(network, tmp_path / "other.pt")
