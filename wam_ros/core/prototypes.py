"""Checks a kernel's arguments against its C prototype, and converts them for ctypes.

A comment after a pointer gives the shape of what the kernel reads or writes there:

    const float *x /* [rows, k] */             at least rows * k elements
    const float *bias /* [n] or null */        None is allowed too
    const int64_t *host /* [count] below n */  indices, from 0 to n - 1

A size is a Python expression of the other arguments, in which `/` rounds down and `highest(array)` is the
largest element. A structure's size is in bytes.
"""

import ctypes
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

SCALARS = {"long": ctypes.c_long, "int": ctypes.c_int, "double": ctypes.c_double, "float": ctypes.c_float}
_ELEMENTS = {"float": ("float32",), "double": ("float64",), "uint8_t": ("uint8", "bool"), "long": ("int64",)}
_PARAMETER = re.compile(
    r"\s*(?:const )?(?P<kind>\w+) (?P<pointer>\*)?(?:restrict )?(?P<name>\w+)\s*"
    r"(?:/\* \[(?P<shape>.+?)\](?P<optional> or null)?(?: below (?P<below>.+?))? \*/)?\s*(?:,|$)"
)
start_of: Callable[[Any], Any] = (ctypes.c_char * 0).from_buffer


@dataclass(frozen=True)
class Parameter:
    kind: str
    pointer: str | None
    name: str
    shape: str | None
    optional: str | None
    below: str | None


def parameters(text: str) -> list[Parameter]:
    """Of what stands between a prototype's brackets."""
    found, at = [], 0
    while at < len(text):
        if not (match := _PARAMETER.match(text, at)):
            raise SyntaxError(f"a kernel's parameter cannot be read: {text[at:]}")
        found.append(Parameter(**match.groupdict()))
        at = match.end()
    return found


def converter(kernel: str, declared: list[Parameter]) -> Callable[..., tuple[Any, ...]]:
    """Compiles the checks into one expression, since a loop over them costs as much as a small kernel."""
    names = re.compile(rf"\b({'|'.join(each.name for each in declared)})\b")

    def expression(text: str) -> str:
        return names.sub(r"\1_", text).replace("/", "//")  # a C name may be a Python keyword

    scope: dict[str, Any] = {"highest": _highest}
    terms = []
    for index, each in enumerate(declared):
        scope[f"convert{index}"] = _pointer(kernel, each) if each.pointer else SCALARS[each.kind]
        given = [f"{each.name}_"]
        if each.pointer:
            sizes = re.split(r",(?![^\[]*\])", each.shape or "0")
            given.append("*".join(f"({expression(size)})" for size in sizes))
        if each.below:
            scope[f"convert{index}"] = _indices(kernel, each)
            given.append(expression(each.below))
        terms.append(f"convert{index}({', '.join(given)}),")
    return eval(f"lambda {', '.join(f'{each.name}_' for each in declared)}: ({' '.join(terms)})", scope)


def _highest(array: Any) -> int:
    return -1 if 0 in array.shape else int(array.max())


@functools.cache
def _element_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _pointer(kernel: str, declared: Parameter) -> Callable[[Any, int], Any]:
    """Takes an array or a tensor, and the size that it must have, to its address."""
    kind = declared.kind
    allowed = _ELEMENTS.get(kind, (kind[:-2],) if kind.endswith("_t") else None)
    usual = tuple(map(np.dtype, allowed or ()))
    takes = f"kernel {kernel} takes {kind} *{declared.name}"

    def address(array: Any, needed: int) -> Any:
        is_numpy = isinstance(array, np.ndarray)
        if is_numpy and array.dtype in usual and array.flags.carray and array.size >= needed >= 0:
            return start_of(array)  # a third of what `array.ctypes` costs, but only for a writable one
        if array is None:
            if needed and not declared.optional:
                raise TypeError(f"{takes}, not None")
            return None
        whole = array.flags.c_contiguous if is_numpy else array.is_cpu and array.is_contiguous()
        if not whole or (allowed and _element_name(array.dtype) not in allowed):
            fault = array.dtype if whole else "data that is not contiguous in the host's memory"
            raise TypeError(f"{takes}, not {fault}")
        size, each = (array.size, array.itemsize) if is_numpy else (array.numel(), array.element_size())
        if not 0 <= needed <= (size if allowed else size * each):
            raise ValueError(f"{takes} of size [{declared.shape}] = {needed}, not {tuple(array.shape)}")
        return ctypes.c_void_p(array.ctypes.data if is_numpy else array.data_ptr())

    return address


def _indices(kernel: str, declared: Parameter) -> Callable[[Any, int, int], Any]:
    address = _pointer(kernel, declared)

    def checked(array: Any, needed: int, limit: int) -> Any:
        start = address(array, needed)
        if needed and array is not None:
            used = array.ravel()[:needed]
            if used[used.argmin()] < 0 or used[used.argmax()] >= limit:  # a third of what min and max cost
                raise IndexError(f"kernel {kernel} takes {declared.name} from 0 to {limit - 1}")
        return start

    return checked
