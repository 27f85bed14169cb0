"""Loads the build of the compiled kernels that suits this processor, and calls into it."""

import ctypes
import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

import wam_ros
from wam_ros.core.errors import WamError

_VECTOR_BITS = {"baseline": 128, "avx2": 256, "avx512": 512}


def _open(variant: str) -> ctypes.CDLL:
    name = f"libwam_kernels_{variant}.so"
    for folder in wam_ros.__path__:
        if (path := Path(folder, "core", "lib", name)).exists():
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


@functools.cache
def _function(variant: str, name: str) -> Any:
    return getattr(_open(variant), f"wam_{name}")


def _convert(argument: Any) -> Any:
    if argument is None:
        return None
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    if isinstance(argument, float):
        return ctypes.c_double(argument)
    if isinstance(argument, np.ndarray):
        return ctypes.c_void_p(argument.ctypes.data)
    return ctypes.c_void_p(argument.data_ptr())


def call(name: str, *arguments: Any) -> None:
    """Runs `wam_<name>` without the GIL.

    An int is passed as a long, a float as a double, and an array or tensor as the address of its first
    element: the caller answers for its type and layout.
    """
    _function(instructions(), name)(*map(_convert, arguments))
