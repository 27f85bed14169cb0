"""Finds old keyframes that look like a new one, from the matcher's own local descriptors."""

import numpy as np

_SAMPLE = 512  # descriptors kept of each place
_WIDTH = 64
_WORDS = 32
_SHORTLIST = 16
_LAST_LEARNT_AT = 256
_BYTES_A_PLACE = _SAMPLE * _WIDTH + 4 * _WORDS * _WIDTH


class Places:
    """VLAD vectors make a shortlist, which mutual nearest neighbours then rank.

    The vocabulary is learnt from the places themselves, so it suits whatever weights are in use.
    """

    def __init__(self, max_bytes: int) -> None:
        self.capacity = max(2 * _SHORTLIST, max_bytes // _BYTES_A_PLACE)
        self.keys: list[int] = []
        self._samples: list[np.ndarray] = []
        self._vectors = np.zeros((0, _WORDS * _WIDTH), np.float32)
        self._words = np.zeros((_WORDS, _WIDTH), np.float32)
        self._centre = np.zeros(_WIDTH, np.float32)
        self._added = 0

    @property
    def nbytes(self) -> int:
        return self._vectors.nbytes + sum(sample.nbytes for sample in self._samples)

    def add(self, key: int, descriptors: np.ndarray) -> None:
        if len(descriptors) < _WORDS:
            return
        if len(self.keys) == self.capacity:
            self._drop_most_redundant()
        self.keys.append(key)
        self._samples.append(_sample(descriptors))
        count, self._added = len(self.keys), self._added + 1
        if count > len(self._vectors):
            self._vectors = np.resize(self._vectors, (min(2 * count, self.capacity), _WORDS * _WIDTH))
        if self._added <= _LAST_LEARNT_AT and self._added.bit_count() == 1:
            self._learn()
        self._vectors[count - 1] = self._vlad(self._samples[-1])

    def similar(self, descriptors: np.ndarray, allowed: np.ndarray, count: int) -> list[int]:
        """The best `count` of the places marked in `allowed`, which is parallel to `keys`."""
        if len(descriptors) < _WORDS or not allowed.any():
            return []
        sample = _sample(descriptors)
        likeness = np.where(allowed, self._vectors[: len(self.keys)] @ self._vlad(sample), -np.inf)
        shortlist = np.argsort(-likeness, kind="stable")[: min(max(_SHORTLIST, 2 * count), allowed.sum())]
        query = self._unit(sample)
        scores = np.array([_agreement(query, self._unit(self._samples[index])) for index in shortlist])
        return [self.keys[index] for index in shortlist[np.argsort(-scores, kind="stable")[:count]]]

    def _unit(self, sample: np.ndarray) -> np.ndarray:
        return _normalised(sample.astype(np.float32) - self._centre)

    def _vlad(self, sample: np.ndarray) -> np.ndarray:
        points = self._unit(sample)
        members = self._members(points)
        residuals = members @ points - members.sum(axis=1, keepdims=True) * self._words
        return _normalised(_normalised(residuals).reshape(1, -1))[0]

    def _members(self, points: np.ndarray) -> np.ndarray:
        nearest = (points @ self._words.T - (self._words**2).sum(axis=1) / 2).argmax(axis=1)
        return (nearest == np.arange(_WORDS)[:, None]).astype(np.float32)

    def _learn(self) -> None:
        random, samples = np.random.default_rng(0), np.concatenate(self._samples)
        samples = samples[random.permutation(len(samples))[:4096]]
        self._centre = samples.mean(axis=0, dtype=np.float32)
        points = self._unit(samples)
        self._words = points[:_WORDS]
        for _ in range(8):
            members = self._members(points)
            self._words = members @ points / np.maximum(members.sum(axis=1, keepdims=True), 1)
        self._vectors[: len(self.keys)] = [self._vlad(sample) for sample in self._samples]

    def _drop_most_redundant(self) -> None:
        count = len(self.keys)
        index = int(np.einsum("ni,ni->n", self._vectors[: count - 1], self._vectors[1:count]).argmax())
        del self.keys[index], self._samples[index]
        self._vectors[index : count - 1] = self._vectors[index + 1 : count]


def _sample(descriptors: np.ndarray) -> np.ndarray:
    """A spread of the descriptors, `_WIDTH` wide, in 8 bits."""
    random = np.random.default_rng(0)
    sample = descriptors[random.permutation(len(descriptors))[:_SAMPLE]]
    if sample.shape[1] != _WIDTH:
        sample = _normalised(sample @ random.standard_normal((sample.shape[1], _WIDTH), np.float32))
    return np.rint(sample * 200).clip(-127, 127).astype(np.int8)


def _agreement(query: np.ndarray, place: np.ndarray) -> float:
    likeness = query @ place.T
    best = likeness.max(axis=1)
    mutual = best >= likeness.max(axis=0)[likeness.argmax(axis=1)]
    return float((best[mutual] ** 8).sum())


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.float32(1e-9))
