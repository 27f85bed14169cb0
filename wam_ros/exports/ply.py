"""Coloured points as a binary PLY file."""

from pathlib import Path

import numpy as np


def write_ply(path: Path, positions: np.ndarray, colours: np.ndarray) -> None:
    vertices = np.empty(len(positions), [("position", "<f4", 3), ("colour", "u1", 3)])
    vertices["position"], vertices["colour"] = positions, colours
    header = [
        "ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        "end_header\n",
    ]  # fmt: skip
    path.write_bytes("\n".join(header).encode() + vertices.tobytes())
