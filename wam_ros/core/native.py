"""Loads the build of the compiled kernels that suits this processor, and calls into it."""

import ctypes
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import wam_ros
from wam_ros.core.errors import WamError
from wam_ros.core.prototypes import Parameter, converter, parameters, start_of
from wam_ros.core.right_of_way import give_way

_VECTOR_BITS = {"baseline": 128, "avx2": 256, "avx512": 512}


def _open(variant: str) -> ctypes.CDLL:
    name = f"libwam_kernels_{variant}.so"
    other = os.environ.get("WAM_KERNELS")  # `make sanitize` names its own build
    for folder in [Path(other)] if other else [Path(each, "core", "lib") for each in wam_ros.__path__]:
        if (path := folder / name).exists():
            return ctypes.CDLL(str(path))
    raise WamError(f"{name} is missing: install the package with pip or colcon, which compiles it")


def supported_instructions() -> list[str]:
    """The builds that this processor can run, the fastest last."""
    bits = _open("baseline").wam_vector_bits()
    return [name for name, needed in _VECTOR_BITS.items() if needed <= bits]


@functools.cache
def instructions() -> str:
    """The build in use: the fastest, unless WAM_INSTRUCTIONS names another."""
    supported = supported_instructions()
    chosen = os.environ.get("WAM_INSTRUCTIONS", supported[-1])
    if chosen not in supported:
        raise WamError(f"WAM_INSTRUCTIONS={chosen}: this processor runs only {', '.join(supported)}")
    return chosen


def usual_threads() -> int:
    """OpenMP's: the cores that this process may use, unless OMP_NUM_THREADS says otherwise."""
    return int(_open("baseline").omp_get_max_threads())


def address_of(array: np.ndarray) -> int:
    """Of a contiguous, writable one."""
    return ctypes.addressof(start_of(array))


def strided(tensor: Any) -> Any:
    """The memory from a tensor's first element to its last, for a kernel that is told the strides."""
    span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((span,), (1,))


@functools.cache
def prototypes(variant: str) -> dict[str, tuple[str, list[Parameter]]]:
    """Each kernel's return type and parameters, by its name."""
    text = ctypes.c_char_p.in_dll(_open(variant), "wam_prototypes").value or b""
    found = re.findall(r"(void|int) wam_(\w+)\((?!void\))([^;]*)\)", text.decode())
    return {name: (returned, parameters(" ".join(listed.split()))) for returned, name, listed in found}


@functools.cache
def _function(variant: str, name: str) -> tuple[Any, Callable[..., tuple[Any, ...]], int]:
    """The kernel, what checks and converts its arguments, and their number."""
    if name not in prototypes(variant):
        raise WamError(
            f"the compiled kernels are older than the code, and lack {name}: install the package again"
        )
    returned, declared = prototypes(variant)[name]
    function = getattr(_open(variant), f"wam_{name}")
    function.restype = ctypes.c_int if returned == "int" else None
    return function, converter(name, declared), len(declared)


def call(name: str, *arguments: Any) -> None:
    """Runs `wam_<name>` without the GIL, after checking the arguments as `prototypes.py` describes."""
    function, convert, count = _function(instructions(), name)
    if len(arguments) != count:
        raise TypeError(f"kernel {name} takes {count} arguments, not {len(arguments)}")
    if function(*convert(*arguments)):
        raise MemoryError(f"kernel {name} ran out of memory")
    give_way()
