from contextlib import closing

import numpy as np
import pytest

from wam_ros.formats.place_cache import PlaceCache
from wam_ros.loops.places import Places


def descriptors(key, weights=0, noise=0.0):
    rows = np.random.default_rng([key, weights]).normal(size=(48, 64)).astype(np.float32)
    rows += np.random.default_rng(0).normal(0, noise, rows.shape).astype(np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def filled(folder, count):
    with closing(Places(1 << 20)) as places:
        for key in range(1, count + 1):
            places.add(key, descriptors(key), key)
        places.remove(2)
        places.save(PlaceCache(folder / "a.wam"))
    return PlaceCache(folder / "a.wam"), {key: key for key in range(1, count + 1)}


@pytest.mark.parametrize("count", [70, 260])
def test_cached_places_are_found_again_without_encoding_them(tmp_path, count):
    (cache, stamps), encoded = filled(tmp_path, count), []
    stamps[5] += 1  # another map's keyframe 5
    with closing(Places(1 << 20)) as places:
        places.restore(cache, stamps, lambda key: encoded.append(key) or descriptors(key, noise=0.1))
        assert len(encoded) == 1 and set(stamps) - set(places.keys) == {2, 5}
        for key in (1, 33, count):
            assert [*places.similar(descriptors(key, noise=0.3), np.ones(count - 2, bool), 1)] == [key]


@pytest.mark.parametrize("fault", ["other weights", "damaged", "cut short"])
def test_a_cache_that_does_not_fit_is_not_used(tmp_path, fault):
    (cache, stamps), file = filled(tmp_path, 70), tmp_path / "a.wam.places"
    if fault != "other weights":
        file.write_bytes(b"places" * 999 if fault == "damaged" else file.read_bytes()[:9000])
    with closing(Places(1 << 20)) as places:
        places.restore(cache, stamps, lambda key: descriptors(key, weights=fault == "other weights"))
        assert not places.keys
