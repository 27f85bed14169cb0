"""Adds up the time that each stage of matching takes."""

import collections
import contextlib
import time
from collections.abc import Iterator


class Stopwatch:
    """It reads the host's clock, so on a GPU it sees launches and not their work."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)

    @contextlib.contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start
