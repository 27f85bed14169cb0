"""Declares, lists and checks the fields of a configuration tree."""

import dataclasses
import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from wam_ros.core.errors import WamError

Value = bool | int | float | str
T = TypeVar("T")

_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Setting:
    name: str  # dotted, as a ROS parameter
    default: Value  # its type is the setting's type
    description: str
    limits: tuple[float, float] | None  # inclusive; every number has them
    choices: tuple[str, ...] | None
    live: bool  # may change while a node runs

    def checked(self, value: object) -> Value:
        kind = type(self.default)
        if kind is float and type(value) is int:
            value = float(value)
        if type(value) is not kind or not isinstance(value, Value):
            raise WamError(f"{self.name} must be {_TYPE_NAMES[kind]}, not {value!r}")
        if self.limits and not self.limits[0] <= float(value) <= self.limits[1]:
            raise WamError(f"{self.name} must be from {self.limits[0]:g} to {self.limits[1]:g}, not {value}")
        if self.choices and value not in self.choices:
            raise WamError(f"{self.name} must be one of {', '.join(self.choices)}, not {value!r}")
        return value


def setting(
    default: T,
    description: str,
    limits: tuple[float, float] | None = None,
    *,
    choices: tuple[str, ...] | None = None,
    live: bool = False,
) -> T:
    """A dataclass field that describes itself."""
    metadata = {"description": description, "limits": limits, "choices": choices, "live": live}
    return dataclasses.field(default=default, metadata=metadata)


def list_settings(tree: Any, prefix: str = "") -> Iterator[Setting]:
    for field in dataclasses.fields(tree):
        value = getattr(tree, field.name)
        if dataclasses.is_dataclass(value):
            yield from list_settings(value, f"{prefix}{field.name}.")
        else:
            yield Setting(prefix + field.name, value, **field.metadata)


def with_values(tree: T, values: Mapping[str, object]) -> T:
    """A copy with the named settings changed. Refuses a misspelt name or a bad value."""
    known = {entry.name: entry for entry in list_settings(tree)}
    for name, value in values.items():
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise WamError(f"unknown setting {name!r}" + (f": did you mean {close[0]!r}?" if close else ""))
        tree = _replaced(tree, name.split("."), known[name].checked(value))
    return tree


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, object]:
    """Nested mappings as one mapping with dotted names."""
    flat: dict[str, object] = {}
    for key, value in nested.items():
        name = f"{prefix}{key}"
        flat.update(flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value})
    return flat


def _replaced(tree: Any, path: list[str], value: Value) -> Any:
    head, *rest = path
    return dataclasses.replace(tree, **{head: _replaced(getattr(tree, head), rest, value) if rest else value})
