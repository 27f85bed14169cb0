"""The camera's path on the Earth, as a table and as GeoJSON (RFC 7946)."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from wam_ros.io.gnss import COLUMNS


@dataclass(frozen=True, eq=False)
class GeodeticPath:
    """The frames of one connected part of the map."""

    stamps_ns: np.ndarray  # (N,)
    positions: np.ndarray  # (N, 3): latitude and longitude in degrees, and altitude in metres
    earth_from_map: np.ndarray  # 4×4, into the Earth-centred frame


def geodetic_csv(parts: Sequence[GeodeticPath]) -> str:
    rows = sorted(
        row for part in parts for row in zip(part.stamps_ns.tolist(), part.positions.tolist(), strict=True)
    )
    lines = (
        f"{Decimal(stamp).scaleb(-9):.9f},{lat:.9f},{lon:.9f},{alt:.3f}" for stamp, (lat, lon, alt) in rows
    )
    return "\n".join([",".join(COLUMNS[:4]), *lines, ""])


def geojson(parts: Sequence[GeodeticPath]) -> str:
    features = []
    for part in parts:
        points = [[round(lon, 9), round(lat, 9), round(alt, 3)] for lat, lon, alt in part.positions.tolist()]
        geometry = (
            {"type": "LineString", "coordinates": points}
            if len(points) > 1
            else {"type": "Point", "coordinates": points[0]}
        )
        times = {"start_s": int(part.stamps_ns[0]) / 1e9, "end_s": int(part.stamps_ns[-1]) / 1e9}
        features.append({"type": "Feature", "properties": times, "geometry": geometry})
    return json.dumps({"type": "FeatureCollection", "features": features}) + "\n"
