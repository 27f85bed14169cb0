"""What stands between a caller's mistake, or a full memory, and a kernel."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from wam_ros.core import native

KERNELS = Path(__file__).parents[2] / "kernels"
DECLARED = native.prototypes(native.instructions())
SOURCES = [path for path in sorted(KERNELS.glob("*.[ch]")) if path.name not in {"scratch.h", "bundle.h"}]


def distances(**changed):
    arguments = {
        "pose": np.eye(4), "poses": np.array([np.eye(4)] * 2), "host": np.array([0, 1, 1]),
        "rays": np.zeros((3, 2)), "inverse_depth": np.full(3, 0.5), "distances": np.empty(3),
        "hosts": 2, "count": 3,
    } | changed  # fmt: skip
    native.call("distances", *arguments.values())
    return arguments["distances"]


def test_arrays_of_the_declared_sizes_pass():
    assert distances().tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("changed", "error", "cause"),
    [
        ({"pose": np.eye(4)[:3]}, ValueError, r"\*pose of size \[4, 4\] = 16, not \(3, 4\)"),
        ({"distances": np.empty(2)}, ValueError, r"\*distances of size"),
        ({"hosts": 3}, ValueError, r"\*poses of size"),
        ({"count": -1}, ValueError, r"\*host of size"),
        ({"rays": None}, TypeError, "rays, not None"),
        ({"host": np.array([0, 2, 1])}, IndexError, "host from 0 to 1"),
        ({"host": np.array([0, -1, 1])}, IndexError, "host from 0 to 1"),
    ],
)
def test_a_call_that_would_overrun_an_array_is_refused(changed, error, cause):
    with pytest.raises(error, match=cause):
        distances(**changed)


def test_every_array_has_a_size_in_its_prototype():
    names = [name for path in SOURCES for name in re.findall(r"wam_(\w+)\((?!void)", path.read_text())]
    unsized = [(name, p.name) for name in names for p in DECLARED[name][1] if p.pointer and not p.shape]
    assert len(names) > 40
    assert not unsized


def test_kernels_take_memory_only_where_it_is_checked():
    assert not [path.name for path in SOURCES if re.search(r"alloc(ate)?\(", path.read_text())]


def test_a_kernel_without_memory_raises_and_works_afterwards():
    program = """
import resource, numpy as np, pytest
from wam_ros.core.native import call
ids, rows = np.arange(1 << 22), np.empty(1, np.int64)
call("rows_of", ids[5:6], ids, rows, 1, 9)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (32 << 20),) * 2)
with pytest.raises(MemoryError, match="rows_of"):
    call("rows_of", ids[7:8], ids, rows, 1, len(ids))
call("rows_of", ids[7:8], ids, rows, 1, 9)
assert rows[0] == 7
"""
    subprocess.run([sys.executable, "-c", program], check=True)
