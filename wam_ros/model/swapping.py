"""Replaces a network's modules by subclasses that compute the same in another way."""

import inspect
from collections.abc import Sequence

from torch import nn


class Replacement(nn.Module):
    """Comes first among the bases of such a subclass. The module keeps its parameters and their keys."""

    @classmethod
    def suits(cls, module: nn.Module) -> bool:
        return True

    def prepare(self) -> None:
        """Runs once, after the swap."""


def swap(network: nn.Module, replacements: Sequence[type[Replacement]]) -> None:
    """In place. Each module becomes the first replacement that derives from its plain class and suits it."""
    for replacement in replacements:
        _check_signatures(replacement)
    for module in network.modules():
        module.__class__ = _plain_class(type(module))
        own = (kind for kind in replacements if _plain_class(kind) is type(module) and kind.suits(module))
        module.__class__ = next(own, type(module))
        if isinstance(module, Replacement):
            module.prepare()


def _plain_class(kind: type) -> type:
    return next(base for base in kind.__mro__ if not issubclass(base, Replacement))


def _check_signatures(replacement: type[Replacement]) -> None:
    plain = _plain_class(replacement)
    for name, method in vars(replacement).items():
        usual = getattr(plain, name, None)
        if inspect.isfunction(method) and usual and inspect.signature(method) != inspect.signature(usual):
            raise TypeError(f"{replacement.__name__}.{name} has not the signature of {plain.__name__}.{name}")
