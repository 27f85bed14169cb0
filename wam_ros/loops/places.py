"""Finds old keyframes that look like a new one, from the matcher's own local descriptors."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from wam_ros.formats.place_cache import PlaceCache
from wam_ros.formats.scratch import Scratch

_SAMPLE = 512  # descriptors kept of each place
_WIDTH = 64
_WORDS = 32
_SHORTLIST = 16
_LAST_LEARNT_AT = 256
_LENGTH = _WORDS * _WIDTH  # of a vector, which is kept in as many bytes
_VECTOR_GAIN = 1000  # a unit vector's elements are about 0.02, and hardly ever 0.127
_ROWS_A_PRODUCT = 64  # so that they stay in the cache
_SAME_DESCRIPTOR = 0.95
_CACHED_FROM = 64  # places; fewer are encoded in a few seconds


class Places:
    """VLAD vectors make a shortlist, which mutual nearest neighbours then rank.

    The vocabulary is learnt from the places themselves, so it suits whatever weights are in use.
    """

    def __init__(self, max_bytes: int, directory: str = "") -> None:
        self.capacity = max(2 * _SHORTLIST, max_bytes // _LENGTH)
        self.keys: list[int] = []
        self._stamps_ns: dict[int, int] = {}
        self._scratch = Scratch(directory)  # the samples, apart from those that are in `_cache`
        self._cache: PlaceCache | None = None
        self._vectors = np.zeros((0, _LENGTH), np.int8)
        self._words = np.zeros((_WORDS, _WIDTH), np.float32)
        self._centre = np.zeros(_WIDTH, np.float32)
        self._added = 0

    def __contains__(self, key: int) -> bool:
        return key in self._stamps_ns

    def add(self, key: int, descriptors: np.ndarray, stamp_ns: int = 0) -> None:
        if len(descriptors) >= _WORDS and key not in self:
            self._add_sample(key, _sample(descriptors), stamp_ns)

    def remove(self, key: int) -> None:
        if key in self:
            index, count = self.keys.index(key), len(self.keys)
            del self.keys[index], self._stamps_ns[key]
            self._vectors[index : count - 1] = self._vectors[index + 1 : count]
            self._scratch.remove(key)

    def similar(self, descriptors: np.ndarray, allowed: np.ndarray, count: int) -> dict[int, float]:
        """The best `count` of the places marked in `allowed`, which is parallel to `keys`, with scores."""
        if len(descriptors) < _WORDS or not allowed.any():
            return {}
        sample, rows = _sample(descriptors), np.flatnonzero(allowed)
        vector, batches = self._vlad(sample), np.array_split(rows, 1 + len(rows) // _ROWS_A_PRODUCT)
        likeness = np.concatenate([self._vectors[batch].astype(np.float32) @ vector for batch in batches])
        length = min(_SHORTLIST, math.isqrt(len(rows)))  # among few places, the right one ranks high
        shortlist = rows[np.argsort(-likeness, kind="stable")[: max(length, 2 * count)]]
        query, keys = self._unit(sample), [self.keys[row] for row in shortlist]
        scores = {key: _agreement(query, self._unit(own)) for key, own in self._samples_of(keys).items()}
        return dict(sorted(scores.items(), key=lambda entry: -entry[1])[:count])

    def restore(
        self, cache: PlaceCache, stamps_ns: Mapping[int, int], describe: Callable[[int], np.ndarray | None]
    ) -> None:
        """Takes those of the given keyframes that the cache holds. `describe` encodes a keyframe, which
        shows whether the cache is of this matcher."""
        vocabulary, vectors = cache.read(stamps_ns)
        keys = [key for key in stamps_ns if len(vectors.get(key, b"")) == _LENGTH]
        if (
            len(vocabulary) != self._vocabulary.nbytes
            or not keys
            or (descriptors := describe(keys[-1])) is None
        ):
            return
        if not _same_view(_sample(descriptors), _from_bytes(cache.samples(keys[-1:]).get(keys[-1]))):
            return
        if self.keys or not _LAST_LEARNT_AT <= len(keys) <= self.capacity:
            for key in keys:
                if len(sample := _from_bytes(cache.samples([key]).get(key))) >= _WORDS:
                    self._add_sample(key, sample, stamps_ns[key])
            return
        rows = np.frombuffer(vocabulary, "<f4").reshape(-1, _WIDTH)
        self._centre, self._words, self._cache, self._added = rows[0], rows[1:], cache, len(keys)
        self._vectors = np.frombuffer(bytearray().join(map(vectors.pop, keys)), np.int8).reshape(-1, _LENGTH)
        self.keys, self._stamps_ns = keys, {key: stamps_ns[key] for key in keys}

    def save(self, cache: PlaceCache) -> None:
        if len(self.keys) >= _CACHED_FROM:
            places = {
                key: (self._stamps_ns[key], self._vectors[row].tobytes()) for row, key in enumerate(self.keys)
            }
            cache.write(self._vocabulary.tobytes(), places, lambda key: self._sample_of(key).tobytes())

    def close(self) -> None:
        self._scratch.close()

    @property
    def _vocabulary(self) -> np.ndarray:
        return np.vstack([self._centre, self._words]).astype("<f4")

    def _sample_of(self, key: int) -> np.ndarray:
        return self._samples_of([key])[key]

    def _samples_of(self, keys: list[int]) -> dict[int, np.ndarray]:
        found = {key: self._scratch.get(key) for key in keys}
        if self._cache and (lacking := [key for key in keys if not found[key]]):
            found.update(self._cache.samples(lacking))
        return {key: _from_bytes(data) for key, data in found.items()}

    def _add_sample(self, key: int, sample: np.ndarray, stamp_ns: int) -> None:
        if len(self.keys) == self.capacity:
            self._drop_most_redundant()
        self._scratch.put(key, sample.tobytes())
        self.keys.append(key)
        count, self._added, self._stamps_ns[key] = len(self.keys), self._added + 1, stamp_ns
        if count > len(self._vectors):
            self._vectors = np.resize(self._vectors, (min(2 * count, self.capacity), _LENGTH))
        if self._added <= _LAST_LEARNT_AT and self._added.bit_count() == 1:
            self._learn()
        self._vectors[count - 1] = self._vector(sample)

    def _vector(self, sample: np.ndarray) -> np.ndarray:
        return np.rint(self._vlad(sample) * _VECTOR_GAIN).clip(-127, 127)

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
        random, samples = (
            np.random.default_rng(0),
            np.concatenate([self._sample_of(key) for key in self.keys]),
        )
        samples = samples[random.permutation(len(samples))[:4096]]
        self._centre = samples.mean(axis=0, dtype=np.float32)
        points = self._unit(samples)
        self._words = points[:_WORDS]
        for _ in range(8):
            members = self._members(points)
            self._words = members @ points / np.maximum(members.sum(axis=1, keepdims=True), 1)
        self._vectors[: len(self.keys)] = [self._vector(self._sample_of(key)) for key in self.keys]

    def _drop_most_redundant(self) -> None:
        vectors = self._vectors[: len(self.keys)]
        self.remove(self.keys[np.einsum("ni,ni->n", vectors[:-1], vectors[1:], dtype=np.int32).argmax()])


def _from_bytes(data: bytes | None) -> np.ndarray:
    """No descriptors, where a cache has lost them."""
    return np.frombuffer(data if data and not len(data) % _WIDTH else b"", np.int8).reshape(-1, _WIDTH)


def _same_view(sample: np.ndarray, other: np.ndarray) -> bool:
    """Whether one matcher made both of one image, before and after its compression."""
    likeness = _normalised(sample.astype(np.float32)) @ _normalised(other.astype(np.float32)).T
    return bool(len(other) and np.quantile(likeness.max(axis=1), 0.9) > _SAME_DESCRIPTOR)


def _sample(descriptors: np.ndarray) -> np.ndarray:
    """A spread of the descriptors, `_WIDTH` wide, in 8 bits."""
    random = np.random.default_rng(0)
    sample = descriptors[random.permutation(len(descriptors))[:_SAMPLE]]
    if sample.shape[1] != _WIDTH:
        sample = _normalised(sample @ random.standard_normal((sample.shape[1], _WIDTH), np.float32))
    return np.rint(sample * 200).clip(-127, 127).astype(np.int8)


def _agreement(query: np.ndarray, place: np.ndarray) -> float:
    if not len(place):
        return 0.0
    likeness = query @ place.T
    partner = likeness.argmax(axis=1)
    best = likeness[np.arange(len(query)), partner]
    mutual = best >= likeness.max(axis=0)[partner]
    return float((best[mutual] ** 8).sum())


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.float32(1e-9))
