"""Columns of equal length, which are selected and joined together."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from wam_ros.core.native import call

T = TypeVar("T", bound="Table")


class Table:
    """The base of a dataclass whose every field is an array with one row for each entry."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self: T, rows: np.ndarray | slice) -> T:
        columns = vars(self).values()
        if isinstance(rows, slice):
            return type(self)(*(column[rows] for column in columns))
        # `take` is several times quicker than indexing, for columns of more than one number.
        rows = rows.nonzero()[0] if rows.dtype == bool else rows
        return type(self)(*[column.take(rows, axis=0) for column in columns])

    @classmethod
    def joined(cls: type[T], tables: Iterable[T]) -> T:
        return cls(*map(np.concatenate, zip(*(vars(table).values() for table in tables), strict=True)))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in vars(self).values())


def count(flags: np.ndarray) -> int:
    """Of those that are set, in a fifth of the time that their sum takes."""
    return int(np.count_nonzero(flags))


def rows_of(wanted: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Where each wanted id first stands among `ids`, or -1."""
    rows = np.empty(len(wanted), np.int64)
    call("rows_of", _ids(wanted), _ids(ids), rows, len(wanted), len(ids))
    return rows


def best_in_each(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The row of the highest score in every group, best first."""
    scores, is_best = np.ascontiguousarray(scores, float), np.empty(len(groups), bool)
    call("best_of_each", _ids(groups), scores, is_best, len(groups))
    rows = is_best.nonzero()[0]
    return rows[(-scores[rows]).argsort(kind="stable")]


def _ids(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.int64)
