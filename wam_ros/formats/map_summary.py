"""What a saved map holds, in figures."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from wam_ros.core.events import Keyframe, Kind, RelativePose
from wam_ros.formats.map_file import MapFile
from wam_ros.formats.map_layout import METRES_WITHIN

_COUNTS = ("keyframes", "with_images", "with_depth", "loops", "rejected_loops")


def summarise_map(path: Path) -> dict[str, Any]:
    """The connected parts are in the order in which exports number them."""
    from scipy.cluster.hierarchy import DisjointSet

    saved, counts, metric = MapFile(path, thoroughly=True), Counter[str](), {}
    joined = DisjointSet(saved.poses)
    for event in saved.events():
        if isinstance(event, Keyframe):
            counts.update(keyframes=1, with_images=int(bool(event.image)), with_depth=int(bool(event.depth)))
            metric[event.id] = event.metric
        elif isinstance(event, RelativePose) and (event.keyframe0, event.keyframe1) in saved.rejected:
            counts["rejected_loops"] += 1
        elif isinstance(event, RelativePose):
            counts["loops"] += event.kind == Kind.LOOP
            joined.merge(event.keyframe0, event.keyframe1)
    rank = {joined[key]: index for index, key in enumerate(saved.anchors)}
    parts = sorted(joined.subsets(), key=lambda keys: (rank.get(joined[min(keys)], len(rank)), -len(keys)))
    return {
        "version": saved.version,
        "bytes": path.expanduser().stat().st_size,
        **{name: counts[name] for name in _COUNTS},
        "parts": [
            {
                "keyframes": len(keys),
                "metric": all(metric[key] for key in keys) or _is_scaled(saved, keys),
                "extent": np.ptp([saved.poses[key][:3, 3] for key in keys], axis=0).tolist(),
            }
            for keys in parts
        ],
    }


def _is_scaled(saved: MapFile, keys: set[int]) -> bool:
    """Whether one camera's poses are in the metres that GNSS, an IMU or wheels gave."""
    for key in keys & saved.places.keys():
        metres, units = (np.linalg.norm(pose[:3, 0]) for pose in (saved.places[key], saved.poses[key]))
        return bool(abs(np.log(metres / units)) < METRES_WITHIN)
    rows = ((key, saved.alignments[key]) for key in keys & saved.alignments.keys())
    ratios = [row[4] / np.linalg.norm(saved.poses[key][:3, 0]) for key, row in rows if row[5] < np.inf]
    return bool(ratios and abs(np.log(np.median(ratios))) < METRES_WITHIN)
