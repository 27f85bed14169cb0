"""Finds old keyframes that look like a new one, from the matcher's place vector and local descriptors."""

import functools
import math
from collections.abc import Callable, Mapping

import cv2
import numpy as np

from wam_ros.formats.place_cache import PlaceCache
from wam_ros.formats.scratch import Scratch
from wam_ros.matching.interface import Encoding
from wam_ros.model.fused.layers import best_partners
from wam_ros.model.place_head import LENGTH, unit

_SAMPLE, _LEAST_SAMPLE = 512, 32  # descriptors kept of each place, and the fewest that describe one
_WIDTH = 64
_CODE_BYTES = LENGTH // 8  # a place's code holds the signs of its vector
_LONGLIST, _SHORTLIST, _SPARE = 64, 12, 3  # a shortlist has so many more places than were asked for
_SAMPLE_GAIN = 200  # a unit descriptor's elements are about 0.125, and hardly ever 0.635
_VECTOR_WORTH = 20.0  # in perfectly matched descriptors; chosen on generated places
_SAME_DESCRIPTOR, _SAME_VECTOR = 0.95, 0.4  # likenesses that compressing an image does not go under
_CACHED_FROM = 64  # places; fewer are encoded in a few seconds


class Places:
    """The codes of the place vectors make a shortlist, which mutual nearest neighbours help to rank.

    Nothing is learnt from the places, so a result does not depend on the order in which they came.
    """

    def __init__(self, max_bytes: int, directory: str = "") -> None:
        self.capacity = max(_LONGLIST, max_bytes // _CODE_BYTES)
        self.keys: list[int] = []
        self._stamps_ns: dict[int, int] = {}
        self._scratch = Scratch(directory)  # the samples, apart from those that are in `_cache`
        self._cache: PlaceCache | None = None
        self._codes = np.zeros((0, _CODE_BYTES), np.uint8)

    def __contains__(self, key: int) -> bool:
        return key in self._stamps_ns

    def add(self, key: int, encoding: Encoding, stamp_ns: int = 0) -> None:
        if key not in self and len(sample := _sample(encoding.descriptors)):
            self._add(key, np.packbits(encoding.place > 0), sample, stamp_ns)

    def remove(self, key: int) -> None:
        if key in self:
            index, count = self.keys.index(key), len(self.keys)
            del self.keys[index], self._stamps_ns[key]
            self._codes[index : count - 1] = self._codes[index + 1 : count]
            self._scratch.remove(key)

    def similar(self, encoding: Encoding, allowed: np.ndarray, count: int) -> dict[int, float]:
        """The best `count` of the places marked in `allowed`, which is parallel to `keys`, with scores."""
        return self.ranked(encoding, self.shortlist(encoding, allowed, count), count)

    def shortlist(self, encoding: Encoding, allowed: np.ndarray, count: int) -> dict[int, float]:
        """A few more than `count` of those places, each with the likeness of its vector. This is cheap."""
        if not allowed.any():
            return {}
        rows = self._nearest_codes(encoding.place, allowed, max(_LONGLIST, 2 * count))
        likeness = _likeness(self._codes[rows], encoding.place)
        length = min(_SHORTLIST, math.isqrt(allowed.sum()))  # among few places, the right one ranks high
        best = np.argsort(-likeness, kind="stable")[: max(length, count + _SPARE)]
        return {self.keys[rows[index]]: max(0.0, float(likeness[index])) for index in best}

    def ranked(self, encoding: Encoding, shortlist: dict[int, float], count: int) -> dict[int, float]:
        if not len(query := unit(_sample(encoding.descriptors).astype(np.float32))):
            return {}
        scores = {
            key: _agreement(query, unit(own.astype(np.float32))) + _VECTOR_WORTH * shortlist[key]
            for key, own in self._samples_of(list(shortlist)).items()
        }
        return dict(sorted(scores.items(), key=lambda entry: (-entry[1], entry[0]))[:count])

    def restore(
        self, cache: PlaceCache, stamps_ns: Mapping[int, int], encode: Callable[[int], Encoding | None]
    ) -> None:
        """Takes those of the given keyframes that the cache holds. One keyframe's encoding shows
        whether the cache is of this matcher."""
        codes = cache.read(stamps_ns)
        keys = [key for key in stamps_ns if len(codes.get(key, b"")) == _CODE_BYTES and key not in self]
        if not keys or (last := encode(keys[-1])) is None:
            return
        stored = np.frombuffer(bytearray().join(map(codes.pop, keys)), np.uint8).reshape(-1, _CODE_BYTES)
        if not _same_view(last, stored[-1], _from_bytes(cache.samples(keys[-1:]).get(keys[-1]))):
            return
        if not self.keys and len(keys) <= self.capacity:
            self.keys, self._codes, self._cache = keys, stored, cache
            self._stamps_ns = {key: stamps_ns[key] for key in keys}
            return
        for key, code in zip(keys, stored, strict=True):
            if len(sample := _from_bytes(cache.samples([key]).get(key))):
                self._add(key, code, sample, stamps_ns[key])

    def save(self, cache: PlaceCache) -> None:
        if len(self.keys) >= _CACHED_FROM:
            places = {
                key: (self._stamps_ns[key], self._codes[row].tobytes()) for row, key in enumerate(self.keys)
            }
            cache.write(places, lambda key: self._samples_of([key])[key].tobytes())

    def close(self) -> None:
        self._scratch.close()

    def _nearest_codes(self, vector: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
        """The allowed rows that differ from the vector in fewest signs, in the order of their keys."""
        code, codes, mask = (
            np.packbits(vector > 0)[None],
            self._codes[: len(self.keys)],
            allowed[None].astype(np.uint8),
        )
        count = min(count, int(allowed.sum()))
        rows = cv2.batchDistance(code, codes, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=count, mask=mask)[1][0]
        return np.array(sorted(rows, key=self.keys.__getitem__))

    def _samples_of(self, keys: list[int]) -> dict[int, np.ndarray]:
        found = {key: self._scratch.get(key) for key in keys}
        if self._cache and (lacking := [key for key in keys if not found[key]]):
            found.update(self._cache.samples(lacking))
        return {key: _from_bytes(data) for key, data in found.items()}

    def _add(self, key: int, code: np.ndarray, sample: np.ndarray, stamp_ns: int) -> None:
        if len(self.keys) == self.capacity:
            self._drop_most_redundant()
        self._scratch.put(key, sample.tobytes())
        self.keys.append(key)
        count, self._stamps_ns[key] = len(self.keys), stamp_ns
        if count > len(self._codes):
            self._codes = np.resize(self._codes, (min(2 * count, self.capacity), _CODE_BYTES))
        self._codes[count - 1] = code

    def _drop_most_redundant(self) -> None:
        some = self._codes[: len(self.keys), ::16]
        self.remove(
            self.keys[np.unpackbits(some[:-1] ^ some[1:], axis=1).sum(axis=1, dtype=np.int16).argmin()]
        )


def _likeness(codes: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """The cosine of a place vector with the signs of others."""
    return (2 * (np.unpackbits(codes, axis=-1).astype(np.float32) @ vector) - vector.sum()) / math.sqrt(
        LENGTH
    )


def _from_bytes(data: bytes | None) -> np.ndarray:
    """No descriptors, where a cache has lost them."""
    return np.frombuffer(data if data and not len(data) % _WIDTH else b"", np.int8).reshape(-1, _WIDTH)


def _same_view(encoding: Encoding, code: np.ndarray, sample: np.ndarray) -> bool:
    """Whether one matcher made both of one image, before and after its compression."""
    likeness = unit(_sample(encoding.descriptors).astype(np.float32)) @ unit(sample.astype(np.float32)).T
    if not likeness.size or _likeness(code, encoding.place) < _SAME_VECTOR:
        return False
    return bool(np.quantile(likeness.max(axis=1), 0.9) > _SAME_DESCRIPTOR)


def _sample(descriptors: np.ndarray) -> np.ndarray:
    """A spread of the descriptors without their mean, `_WIDTH` wide, in 8 bits. Too few give none."""
    if len(descriptors) < _LEAST_SAMPLE:
        return np.zeros((0, _WIDTH), np.int8)
    sample = descriptors.take(_sampled_rows(len(descriptors)), 0)
    if sample.shape[1] != _WIDTH:
        sample = sample @ np.random.default_rng(0).standard_normal((sample.shape[1], _WIDTH), np.float32)
    return np.rint(unit(sample - sample.mean(axis=0)) * _SAMPLE_GAIN).clip(-127, 127).astype(np.int8)


@functools.lru_cache(maxsize=4)
def _sampled_rows(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[:_SAMPLE]


def _agreement(query: np.ndarray, place: np.ndarray) -> float:
    if not len(place):
        return 0.0
    partner = best_partners(query, place, rival=0.0, threshold=0.0, threads=1)[0]
    mutual = np.flatnonzero(partner[len(query) + partner[: len(query)]] == np.arange(len(query)))
    return float((np.einsum("ij,ij->i", query[mutual], place[partner[mutual]]) ** 8).sum())
