"""Settings for reading a camera's streams, live or from a recording."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InputConfig:
    pass
