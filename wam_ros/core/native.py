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
from wam_ros.core.right_of_way import give_way

_VECTOR_BITS = {"baseline": 128, "avx2": 256, "avx512": 512}
_SCALARS = {"long": ctypes.c_long, "int": ctypes.c_int, "double": ctypes.c_double, "float": ctypes.c_float}
_ELEMENTS = {"float": ("float32",), "double": ("float64",), "uint8_t": ("uint8", "bool"), "long": ("int64",)}
_start_of: Callable[[Any], Any] = (ctypes.c_char * 0).from_buffer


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


def address_of(array: np.ndarray) -> int:
    """Of a contiguous, writable one."""
    return ctypes.addressof(_start_of(array))


def strided(tensor: Any) -> ctypes.c_void_p:
    """For a kernel that is told the strides, and so takes a tensor that is not contiguous."""
    return ctypes.c_void_p(tensor.data_ptr())


@functools.cache
def _element_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _pointer(kernel: str, declaration: str, kind: str) -> Callable[[Any], Any]:
    """Takes an array or a tensor to its address. The elements of a structure are not checked."""
    allowed = _ELEMENTS.get(kind, (kind[:-2],) if kind.endswith("_t") else None)
    usual = tuple(map(np.dtype, allowed or ()))

    def address(array: Any) -> Any:
        is_numpy = isinstance(array, np.ndarray)
        if is_numpy and array.dtype in usual and array.flags.carray:
            return _start_of(array)  # a third of what `array.ctypes` costs, but only for a writable one
        if array is None or isinstance(array, ctypes.c_void_p):
            return array
        whole = array.flags.c_contiguous if is_numpy else array.is_cpu and array.is_contiguous()
        if not whole or (allowed and _element_name(array.dtype) not in allowed):
            fault = array.dtype if whole else "data that is not contiguous in the host's memory"
            raise TypeError(f"kernel {kernel} takes {declaration}, not {fault}")
        return ctypes.c_void_p(array.ctypes.data if is_numpy else array.data_ptr())

    return address


@functools.cache
def _function(variant: str, name: str) -> tuple[Any, list[Callable[[Any], Any]]]:
    """The kernel, and what checks and converts each of its arguments."""
    library = _open(variant)
    known = (
        ctypes.c_char_p.in_dll(library, "wam_prototypes").value if hasattr(library, "wam_prototypes") else b""
    )
    if not (prototype := re.search(rf"wam_{name}\(([^)]*)\)", (known or b"").decode())):
        raise WamError(
            f"the compiled kernels are older than the code, and lack {name}: install the package again"
        )
    converters: list[Callable[[Any], Any]] = []
    for declaration in map(str.strip, prototype[1].split(",")):
        kind = declaration.removeprefix("const ").split()[0]
        is_pointer = "*" in declaration or "[" in declaration
        converters.append(_pointer(name, declaration, kind) if is_pointer else _SCALARS[kind])
    return getattr(library, f"wam_{name}"), converters


def call(name: str, *arguments: Any) -> None:
    """Runs `void wam_<name>` without the GIL, after checking the arguments against its C prototype.

    An array or tensor is passed as the address of its first element: the caller answers for its size.
    """
    function, converters = _function(instructions(), name)
    if len(arguments) != len(converters):
        raise TypeError(f"kernel {name} takes {len(converters)} arguments, not {len(arguments)}")
    function(*[convert(argument) for convert, argument in zip(converters, arguments, strict=True)])
    give_way()
