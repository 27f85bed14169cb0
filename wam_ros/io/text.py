"""Text files and the tables in them, as people save them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wam_ros.core.errors import WamError


@dataclass(frozen=True)
class Row:
    """One line of a table. `where` is "file:line", for messages."""

    where: str
    fields: list[str]

    def numbers(self, start: int, count: int) -> np.ndarray:
        return parse_numbers(self.fields[start : start + count], [count], self.where)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise WamError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise WamError(f"{path}: not UTF-8 text; if it is text, save it as UTF-8") from error


def read_lines(path: Path) -> list[tuple[str, str]]:
    """("file:line", text) for each line that is neither blank nor a comment."""
    lines = enumerate(read_text(path).splitlines(), 1)
    return [(f"{path}:{n}", line) for n, line in lines if line.strip(' \t,;"')[:1] not in ("", "#")]


def read_rows(path: Path) -> list[Row]:
    """A table whose rows start with a number, after at most one line of column names.

    Blanks, commas and semicolons all divide fields.
    """
    rows = [Row(at, re.findall(r'[^\s,;"]+', line.partition(" #")[0])) for at, line in read_lines(path)]
    has_names = bool(rows) and not any(map(is_number, rows[0].fields))
    return rows[has_names:]


def parse_numbers(words: Sequence[str], counts: Sequence[int], where: str) -> np.ndarray:
    """Finite numbers, as many as one of `counts`."""
    if len(words) not in counts:
        raise WamError(f"{where}: expected {' or '.join(map(str, counts))} numbers, found {len(words)}")
    for word in words:
        if not is_number(word):
            raise WamError(f"{where}: {word[:40]!r} is not a finite number")
    return np.array([float(word) for word in words])


def is_number(word: str) -> bool:
    try:
        return math.isfinite(float(word))
    except ValueError:
        return False
