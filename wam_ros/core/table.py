"""Columns of equal length, which are selected and joined together."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

T = TypeVar("T", bound="Table")


class Table:
    """The base of a dataclass whose every field is an array with one row for each entry."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self: T, rows: np.ndarray | slice) -> T:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def joined(cls: type[T], tables: Iterable[T]) -> T:
        return cls(*map(np.concatenate, zip(*(vars(table).values() for table in tables), strict=True)))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in vars(self).values())


def rows_of(wanted: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Where each wanted id stands among `ids`, or -1."""
    if not len(ids):
        return np.full(len(wanted), -1)
    order = ids.argsort(kind="stable")
    rows = order[np.minimum(ids[order].searchsorted(wanted), len(ids) - 1)]
    return np.where(ids[rows] == wanted, rows, -1)
