"""Graph events as bytes: a line of JSON, then the arrays and pictures that it describes.

Maps store these records, so a change here is a change of the map's version.
"""

import dataclasses
import json
from typing import Any

import numpy as np

from wam_ros.core.calibration import Calibration
from wam_ros.core.events import Correspondences, GraphEvent, Keyframe, Kind, RelativePose, Scale

_TYPES = {kind.__name__: kind for kind in (Keyframe, Correspondences, RelativePose)}


def encode_event(event: GraphEvent) -> bytes:
    values: dict[str, Any] = {}
    blobs: list[tuple[str, int, str | None, tuple[int, ...]]] = []
    payload = []
    for field in dataclasses.fields(event):
        value = getattr(event, field.name)
        if isinstance(value, np.ndarray):
            blobs.append((field.name, value.nbytes, value.dtype.str, value.shape))
            payload.append(value.tobytes())
        elif isinstance(value, bytes):
            blobs.append((field.name, len(value), None, ()))
            payload.append(value)
        else:
            values[field.name] = dataclasses.asdict(value) if isinstance(value, Calibration) else value
    header = {"type": type(event).__name__, "values": values, "blobs": blobs}
    return b"".join([json.dumps(header, default=np.generic.item).encode(), b"\n", *payload])


def decode_event(record: bytes) -> GraphEvent:
    """Raises ValueError, KeyError or TypeError for bytes that are no event."""
    start = record.index(b"\n") + 1
    header = json.loads(record[:start])
    values = header["values"]
    for name, size, dtype, shape in header["blobs"]:
        blob = record[start : start + size]
        values[name] = blob if dtype is None else np.frombuffer(blob, dtype).reshape(shape)
        start += size
    if values.get("calibration"):
        values["calibration"] = Calibration(**values["calibration"])
    if "kind" in values:
        values["kind"], values["scale"] = Kind(values["kind"]), Scale(values["scale"])
    return _TYPES[header["type"]](**values)
