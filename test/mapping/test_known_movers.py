from dataclasses import replace

import numpy as np
import pytest
from flights import CAMERA
from hazards import ahead, with_board
from local_maps import checked
from room_recordings import truth

from wam_ros.mapping.known_movers import KnownMovers
from wam_ros.mapping.movers import cell_centres, without_cells


def view(seconds, aside_m):
    """A board 0.5 m away, and which pixels show it."""
    board = ahead(np.eye(4), 0.5, aside_m)
    (frame,) = checked([truth(10)], change=lambda own: with_board(own, board, 0.3))
    return replace(frame, stamp_ns=round(1e9 * seconds)), frame.depth.image() < 0.51


def seen_to_move(frame, pixels):
    x, y = cell_centres(frame).astype(int).transpose(2, 0, 1)
    return without_cells(frame, pixels[y, x])[0]


@pytest.mark.parametrize(("seconds", "is_masked"), [(1.0, True), (4.0, False)])
def test_what_moved_a_moment_ago_is_masked_where_it_is_now(seconds, is_masked):
    movers, (first, board), (second, moved) = KnownMovers(), view(0, -0.1), view(seconds, 0.05)
    movers.masked(first, seen_to_move(first, board))
    mask = movers.masked(second, second)[0].mask
    assert (mask is not None) == is_masked
    if is_masked:
        assert not mask[moved].any() and np.mean(mask == 0) < 2 * moved.mean()


def test_a_part_of_a_wall_that_seemed_to_move_is_not_remembered():
    (frame,), movers, part = checked([truth(10)]), KnownMovers(), np.zeros(CAMERA.size[::-1], bool)
    part[20:80, 120:200] = True
    movers.masked(frame, seen_to_move(frame, part))
    assert movers.masked(frame, frame)[0].mask is None
