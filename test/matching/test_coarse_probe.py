"""The probe's choices, with stand-ins for a GPU's kernel."""

import pytest
import torch

from wam_ros.matching import coarse_probe
from wam_ros.matching.coarse import plain_one_way


def chosen(monkeypatch, width, limit, spoil=lambda index: index):
    """The tiles that run after the probe, on a card that holds `limit` elements of one."""
    tiles = []

    def with_tile(tile):
        def kernel(own, other, rival):
            if tile * own.shape[1] > limit:
                raise RuntimeError("out of resource: shared memory")
            tiles.append(tile)
            index, probability = plain_one_way(own, other, rival)
            return spoil(index), probability

        return kernel

    monkeypatch.setattr(coarse_probe, "_triton_kernel", with_tile)
    kernel = coarse_probe.coarse_kernel.__wrapped__(torch.device("cpu"), width, plain_one_way)
    tiles.clear()
    assert kernel(torch.eye(width)[[3, 1]], torch.eye(width), None)[0].tolist() == [3, 1]
    return tiles


@pytest.mark.parametrize(("width", "limit", "tiles"), [(64, 8192, [64]), (256, 8192, [32]), (256, 100, [])])
def test_the_largest_tile_that_fits_the_real_width_is_used(monkeypatch, width, limit, tiles):
    assert chosen(monkeypatch, width, limit) == tiles


def test_a_wrong_kernel_is_not_used(monkeypatch, caplog):
    assert chosen(monkeypatch, 64, 8192, lambda index: index + 1) == []
    assert "differs from the reference" in caplog.text
