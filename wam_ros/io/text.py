"""Text files and the tables in them, as people save them."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wam_ros.core.errors import WamError

_DECIMAL_COMMA = re.compile(r'"?[-+]?\d+,\d+([eE][-+]?\d+)?"?')
_EMPTY_FIELD = re.compile(r"([,;\t]) *(?=\1)|^(?=[,;])")
# What a spreadsheet puts in a cell that it cannot compute. It is a bad value, and begins no comment.
_FAILED_CELL = r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE)!)"
_COMMENT = rf"(?!{_FAILED_CELL})#.*"
_AFTER_VALUES = re.compile(rf"\s{_COMMENT}")
_IMAGE_NAME = re.compile(r"\.(png|jpe?g|p[gp]m|bmp|tiff?|webp)$", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """One line of a table. `where` is "file:line", for messages."""

    where: str
    fields: list[str]

    def numbers(self, start: int, count: int) -> np.ndarray:
        return parse_numbers(self.fields[start : start + count], [count], self.where)


def read_text(path: Path, max_bytes: int = 1 << 30) -> str:
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise WamError(
                f"{path}: {size >> 20} MiB is above the limit of {max_bytes >> 20} MiB for this file"
            )
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise WamError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise WamError(f"{path}: not UTF-8 text; if it is text, save it as UTF-8") from error


def read_lines(path: Path) -> list[tuple[str, str]]:
    """("file:line", text) for each line that is neither blank nor a comment."""
    lines = enumerate(read_text(path).splitlines(), 1)
    skipped = re.compile(rf'[ \t,;"]*({_COMMENT})?')
    return [(f"{path}:{n}", line) for n, line in lines if not skipped.fullmatch(line)]


def read_rows(path: Path, *, keep_empty: bool = False) -> list[Row]:
    """A table whose rows start with a number, after any lines of words such as a title and column names.

    With `keep_empty`, an empty field before another keeps its place, as "nan".
    """
    lines = [(at, _AFTER_VALUES.sub("", line) if "#" in line else line) for at, line in read_lines(path)]
    rows = [Row(at, _fields(_EMPTY_FIELD.sub(r"\1nan", line) if keep_empty else line)) for at, line in lines]
    first = next((n for n, row in enumerate(rows) if not _is_heading(row)), len(rows))
    return rows[first:]


def read_matrix(path: Path, side: int) -> np.ndarray:
    """A square one, with a line for each row."""
    rows = read_rows(path)
    if len(rows) != side:
        raise WamError(f"{path}: expected the {side} rows of a matrix, found {len(rows)}")
    return np.array([parse_numbers(row.fields, [side], row.where) for row in rows])


def _fields(line: str) -> list[str]:
    """Blanks, semicolons or commas divide fields. Beside the first two, a comma in a number is its point."""
    words = re.findall(r'"[^"]*"|[^\s;]+', line.strip().rstrip(","))
    if len(words) > 1 and not any("," in word and not _DECIMAL_COMMA.fullmatch(word) for word in words):
        return [word.replace(",", ".").strip('" ') for word in words]
    return [word.strip('" ') for word in re.findall(r'"[^"]*"|[^\s,;]+', line)]


def _is_heading(row: Row) -> bool:
    """A first row with one mistyped number must not pass for a heading."""
    values = sum(is_number(field) or bool(_IMAGE_NAME.search(field)) for field in row.fields)
    first = row.fields[0] if row.fields else ""
    return not (is_number(first) or re.match(_FAILED_CELL, first)) and 2 * values < max(len(row.fields), 1)


def parse_numbers(words: Sequence[str], counts: Sequence[int], where: str) -> np.ndarray:
    """Finite numbers, as many as one of `counts`."""
    if len(words) not in counts:
        raise WamError(f"{where}: expected {' or '.join(map(str, counts))} numbers, found {len(words)}")
    with suppress(ValueError):
        if all(map(math.isfinite, values := list(map(float, words)))):
            return np.array(values)
    wrong = next(word for word in words if not is_number(word))
    raise WamError(f"{where}: {wrong[:40]!r} is not a finite number")


def date_ns(where: str, line: str) -> int:
    """The file names no time zone, so it is taken as UTC."""
    try:
        return int(np.datetime64(line.strip(), "ns").astype(np.int64))
    except ValueError as error:
        raise WamError(f"{where}: expected a time such as 2011-09-26 13:02:25.964389445") from error


def is_number(word: str) -> bool:
    try:
        return math.isfinite(float(word))
    except ValueError:
        return False
