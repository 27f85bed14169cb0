"""Pools an image's local descriptors into one vector for its place. It is NumPy, so every runtime shares it.

This is NetVLAD (Arandjelović et al., CVPR 2016) behind one hidden layer. Each word comes in four quarter
turns, and turning the image only passes a word's sum on to its next turn. So their mean holds under roll.
Each residual is rotated by its position in the image (Su et al., RoFormer, 2024), so that two images are more
alike where the same things also lie in about the same places.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

TURNS, WORDS, WIDTH = 4, 32, 64
LENGTH = TURNS * WORDS * WIDTH
EMPTY_WORD = 0.25  # of the mean squared sum: weaker words are not scaled up to the others' length
_MOST_POINTS = 1200  # more add time and no accuracy
_SHARPNESS = 30.0  # of an untrained head's choice among its words


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.sqrt(np.einsum("...i,...i", rows, rows)), np.float32(1e-9))[..., None]


def centred(descriptors: np.ndarray) -> np.ndarray:
    """What all of an image's descriptors share is mostly the light and the season."""
    return unit(descriptors - descriptors.mean(tuple(range(descriptors.ndim - 1))))


def patches(grid: np.ndarray) -> np.ndarray:
    """The centred descriptors of 2×2 cells each."""
    x, (h, w) = centred(grid), (side // 2 * 2 for side in grid.shape[:2])
    return unit(x[:h:2, :w:2] + x[1:h:2, :w:2] + x[:h:2, 1:w:2] + x[1:h:2, 1:w:2]) if h and w else x


def turned_positions(h: int, w: int) -> np.ndarray:
    """(TURNS, h·w, 2): a grid's rows and columns from its middle, in longer sides, with each turn undone."""
    row, column = (np.indices((h, w)).reshape(2, -1) - [[(h - 1) / 2], [(w - 1) / 2]]) / max(h, w)
    turned = [(row, column), (column, -row), (-row, -column), (-column, row)]
    return np.array(turned, np.float32).swapaxes(1, 2)


@dataclass(frozen=True, eq=False)
class PlaceHead:
    """All are float32. D is the descriptors' width, and H that of the hidden layer."""

    direct: np.ndarray  # (D, WIDTH)
    hidden: np.ndarray  # (D, H)
    hidden_bias: np.ndarray  # (H,)
    output: np.ndarray  # (H, WIDTH + 1): the last column is the logarithm of a cell's weight
    words: np.ndarray  # (WIDTH, TURNS * WORDS), which give the logits of the choice
    centres: np.ndarray  # (WORDS, WIDTH), upright
    upright: np.ndarray  # (TURNS, WIDTH, WIDTH), which undo each turn
    pooling: np.ndarray  # (TURNS, TURNS), which favours the mean over the turns
    frequencies: np.ndarray  # (2, WIDTH / 2): the radians by which a position rotates each pair of elements

    @classmethod
    def of(cls, arrays: Mapping[str, ArrayLike]) -> "PlaceHead":
        """Raises a TypeError or ValueError unless they make a whole head."""
        head = cls(**{name: np.asarray(arrays[name], np.float32) for name in arrays})
        (width, hidden), words = head.hidden.shape, TURNS * WORDS
        shapes = (
            *((width, WIDTH), (width, hidden), (hidden,), (hidden, WIDTH + 1)),
            *((WIDTH, words), (WORDS, WIDTH), (TURNS, WIDTH, WIDTH), (TURNS, TURNS), (2, WIDTH // 2)),
        )
        for (name, own), shape in zip(vars(head).items(), shapes, strict=True):
            if own.shape != shape or not np.isfinite(own).all():
                raise ValueError(f"the place head's {name} is not finite, or not of shape {shape}")
        return head

    def __call__(self, descriptors: np.ndarray) -> np.ndarray:
        """From a grid (h, w, D) or a list (M, D) of unit vectors to one of LENGTH, even if there are none."""
        if not descriptors.size:
            return np.full(LENGTH, LENGTH**-0.5, np.float32)
        if descriptors.ndim == 3:
            x = patches(descriptors)
            phases, x = _phases(self, *x.shape[:2]), x.reshape(-1, x.shape[2])
        else:
            x = centred(descriptors[:: 1 + len(descriptors) // _MOST_POINTS])
            phases = np.tile(np.array([1, 0], np.float32), (TURNS, len(x), WIDTH // 2))
        more = np.maximum(x @ self.hidden + self.hidden_bias, 0) @ self.output
        y = unit(x @ self.direct + more[:, :-1])
        shares = np.exp(y @ self.words)
        shares *= (np.exp(more[:, -1]) / shares.sum(1))[:, None]
        shares = shares.T.reshape(TURNS, WORDS, -1)
        bound = _paired(y @ self.upright) * _paired(phases)
        sums = shares @ bound.view(np.float32) - (_paired(shares @ phases) * _paired(self.centres)).view(
            np.float32
        )
        sums = sums.reshape(-1, WIDTH)
        squares = np.einsum("ij,ij->i", sums, sums)
        sums /= np.sqrt(squares + EMPTY_WORD * squares.mean() + np.float32(1e-12))[:, None]
        return unit((self.pooling @ sums.reshape(TURNS, -1)).ravel())


@functools.lru_cache(maxsize=4)
def _phases(head: PlaceHead, h: int, w: int) -> np.ndarray:
    """(TURNS, h·w, WIDTH): the cosine and the sine of each pair's rotation."""
    angles = turned_positions(h, w) @ head.frequencies
    return np.stack([np.cos(angles), np.sin(angles)], -1).reshape(TURNS, -1, WIDTH)


def _paired(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows, np.float32).view(np.complex64)


@functools.cache
def untrained_head(width: int) -> PlaceHead:
    """For descriptors that have no head: fixed random words. It bears only the roll that they bear."""
    random = np.random.RandomState(0)  # NumPy keeps this stream the same in every release
    direct = np.linalg.qr(random.normal(size=(max(width, WIDTH), WIDTH)))[0][:width]
    axes = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0]
    # With no turn to undo, these only take each set of words to the first, whose centres they share.
    upright = np.array([sign * np.roll(axes, -shift, 1) @ axes.T for sign in (1, -1) for shift in (0, WORDS)])
    arrays = (
        *(direct, np.zeros((width, 0)), np.zeros(0), np.zeros((0, WIDTH + 1))),
        *(_SHARPNESS * np.hstack([axes, -axes]), 0.3 * axes.T[:WORDS], upright, np.eye(TURNS)),
        np.zeros((2, WIDTH // 2)),
    )
    return PlaceHead(*(own.astype(np.float32) for own in arrays))
