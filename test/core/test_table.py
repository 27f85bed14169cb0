import numpy as np
import pytest

from wam_ros.core.table import best_in_each, rows_of


@pytest.mark.parametrize("seed", range(20))
def test_lookups_agree_with_plain_python(seed):
    rng = np.random.default_rng(seed)
    pool = rng.integers(-(2**40), 2**40, 1 + seed**2) << (seed % 3 * 11)  # as ids with empty low bits
    ids, wanted = rng.choice(pool, seed * 7), rng.choice(pool, 50)
    assert rows_of(wanted, ids).tolist() == [list(ids).index(each) if each in ids else -1 for each in wanted]
    scores, best = rng.integers(0, 4, len(ids)), {}
    for row in sorted(range(len(ids)), key=lambda row: -scores[row]):
        best.setdefault(ids[row], row)
    assert best_in_each(ids, scores).tolist() == list(best.values())
