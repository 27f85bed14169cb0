"""Shows how far long work has come: a bar on a terminal, an occasional line in a log."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

_LINE_EVERY_S = 15.0


def progress(items: Iterable[T], label: str, unit: str, total: int | None = None) -> Iterator[T]:
    total = len(items) if isinstance(items, Sized) else total
    if sys.stderr.isatty():
        from tqdm.contrib.logging import logging_redirect_tqdm  # not above, since it imports asyncio

        with logging_redirect_tqdm():
            yield from tqdm(items, desc=label, unit=unit, total=total, leave=False)
        return
    started = said = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) > said + _LINE_EVERY_S:
            said = now
            print(tqdm.format_meter(done, total, now - started, 0, label, unit=unit), file=sys.stderr)
